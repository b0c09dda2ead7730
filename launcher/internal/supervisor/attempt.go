package supervisor

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/exchange"
)

// An attempt is one run of the job's ranks. It passes the agents' messages on to its steps and its parts, and decides what
// each failure leads to.
type attempt struct {
	job         *Supervisor
	began       time.Time
	steps       []*step
	hosts       hostSet
	hub         *exchange.Hub // passes MPI's start-up data between hosts
	failures    blame.Log
	interrupted bool

	// Each part keeps its own state, in the file of its name.
	stopper     stopper
	leftovers   leftovers
	inspector   inspector
	spawner     spawner
	silence     silenceWatcher
	timeout     timeoutDiagnosis
	evidence    evidenceLog
	cleanStarts cleanStarts
}

func newAttempt(job *Supervisor) *attempt {
	a := &attempt{job: job, began: job.now}
	a.hosts.byNumber = map[int]*host{}
	a.failures.KeepGoing = job.config.KeepGoing
	a.hub = exchange.NewHub(0, func(to int, message []byte) {
		job.do(Send{Host: a.hosts.all[to].Number, Message: wire.Wireup{Data: message}})
	})
	a.stopper = stopper{job: job, attempt: a}
	a.leftovers = leftovers{job: job, attempt: a, unreported: map[*host]wire.Leftovers{}}
	a.inspector = inspector{job: job, attempt: a, pending: map[int]*inspection{}}
	a.spawner = spawner{job: job, attempt: a}
	a.silence = silenceWatcher{job: job, attempt: a}
	a.timeout = timeoutDiagnosis{job: job, attempt: a}
	a.evidence = evidenceLog{job: job, attempt: a}
	a.cleanStarts = cleanStarts{job: job, attempt: a, containers: map[string]bool{}}
	return a
}

// start starts the attempt's first step.
func (a *attempt) start(prepared Prepared) {
	s := a.addStep(prepared, nil)
	for i, h := range s.hosts {
		s.send(h, prepared.Starts[i])
	}
	a.job.do(RouteInput{Step: s.id, To: prepared})
	a.silence.start()
	a.applyEarlierLosses(s)
}

// addStep records a step, and those of its hosts that are new to the attempt. request is nil for the first step.
func (a *attempt) addStep(prepared Prepared, request *spawnRequest) *step {
	ids := make([]*blame.Host, len(prepared.Starts))
	for i, planned := range prepared.Plan.Hosts {
		if planned.NodeRank >= 0 {
			ids[planned.NodeRank] = &blame.Host{Number: prepared.Hosts[i], Name: planned.Name, Label: planned.String()}
		}
	}
	hosts := make([]*host, len(ids))
	for i, id := range ids {
		if a.hosts.byNumber[id.Number] == nil {
			a.hosts.add(id)
			a.hub.AddHost()
		}
		hosts[i] = a.hosts.byNumber[id.Number]
	}
	a.job.steps++
	s := newStep(a, prepared, hosts, request)
	a.steps = append(a.steps, s)
	return s
}

// applyEarlierLosses deals with hosts that were lost while a step was being planned.
func (a *attempt) applyEarlierLosses(s *step) {
	for _, h := range s.hosts {
		if loss, lost := a.job.lost[h.Number]; lost {
			a.hostLost(loss)
		}
	}
}

// size returns the number of ranks in all steps.
func (a *attempt) size() (ranks int) {
	for _, s := range a.steps {
		ranks += len(s.exited)
	}
	return ranks
}

// rank returns the rank that users know by this number.
func (a *attempt) rank(number int) *blame.Rank {
	s := a.steps[slices.IndexFunc(a.steps, func(s *step) bool { return number < s.firstRank+len(s.exited) })]
	return new(s.rank(number - s.firstRank))
}

// receive handles a message from an agent.
func (a *attempt) receive(in Received) {
	h := a.hosts.byNumber[in.Host]
	if h == nil {
		return
	}
	switch m := in.Message.(type) {
	case wire.AgentFailure:
		a.failHost(h, m.Reason, a.job.now)
	case wire.Stopping:
		a.failures.Backdate(h.Host, a.job.now.Add(-m.Age))
		a.hosts.advance(h, stopping)
	case wire.CollectivesBroken:
		a.stopper.collectivesBroken = true
		if a.stopper.isEndingForFailure() {
			a.stopper.abortCollectives("a rank has left it")
		}
	case wire.Leftovers:
		a.leftovers.add(h, m)
	case wire.RanksStopped:
		a.stopper.stoppedRanks = append(a.stopper.stoppedRanks, m.Ranks...)
	case wire.Findings:
		a.evidence.add(h, m)
	case wire.ProcessesGone:
		a.hosts.advance(h, processesGone)
	case wire.OutputDone:
		a.hosts.advance(h, done)
	default:
		// A late message from an earlier attempt matches no step, and is dropped.
		if i := slices.IndexFunc(a.steps, func(s *step) bool { return s.id == in.Step }); i >= 0 {
			a.steps[i].receive(h, m)
		}
	}
}

func (a *attempt) hostLost(in HostLost) {
	h := a.hosts.byNumber[in.Host]
	if h == nil {
		return
	}
	failedAt := a.job.now
	switch {
	case a.job.config.KeepGoing: // an earlier failure may be hours old, so the real time matters
		failedAt = failedAt.Add(-in.Silence)
	case h.phase == running && (a.failures.Empty() || !a.failures.RootCause().Independent):
		// A loss is noticed late, after it has made ranks on other hosts fail. So it counts as the earliest failure.
		failedAt = time.Time{}
	}
	if h.phase < processesGone && !in.Clean {
		h.safeAt = a.job.now.Add(a.job.config.LostRanksLifetime())
	}
	h.lost = true
	recorded := a.failures.Any(func(f blame.Failure) bool { return f.Reporter == h.Host && f.Cause == event.HostLost })
	if h.phase < done && !recorded {
		a.failHost(h, in.Reason, failedAt)
	}
	a.hosts.advance(h, done)
}

// failHost records the failure of a host, which takes its ranks with it.
func (a *attempt) failHost(h *host, reason string, at time.Time) {
	f := blame.HostLost(at, h.Host, reason)
	f.Final = !a.job.config.Spares
	a.failUnlessKeepGoing(f)
	if !a.job.config.KeepGoing {
		return
	}
	for _, s := range a.steps {
		for rank := range s.exited {
			if s.hostOf(rank) == h {
				s.markExited(rank, slices.Contains(s.mpi.hosts, h))
			}
		}
	}
	a.stopIfAllExited()
}

// stopIfAllExited stops an attempt that has no rank left.
func (a *attempt) stopIfAllExited() {
	if !a.allExited() {
		return
	}
	for _, s := range a.steps {
		s.checkLibraryVerdict() // ranks can disagree about a collective and still all return
	}
	if a.timeout.started {
		a.timeout.reinspect() // the diagnosis stops the attempt when it is done
		return
	}
	a.cleanStarts.afterLastExit()
	a.stopper.stop("")
}

func (a *attempt) allExited() bool {
	return !slices.ContainsFunc(a.steps, func(s *step) bool { return s.running > 0 })
}

// fail records a failure, and stops the attempt.
func (a *attempt) fail(f blame.Failure) {
	if a.timeout.applies(f) {
		a.failures.Add(f)
		a.timeout.start(f.Headline())
		return
	}
	a.explainEnding(f)
	// The first failure may come after every rank has exited, while gorun waits for their leftovers.
	if !a.stopper.isEndingForFailure() || f.Cause == event.HostLost {
		a.stopper.abortCollectives(f.Headline())
	}
	a.failures.Add(f)
	a.stopper.stop(f.Headline())
}

// failUnlessKeepGoing is like fail, for a failure that --keep-going lets the other ranks outlive.
func (a *attempt) failUnlessKeepGoing(f blame.Failure) {
	if !a.job.config.KeepGoing || a.stopper.started {
		a.fail(f)
		return
	}
	a.failures.Add(f)
	a.job.emit(event.FailureTolerated{Failure: &f.Failure})
}

// failAfterInspection is like fail, but first shows the user where the ranks are. A hang is blamed on the rank that the
// others are found waiting for.
func (a *attempt) failAfterInspection(f blame.Failure) {
	a.explainEnding(f)
	index := a.failures.Add(f)
	a.inspector.inspect(fullInspection, func(snapshot event.Snapshot) {
		a.job.emit(snapshot)
		if f.Cause == event.Hang {
			culprit := blame.Culprit{Evidence: snapshot.Stacks.Sentence()}
			if number, ok := snapshot.Stacks.Culprit(); ok {
				culprit.Rank = a.rank(number)
			}
			a.failures.ExplainHang(index, culprit)
			a.evidence.callsDiffer = snapshot.Collectives.Disagree()
		}
		a.stopper.stop(f.Headline())
	})
}

// explainEnding says why a job ends that has outlived earlier failures, since its report will name the first of those.
func (a *attempt) explainEnding(f blame.Failure) {
	if a.job.config.KeepGoing && !a.stopper.started && !a.failures.Empty() {
		a.job.emit(event.Ending{Failure: &f.Failure})
	}
}

func (a *attempt) interrupt(in Interrupt) {
	f := blame.Interrupted(a.job.now, in.Failure)
	a.interrupted, a.stopper.signal = true, in.Signal
	a.job.after(a.job.config.Grace+InspectionTimeout+killTimeout, func() { a.stopper.abandonHostsBehind(stopping) })
	switch {
	case a.stopper.started && in.KillIfEnding:
		a.fail(f)
		a.stopper.kill()
	case f.Cause == event.Timeout && !a.stopper.started && !a.timeout.started:
		a.failAfterInspection(f)
	default:
		a.fail(f)
	}
}

func (a *attempt) isOver() bool {
	return a.hosts.allReached(done) && !a.spawner.planning && !a.evidence.testingLinks
}

// isFinal reports whether another attempt would be pointless.
func (a *attempt) isFinal() bool {
	return a.failures.Any(func(f blame.Failure) bool { return f.Final }) ||
		a.job.preemption.covers(&a.hosts) ||
		!a.job.config.Spares && a.hosts.any(func(h *host) bool { return h.lost })
}

// outcome describes and judges an attempt that is over. It must be called only once.
func (a *attempt) outcome() event.Attempt {
	outcome := event.Attempt{Began: a.began, Ended: a.job.now, Size: a.size()}
	for _, h := range a.hosts.all {
		outcome.Hosts = append(outcome.Hosts, h.Name)
	}
	if a.failures.Empty() {
		return outcome
	}
	var stillRunning []int
	for _, s := range a.steps {
		for rank, exited := range s.exited {
			if !exited && !s.hostOf(rank).lost {
				stillRunning = append(stillRunning, s.firstRank+rank)
			}
		}
	}
	cause, preempted := a.failures.RootCause(), a.job.preemption.covers(&a.hosts)
	if preempted {
		cause = a.job.preemption.explain(cause)
	}
	outcome.Failure = a.failures.Report(cause, stillRunning, a.stopper.stoppedRanks, preempted)
	a.evidence.judge(cause, outcome.Failure)
	return outcome
}
