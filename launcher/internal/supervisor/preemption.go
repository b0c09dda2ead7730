package supervisor

import (
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// signalSpread is how long Slurm's signal to a job may take to reach all of its hosts.
const signalSpread = 2 * time.Second

// preemption follows the signals with which Slurm asks ranks to end. A signal to every host means that the job is being
// preempted or has reached its time limit. A signal to only some may mean that those nodes are shutting down.
type preemption struct {
	job *Supervisor

	planHosts []int        // the hosts of the latest attempt's plan, spares included
	spreading signalWindow // lasts for signalSpread; no attempt starts during it
	grace     signalWindow // lasts for wire.PreemptionGrace; it counts only the current attempt's hosts

	// latest is the latest signal of any kind to the attempt's ranks. Programs also take USR1 or USR2 for a request to end.
	latest   syscall.Signal
	latestAt time.Time
}

// A signalWindow is a period that starts with Slurm's signal to one host, and collects the hosts that get it too.
type signalWindow struct {
	signal      syscall.Signal
	from, until time.Time
	hosts       map[int]bool
}

// add records a signal, and reports whether it has opened a new window.
func (w *signalWindow) add(now time.Time, length time.Duration, host int, signal syscall.Signal) (opened bool) {
	opened = !now.Before(w.until)
	if opened {
		*w = signalWindow{signal: signal, from: now, until: now.Add(length), hosts: map[int]bool{}}
	}
	w.hosts[host] = true
	return opened
}

func (p *preemption) beginAttempt(planHosts []int) {
	p.planHosts, p.grace, p.latest = planHosts, signalWindow{}, 0
}

// recentSignal returns the latest signal to the attempt's ranks, or 0 if they have gone on for too long to be obeying it.
func (p *preemption) recentSignal() syscall.Signal {
	if p.job.now.Sub(p.latestAt) > wire.PreemptionGrace {
		return 0
	}
	return p.latest
}

// handle notes a signal to one host, and acts on it if it is Slurm's request to end.
// During an attempt it is up to the ranks to end, as under srun. Between
// attempts there is no rank to take the signal, so the job ends, unless it has spares and some hosts are not signalled.
func (p *preemption) handle(host int, signal syscall.Signal) {
	job := p.job
	p.latest, p.latestAt = signal, job.now
	if !wire.IsEnding(signal) {
		return
	}
	p.spreading.add(job.now, signalSpread, host, signal)
	if job.attempt != nil {
		if job.attempt.hosts.byNumber[host] == nil {
			return
		}
		opened := p.grace.add(job.now, wire.PreemptionGrace, host, signal)
		if opened {
			job.emit(event.Preempted{Signal: signal})
		}
		return
	}
	isUsable := func(number int) bool {
		_, lost := job.lost[number]
		return !lost && !p.spreading.hosts[number]
	}
	if job.config.Spares && slices.ContainsFunc(p.planHosts, isUsable) {
		return
	}
	Interrupt{Failure: preemptionFailure(signal, "")}.applyTo(job)
	if !job.finished {
		job.do(CancelPrepare{Failure: *job.interruption})
	}
}

// inGrace reports whether some of the attempt's ranks have been signalled, and still have time to save their state.
func (p *preemption) inGrace() bool { return p.job.now.Before(p.grace.until) }

func (p *preemption) graceLeft() time.Duration {
	return wire.PreemptionGrace - p.job.now.Sub(p.grace.from).Round(time.Second)
}

// covers reports whether the signal was meant for the whole job, because it has reached every host that is not lost.
func (p *preemption) covers(hosts *hostSet) bool {
	return p.inGrace() && !hosts.any(func(h *host) bool { return !p.grace.hosts[h.Number] && !h.lost })
}

// explain rewords a failure that followed from the signal. A rank's exit status is kept, because scripts requeue by it.
func (p *preemption) explain(f blame.Failure) blame.Failure {
	switch {
	case f.Independent:
	case f.Cause == event.HostLost:
		const killed = ", and then killed it; give the ranks longer to save with sbatch --signal=TERM@SECONDS"
		f.Failure = preemptionFailure(p.grace.signal, killed)
	case !f.At.Before(p.grace.from.Add(-time.Second)): // a rank may die of the signal just before its agent reports that
		f.Cause, f.Err = event.Stopped, preemptionFailure(p.grace.signal, "; "+f.Err.Error()).Err
	}
	return f
}

func preemptionFailure(signal syscall.Signal, suffix string) event.Failure {
	f := event.Failf(wire.StatusSignaled+int(signal), "Slurm sent the job %s%s", unix.SignalName(signal), suffix)
	f.Cause = event.Stopped
	return *f
}
