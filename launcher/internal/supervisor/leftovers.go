package supervisor

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// gatherTime is how long a host's report of leftovers waits for those of other hosts, so that they make one line.
const gatherTime = 500 * time.Millisecond

// leftovers holds what hosts have said of the processes that outlive their ranks.
type leftovers struct {
	untold    map[*host]wire.Leftovers // each host's latest report, until the user is told of it
	gathering bool                     // an alarm is set for telling
}

func (t *attempt) noteLeftovers(h *host, report wire.Leftovers) {
	l := &t.ending.leftovers
	if l.untold == nil {
		l.untold = map[*host]wire.Leftovers{}
	}
	l.untold[h] = report
	if !l.gathering {
		l.gathering = true
		t.job.after(gatherTime, t.tellOfLeftovers)
	}
}

// tellOfLeftovers names the processes that hosts are ending or waiting for.
func (t *attempt) tellOfLeftovers() {
	t.ending.leftovers.gathering = false
	for _, action := range []wire.LeftoverAction{wire.EndLeftovers, wire.AwaitOutput, wire.AwaitAll, wire.AwaitAllUnderScheduler} {
		t.tellOfLeftoverAction(action)
	}
}

func (t *attempt) tellOfLeftoverAction(action wire.LeftoverAction) {
	untold, told := t.ending.leftovers.untold, event.Leftovers{Action: action}
	for _, h := range t.hosts {
		report := untold[h]
		if report.Action != action {
			continue
		}
		delete(untold, h)
		stillTrue := action == wire.EndLeftovers || h.phase < gone && len(t.failures) == 0
		if stillTrue && len(report.Names) > 0 {
			told.Hosts, told.Names = append(told.Hosts, h.label), append(told.Names, report.Names...)
		}
	}
	if told.Hosts != nil {
		slices.Sort(told.Names)
		told.Names = slices.Compact(told.Names)
		t.job.tell(told)
	}
}

// leaveLeftovers lets the hosts leave their remaining processes running, once no host has anything to wait for.
func (t *attempt) leaveLeftovers() {
	untold := t.ending.leftovers.untold
	if len(untold) == 0 || len(t.failures) > 0 || !t.ending.intact || t.left[gone] == 0 {
		return
	}
	if slices.ContainsFunc(t.hosts, func(h *host) bool { return h.phase < gone && untold[h].Action != wire.LeaveLeftovers }) {
		return
	}
	t.tellOfLeftoverAction(wire.LeaveLeftovers)
	t.broadcast(wire.Stop{AllRanksAlive: true, Leave: true})
}
