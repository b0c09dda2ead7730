package stackmerge

import (
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// SeemsStalled reports whether the job would be stalled, were its ranks to stay as they are.
// Ranks that all compute, or that all spin in one exchange, would look the same while they got on.
func (v Result) SeemsStalled() bool {
	waiting, collectives, restless := 0, map[string]bool{}, false
	for _, p := range v.ranks {
		if p.waits() {
			waiting++
			restless = restless || !p.asleep || p.sleepsBetweenPolls()
		}
		if p.wait.kind == collectiveWait {
			collectives[p.wait.call] = true
		}
	}
	switch {
	case waiting == 0 || len(v.ranks) == 1:
		return false
	case waiting < len(v.ranks): // a master that waits for its workers is no stall
		return len(collectives) > 0 || 2*waiting >= len(v.ranks)
	}
	return len(collectives) > 1 || !restless && slices.ContainsFunc(v.ranks, func(p *rankStack) bool { return p.wait.kind > maybeWaiting })
}

// sleepsBetweenPolls allows for NCCL's barrier, which sleeps and wakes while nothing happens.
func (p *rankStack) sleepsBetweenPolls() bool {
	return p.HasGPU && strings.Contains(p.wait.call, "barrier")
}

// NoProgressSince reports whether nothing shows progress since an earlier view of the same ranks.
func (v Result) NoProgressSince(earlier Result) bool {
	if len(v.ranks) != len(earlier.ranks) {
		return false
	}
	proven, moved, loops := false, false, v.callersOfWaits()
	for i, p := range v.ranks {
		before := earlier.ranks[i]
		switch {
		case !p.waits() && !before.waits():
			moved = moved || p.hasAdvancedFrom(before, loops)
		case p.key != before.key:
			return false
		case !p.asleep || !before.asleep || p.sleepsBetweenPolls():
		case p.Report.Wakeups != before.Report.Wakeups:
			return false
		case p.wait.kind > maybeWaiting:
			proven = true
		}
	}
	// A rank that spins may have left its call and come back. Then only a straggler that stands still is a sign.
	return proven || !moved
}

// callersOfWaits returns the functions from which some rank has called its wait, however indirectly.
func (v Result) callersOfWaits() map[string]bool {
	callers := map[string]bool{}
	for _, g := range v.groups {
		if g[0].waits() {
			for _, f := range g[0].frames {
				callers[f.Function] = true
			}
		}
	}
	return callers
}

// hasAdvancedFrom reports whether a rank that does not wait has got on. Another line of the same function is no sign of
// that, as an endless loop has several, unless the function is one that leads to the others' wait.
func (p *rankStack) hasAdvancedFrom(before *rankStack, loops map[string]bool) bool {
	now, _ := p.mainFrame()
	then, _ := before.mainFrame()
	return now.Function != then.Function || now.Line != then.Line && loops[now.Function] ||
		!slices.Equal(p.userCallers(), before.userCallers())
}

// userCallers returns the frames outside the main thread's innermost own one.
func (p *rankStack) userCallers() []stack.Frame {
	if i := slices.IndexFunc(p.frames, isUserCode); i >= 0 {
		return p.frames[i+1:]
	}
	return nil
}
