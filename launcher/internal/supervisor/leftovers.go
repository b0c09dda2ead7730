package supervisor

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// gatherTime is how long one host's list of leftovers waits for those of other hosts, so that they make one message.
const gatherTime = 500 * time.Millisecond

// leftovers collects what hosts say about the processes that outlive their ranks, and reports it to the user.
type leftovers struct {
	job     *Supervisor
	attempt *attempt

	unreported map[*host]wire.Leftovers // each host's latest list
	gathering  bool                     // a timer is set to report them
}

func (l *leftovers) add(h *host, list wire.Leftovers) {
	l.unreported[h] = list
	if !l.gathering {
		l.gathering = true
		l.job.after(gatherTime, l.report)
	}
}

// report names the processes that hosts are ending or waiting for.
func (l *leftovers) report() {
	l.gathering = false
	for _, action := range []wire.LeftoverAction{wire.EndLeftovers, wire.AwaitOutput, wire.AwaitAll, wire.AwaitAllUnderScheduler} {
		l.reportAction(action)
	}
}

func (l *leftovers) reportAction(action wire.LeftoverAction) {
	merged := event.Leftovers{Action: action}
	for _, h := range l.attempt.hosts.all {
		list := l.unreported[h]
		if list.Action != action {
			continue
		}
		delete(l.unreported, h)
		stillTrue := action == wire.EndLeftovers || h.phase < processesGone && !l.attempt.stopper.isEndingForFailure()
		if stillTrue && len(list.Names) > 0 {
			merged.Hosts, merged.Names = append(merged.Hosts, h.Label), append(merged.Names, list.Names...)
		}
	}
	if merged.Hosts != nil {
		slices.Sort(merged.Names)
		merged.Names = slices.Compact(merged.Names)
		l.job.emit(merged)
	}
}

// canBeLeft reports whether some hosts still have processes, and all of those hosts are ready to leave them running.
func (l *leftovers) canBeLeft() bool {
	hosts := &l.attempt.hosts
	isWaiting := func(h *host) bool { return h.phase < processesGone && l.unreported[h].Action != wire.LeaveLeftovers }
	return len(l.unreported) > 0 && !hosts.allReached(processesGone) && !hosts.any(isWaiting)
}
