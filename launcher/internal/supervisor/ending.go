package supervisor

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// ending is what bears on how an attempt's processes are ended, and what came of that.
type ending struct {
	intact    bool           // the last Stop said so
	broken    bool           // a Go program has gone without Close
	signal    syscall.Signal // what the Interrupt asked for
	warning   syscall.Signal
	warnedAt  time.Time // of the first host in the latest round of Slurm's signals
	warned    map[*host]bool
	leftovers leftovers
	fates     []wire.StoppedRank
}

// order returns how the agents are to end the processes.
func (t *attempt) order(reason string) wire.Stop {
	order := wire.Stop{Signal: t.ending.signal, Reason: reason, Preempted: t.isWarned()}
	if len(t.failures) == 0 {
		order.Leftovers = t.job.config.Leftovers
		order.AllRanksAlive = order.Leftovers.LetsThemRun()
		return order
	}
	last := t.failures[len(t.failures)-1]
	// Slurm's signal may have killed a wrapper, and left its program to save.
	order.AllRanksAlive = !t.ending.broken && (last.own || order.Preempted && last.Cause != event.HostLost)
	order.AwaitClosed = last.ofPeers
	return order
}

// isSaving reports whether the ranks have been asked to end, and may still use their communicators.
func (t *attempt) isSaving() bool { return t.ending.intact && len(t.failures) > 0 && t.left[gone] > 0 }

// breakUp withdraws the patience that an Intact order asked for.
func (t *attempt) breakUp(reason string) {
	if t.ending.intact {
		t.ending.intact = false
		t.broadcast(wire.Stop{Reason: reason})
	}
}

func (t *attempt) isWarned() bool {
	return t.ending.warning != 0 && t.job.now.Sub(t.ending.warnedAt) < wire.PreemptionGrace
}

// warn notes that Slurm has asked a host's ranks to end. As under srun, it is for them to do so.
func (t *attempt) warn(h *host, signal syscall.Signal) {
	if !t.isWarned() {
		t.ending.warning, t.ending.warnedAt, t.ending.warned = signal, t.job.now, map[*host]bool{}
		t.job.tell(event.Preempted{Signal: signal})
	}
	t.ending.warned[h] = true
}

// isPreempted tells a signal to the job from one to a node, which may be shutting down.
func (t *attempt) isPreempted() bool {
	return t.isWarned() && !slices.ContainsFunc(t.hosts, func(h *host) bool { return !t.ending.warned[h] && !h.lost })
}

func preemption(signal syscall.Signal, then string) event.Failure {
	return event.Failure{
		Cause:  event.Stopped,
		Status: wire.StatusSignaled + int(signal),
		Rank:   -1,
		Err:    fmt.Errorf("Slurm sent the job %s%s", unix.SignalName(signal), then), //nolint:staticcheck // a name keeps its capital
	}
}

// afterPreemption rewords a failure that followed from Slurm's signal. A rank's status stands, as scripts requeue by it.
func (t *attempt) afterPreemption(f failure) failure {
	switch {
	case !t.isPreempted() || f.own || f.Cause != event.HostLost && f.at.Before(t.ending.warnedAt.Add(-time.Second)):
	case f.Cause == event.HostLost:
		f.Failure = preemption(t.ending.warning, ", and then killed it; give the ranks longer to save with sbatch --signal=TERM@SECONDS")
	default:
		f.Cause, f.Err = event.Stopped, preemption(t.ending.warning, "; "+f.Err.Error()).Err
	}
	return f
}

// closedFirst finds a rank that called Close before the others missed it, and only then got to its own error.
func (t *attempt) closedFirst(first failure) (failure, bool) {
	i := slices.IndexFunc(t.failures, func(f failure) bool { return f.closed > 0 && f.at.Add(-f.closed).Before(first.at) })
	if i < 0 || !first.ofPeers {
		return first, false
	}
	return t.failures[i], true
}
