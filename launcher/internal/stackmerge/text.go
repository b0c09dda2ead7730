package stackmerge

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// These keep a view on one screen.
const (
	maxClauses      = 4
	maxGroups       = 4
	maxOtherThreads = 2 // groups of threads other than the main one
	maxFrames       = 8
	maxNative       = 2 // frames inside a Python line
	maxHosts        = 3
)

// Sentence says in a line where the ranks are, beginning with those that hold the others up.
func (v Result) Sentence() string {
	if !slices.ContainsFunc(v.ranks, func(p *rankStack) bool { return p.condition == hasStack || p.condition == stopped }) && v.blockingGroups == 0 {
		return ""
	}
	var clauses []string
	var unsaid []*rankStack
	holders, rest := v.blockers(), slices.Concat(v.groups[v.blockingGroups:]...)
	for i, part := range [][]*rankStack{holders, rest} {
		behind := i == 0
		// Waits in the same call from different lines are worth telling apart only if nobody else explains them.
		withCaller := behind || len(holders) > 0 && holders[0].waits()
		groups := groupBy(part, func(p *rankStack) string { return p.describe(true, withCaller) })
		room := maxClauses - len(clauses)
		if behind {
			room = maxClauses / 2
		}
		shown, hidden := abridge(groups, room)
		for _, g := range shown {
			clauses = append(clauses, nameRanks(g, !g[0].waits() && len(g) < len(v.ranks) || behind)+" "+g[0].describe(len(g) > 1, withCaller))
		}
		unsaid = append(unsaid, hidden...)
	}
	if len(unsaid) > 0 {
		clauses = append(clauses, "elsewhere: "+nameRanks(unsaid, false))
	}
	return strings.Join(clauses, "; ")
}

// abridge keeps the first groups and the last, which is the largest.
func abridge(groups []group, room int) (shown []group, hidden []*rankStack) {
	if len(groups) <= room {
		return groups, nil
	}
	last := len(groups) - 1
	return append(slices.Clone(groups[:room-1]), groups[last]), slices.Concat(groups[room-1 : last]...)
}

func nameRanks(places []*rankStack, withHosts bool) string {
	text := "rank "
	if len(places) > 1 {
		text = "ranks "
	}
	ranks := status.BriefRanks(rankNumbers(places))
	switch hosts := hostsOf(places); {
	case !withHosts:
		return text + ranks
	case len(hosts) > maxHosts:
		return fmt.Sprintf("%s%s on %d hosts", text, ranks, len(hosts))
	default:
		return text + ranks + " on " + strings.Join(hosts, ", ")
	}
}

// Text shows each distinct stack once, as far as a screen allows.
func (v Result) Text() string {
	var text strings.Builder
	shown, hidden := abridge(v.groups, maxGroups)
	for _, g := range shown {
		fmt.Fprintf(&text, "\n%s:\n%s", nameRanks(g, true), g[0].stackText(len(g) > 1))
	}
	others := v.otherThreads()
	for _, g := range others[:min(len(others), maxOtherThreads)] {
		fmt.Fprintf(&text, "\nanother thread of %s:\n%s", nameRanks(g, true), listFrames(g[0].frames, ""))
	}
	var left []string
	if len(hidden) > 0 {
		left = append(left, fmt.Sprintf("the stacks of %s (%d kinds)", nameRanks(hidden, false), len(v.groups)-len(shown)))
	}
	if len(others) > maxOtherThreads {
		left = append(left, "more threads")
	}
	if left != nil {
		fmt.Fprintf(&text, "\nnot shown: %s; `gorun status --stacks --format json` has all\n", strings.Join(left, ", and "))
	}
	return text.String()
}

func (p *rankStack) stackText(several bool) string {
	why := p.missingReason()
	switch {
	case p.condition == gaveUp || p.condition == exited || p.condition == noAnswer || len(p.frames) == 0 && why == "":
		return "  " + p.describe(several, false) + "\n"
	case len(p.frames) == 0:
		return "  no stack, because " + why + "\n"
	}
	text := listFrames(p.frames, p.Report.Line)
	if why != "" {
		text += "  not all frames, because " + why + "\n"
	}
	if p.delegate != nil {
		text = fmt.Sprintf("  %s of rank %d:\n%s  main thread:\n%s", p.delegate.title, p.Number, indent(listFrames(p.delegate.frames, "")), indent(text))
	}
	return text
}

func indent(lines string) string {
	return strings.TrimSuffix("  "+strings.ReplaceAll(lines, "\n", "\n  "), "  ")
}

// otherThreads groups the threads, other than the main ones, that are in the program's own Go or Python code.
func (v Result) otherThreads() []group {
	var threads []*rankStack
	for _, p := range v.ranks {
		listed := map[string]bool{keyOf(VisibleFrames(MainThread(p.Report.Program).Frames)): true}
		if p.delegate != nil {
			listed[keyOf(p.delegate.frames)] = true
		}
		for _, thread := range p.Report.Program.Threads {
			frames := VisibleFrames(thread.Frames)
			if p.condition == gaveUp || !slices.ContainsFunc(frames, func(f stack.Frame) bool { return f.Language != stack.Native && isUserCode(f) }) {
				continue
			}
			if key := keyOf(frames); !listed[key] {
				listed[key], threads = true, append(threads, &rankStack{Rank: p.Rank, frames: frames, key: key})
			}
		}
	}
	return groupBy(threads, func(p *rankStack) string { return p.key })
}

// listFrames gives a line to each frame that matters: the program's own, the calls that it makes, and the innermost.
// line is the text of the innermost Python frame.
func listFrames(frames []stack.Frame, line string) string {
	python := slices.IndexFunc(frames, isPython)
	hasOwn := slices.ContainsFunc(frames, isUserCode)
	var lines []string
	skipped, native := false, 0
	for i, f := range frames {
		matters := !hasOwn || isUserCode(f) || i == 0 || i == python || i+1 < len(frames) && isUserCode(frames[i+1])
		if i < python {
			if matters = f.Function != "" && native < maxNative; matters {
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
		text := DescribeFrame(f)
		if f.Language == stack.Native {
			text = describeBriefly(f)
		}
		if i == python && isUserCode(f) && line != "" {
			text += "    " + line
		}
		lines = append(lines, text)
	}
	if len(lines) > maxFrames {
		lines = append(lines[:maxFrames-2], "...", lines[len(lines)-1])
	}
	return "  " + strings.Join(slices.Compact(lines), "\n  ") + "\n"
}
