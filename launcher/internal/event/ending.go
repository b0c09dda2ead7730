package event

import (
	"cmp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// Preempted says that Slurm has asked the ranks to end.
type Preempted struct{ Signal syscall.Signal }

func (e Preempted) Text() string {
	return note("Slurm sent the ranks %s; gorun waits for them to exit", unix.SignalName(e.Signal))
}

// Leftovers names what the ranks started and did not wait for.
type Leftovers struct {
	Names, Hosts []string
	Action       wire.LeftoverAction
}

func (e Leftovers) Text() string {
	const remedy = " (Ctrl-C ends them now; --leftovers end would not wait)"
	var action string
	switch e.Action {
	case wire.EndLeftovers:
		action = "gorun ends these processes"
	case wire.AwaitOutput:
		action = "gorun waits for these processes, because they hold the ranks' output" + remedy
	case wire.AwaitAll:
		action = "gorun waits for these processes" + remedy
	case wire.AwaitAllUnderScheduler:
		action = "gorun waits for these processes, because the scheduler would kill them" + remedy
	case wire.LeaveLeftovers:
		action = "gorun leaves these processes running (--leftovers end would end them)"
	}
	return note("the ranks left %s running on %s; %s", text.List(e.Names), text.List(e.Hosts), action)
}

// describeStopped gives a line to each way in which ranks took the request to end, unless the signal simply ended them all.
func describeStopped(all []wire.StoppedRank) string {
	if !slices.ContainsFunc(all, func(f wire.StoppedRank) bool {
		return !f.Known || !f.Status.Signaled() || f.Status.Signal() != syscall.SIGTERM
	}) {
		return ""
	}
	var ways []string
	ranks := map[string][]int{}
	for _, f := range slices.SortedFunc(slices.Values(all), func(a, b wire.StoppedRank) int { return cmp.Compare(a.Rank, b.Rank) }) {
		way := describeStop(f)
		if ranks[way] == nil {
			ways = append(ways, way)
		}
		ranks[way] = append(ranks[way], f.Rank)
	}
	var out strings.Builder
	for _, way := range ways {
		out.WriteString("\n    " + text.Numbered("rank", ranks[way]) + " " + way)
	}
	return out.String()
}

func describeStop(f wire.StoppedRank) string {
	switch {
	case f.Blocked:
		return "could not act on the signal while waiting for other ranks, and got killed"
	case f.Killed:
		return "had not exited, and got killed (--grace sets the wait)"
	case !f.Known:
		return "exited"
	case f.Status.Signaled():
		return "died of " + cmp.Or(unix.SignalName(f.Status.Signal()), f.Status.Signal().String())
	}
	return wire.DescribeExit(f.Status)
}
