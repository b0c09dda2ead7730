package stackmerge

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// These limits keep the text on one screen.
const (
	maxClauses      = 4
	maxGroups       = 4
	maxOtherThreads = 2 // groups of threads other than the main one
	maxFrames       = 8
	maxNative       = 2 // native frames under a Python line
	maxHosts        = 3
)

// Sentence says in one line where the ranks are, beginning with those that hold the others up. It returns "" if there is
// nothing to say.
func (res Result) Sentence() string {
	if !slices.ContainsFunc(res.ranks, func(r *rankStack) bool { return r.condition == hasStack || r.condition == stopped }) && res.blockingGroups == 0 {
		return ""
	}
	var clauses []string
	var omitted []*rankStack
	blockers, rest := res.blockers(), slices.Concat(res.groups[res.blockingGroups:]...)
	for i, part := range [][]*rankStack{blockers, rest} {
		behind := i == 0
		// Say where a wait was called from only if that may be the fault, which is when the blocking ranks wait too.
		withCaller := behind || len(blockers) > 0 && blockers[0].waits()
		groups := groupBy(part, func(r *rankStack) string { return r.describe(true, withCaller) })
		room := maxClauses - len(clauses)
		if behind {
			room = maxClauses / 2
		}
		shown, hidden := abridge(groups, room)
		for _, g := range shown {
			clauses = append(clauses, nameRanks(g, !g[0].waits() && len(g) < len(res.ranks) || behind)+" "+g[0].describe(len(g) > 1, withCaller))
		}
		omitted = append(omitted, hidden...)
	}
	if len(omitted) > 0 {
		clauses = append(clauses, "elsewhere: "+nameRanks(omitted, false))
	}
	if raised := slices.DeleteFunc(slices.Clone(res.ranks), func(r *rankStack) bool { return !r.Report.Finalizing }); len(raised) > 0 {
		clauses = append(clauses, "an exception has ended "+nameRanks(raised, false)+", and would end the whole job under `python -m mpi4py`")
	}
	return strings.Join(clauses, "; ")
}

// abridge keeps at most room groups: the first ones, and the last, which is the largest. It also returns the ranks of the
// others.
func abridge(groups []group, room int) (shown []group, hidden []*rankStack) {
	if len(groups) <= room {
		return groups, nil
	}
	last := len(groups) - 1
	return append(slices.Clone(groups[:room-1]), groups[last]), slices.Concat(groups[room-1 : last]...)
}

// nameRanks returns words such as "ranks 0-3 on node1".
func nameRanks(ranks []*rankStack, withHosts bool) string {
	name := "ranks " + text.ShortSet(rankNumbers(ranks))
	if len(ranks) == 1 {
		name = fmt.Sprint("rank ", ranks[0].Number)
	}
	switch hosts := hostsOf(ranks); {
	case !withHosts:
		return name
	case len(hosts) > maxHosts:
		return fmt.Sprintf("%s on %d hosts", name, len(hosts))
	default:
		return name + " on " + strings.Join(hosts, ", ")
	}
}

// Text shows each distinct stack once, as far as they fit on a screen.
func (res Result) Text() string {
	var out strings.Builder
	shown, hidden := abridge(res.groups, maxGroups)
	for _, g := range shown {
		fmt.Fprintf(&out, "\n%s:\n%s", nameRanks(g, true), g[0].stackText(len(g) > 1))
	}
	others := res.otherThreads()
	for _, g := range others[:min(len(others), maxOtherThreads)] {
		fmt.Fprintf(&out, "\nanother thread of %s:\n%s", nameRanks(g, true), listFrames(g[0].frames, ""))
	}
	var left []string
	if len(hidden) > 0 {
		left = append(left, fmt.Sprintf("the stacks of %s (%d kinds)", nameRanks(hidden, false), len(res.groups)-len(shown)))
	}
	if len(others) > maxOtherThreads {
		left = append(left, "more threads")
	}
	if left != nil {
		fmt.Fprintf(&out, "\nnot shown: %s; `gorun status --stacks --format json` has all\n", strings.Join(left, ", and "))
	}
	return out.String()
}

func (r *rankStack) stackText(several bool) string {
	why := r.missingReason()
	switch {
	case r.condition == gaveUp || r.condition == exited || r.condition == noAnswer || len(r.frames) == 0 && why == "":
		return "  " + r.describe(several, false) + "\n"
	case len(r.frames) == 0:
		return "  no stack, because " + why + "\n"
	}
	out := listFrames(r.frames, r.line)
	if why != "" {
		out += "  not all frames, because " + why + "\n"
	}
	if r.delegate != nil {
		out = fmt.Sprintf("  %s of rank %d:\n%s  main thread:\n%s", r.delegate.title, r.Number, indent(listFrames(r.delegate.frames, "")), indent(out))
	}
	return out
}

func indent(lines string) string {
	return strings.TrimSuffix("  "+strings.ReplaceAll(lines, "\n", "\n  "), "  ")
}

// otherThreads groups the threads, other than the main ones, that are in the program's own Go or Python code.
func (res Result) otherThreads() []group {
	var threads []*rankStack
	for _, r := range res.ranks {
		listed := map[string]bool{keyOf(VisibleFrames(MainThread(r.Report.Program).Frames)): true}
		if r.delegate != nil {
			listed[keyOf(r.delegate.frames)] = true
		}
		for _, thread := range r.Report.Program.Threads {
			frames := VisibleFrames(thread.Frames)
			if r.GaveUp || !slices.ContainsFunc(frames, func(f stack.Frame) bool { return f.Language != stack.Native && isUserCode(f) }) {
				continue
			}
			if key := keyOf(frames); !listed[key] {
				listed[key], threads = true, append(threads, &rankStack{Rank: r.Rank, frames: frames, key: key})
			}
		}
	}
	return groupBy(threads, func(r *rankStack) string { return r.key })
}

// listFrames writes one line for each frame that matters: those of user code, the calls that they make, and the innermost. line
// is the source text of the innermost Python frame.
func listFrames(frames []stack.Frame, line string) string {
	python := slices.IndexFunc(frames, isPython)
	hasOwn := slices.ContainsFunc(frames, isUserCode)
	var lines []string
	skipped, native := false, 0
	for i, f := range frames {
		matters := !hasOwn || isUserCode(f) || i == 0 || i == python || i+1 < len(frames) && isUserCode(frames[i+1])
		if i < python {
			matters = f.Function != "" && native < maxNative
			if matters {
				native++
			}
		}
		if !matters {
			skipped = len(lines) > 0
			continue
		}
		if skipped {
			lines, skipped = append(lines, "..."), false
		}
		if _, inPackage, ok := strings.Cut(f.File, "-packages/"); ok {
			f.File = inPackage
		}
		out := DescribeFrame(f)
		if f.Language == stack.Native {
			out = describeBriefly(f)
		}
		if i == python && isUserCode(f) && line != "" {
			out += "    " + line
		}
		lines = append(lines, out)
	}
	if len(lines) > maxFrames {
		lines = append(lines[:maxFrames-2], "...", lines[len(lines)-1])
	}
	return "  " + strings.Join(slices.Compact(lines), "\n  ") + "\n"
}
