package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/driver"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// maxLosses is how often a task is put back for bad hardware. One that brings its hosts down must not go on for ever.
const maxLosses = 10

var (
	errWithdrawn = errors.New("the sweep has taken the task back")
	errNoRoom    = errors.New("its plan does not fit beside the sweep's other tasks")
)

// A run is one job that the sweep has started for a task. Only the sweep's loop uses it.
type run struct {
	task     *task
	share    // what it holds in the cluster's ledger
	entry    entry
	began    time.Time // on the job clock
	waits    bool      // it was started to wait for cards that others have
	approved bool      // its ranks were allowed to start
	cancel   context.CancelCauseFunc
}

// An outcome is how a run's job ended.
type outcome struct {
	event.Result
	lostAgents []agentID // those that were lost while they had ranks
	lostCards  []string  // the UUIDs of its cards that have failed
	// stoppedEarly says that the job has succeeded, but perhaps only by saving its state when a signal told it to.
	stoppedEarly bool
}

// start starts a task's job. Without a spot, the job waits in line with other users' jobs, and the task stays in the queue.
func (s *sweep) start(t *task, at *spot) error {
	e, output, err := s.journal.createLog(t.Task)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(s.session.Ctx)
	r := &run{task: t, entry: e, began: jobclock.Now(), waits: at == nil, cancel: cancel}
	job := t.job
	job.Stdin, job.Stdout, job.Stderr = nil, output, output
	member := driver.Member{Events: s.passOn, OwnerCollectsFiles: s.hasCommonFiles(job), OwnerTracksCode: true}
	if at == nil || t.waiter != nil || s.cluster.tasksPerGPU > 1 {
		member.Claimant = s.claimant
	}
	t.withdraw()
	if at == nil {
		t.waiter, job.Placement = r, s.cluster.waitingRequest(t.shape, t.unfit)
		if job.Timeout > 0 { // it waits on behalf of the whole sweep, which must not cost this one task its time
			job.Timeout, job.TimeLimit = 0, min(job.Timeout, cmp.Or(max(job.TimeLimit, 0), job.Timeout))
		}
	} else {
		r.share, job.Placement = at.share, at.request
		member.Amend = s.cluster.ownUse(at.cards, time.Now())
		s.cluster.held.add(r.share)
		s.queue.remove(t)
		s.queue.running = append(s.queue.running, r)
	}
	s.jobs++
	go func() {
		defer cancel(nil)
		ended := s.execute(ctx, r, job, member)
		if ended.Failure == nil && ended.Signal != 0 {
			ended.Failure = new(event.Classify(event.Failf(wire.StatusSignaled+int(ended.Signal),
				"it exited with status 0 soon after %s, so it may have stopped early", unix.SignalName(ended.Signal)), event.Stopped))
			ended.stoppedEarly = true
		}
		if ended.Failure != nil {
			event.Write(output, event.CommandFailed{Status: ended.Failure.Status, Report: ended.Failure.Error()})
		}
		if err := output.Close(); err != nil && ended.Failure == nil {
			ended.Failure = new(event.Classify(event.Failf(wire.StatusFailed, "cannot write the log: %w", masked(err)), event.OutputLost))
		}
		s.post(func() { s.finish(r, ended) })
	}()
	return nil
}

// execute carries out a run's job, on a goroutine of its own.
func (s *sweep) execute(ctx context.Context, r *run, job prepare.Job, member driver.Member) (ended outcome) {
	var plan *mapping.Plan
	var agents []*pool.Host // those that have ranks
	member.Approve = func(session *driver.Session, prepared supervisor.Prepared) error {
		active := make([]*pool.Host, len(prepared.Starts))
		for i, h := range prepared.Plan.Hosts {
			if h.NodeRank >= 0 {
				active[h.NodeRank] = session.Hosts.Pool.Hosts()[prepared.Hosts[i]]
			}
		}
		answer := make(chan error)
		lifetime := supervisor.Config{Supervision: session.Job.Supervision}.LostRanksLifetime()
		code, err := s.codeOf(session, active, r.waits || plan != nil)
		if err != nil {
			return err
		}
		s.post(func() { answer <- s.approve(r, prepared, active, code, lifetime) })
		err = <-answer
		if err == nil {
			plan, agents = prepared.Plan, active
		}
		return err
	}
	member.Ended = func(session *driver.Session, result event.Result) {
		if result.Failure == nil {
			return
		}
		for _, agent := range agents {
			if !agent.Usable() {
				ended.lostAgents = append(ended.lostAgents, identify(agent))
			}
		}
		if plan != nil && plan.HasGPUs() && ended.lostAgents == nil && session.Ctx.Err() == nil {
			ended.lostCards = failedCards(session.Ctx, plan, agents)
		}
	}
	ended.Result = s.group.Run(ctx, job, member)
	return ended
}

func identify(agent *pool.Host) agentID {
	return agentID{Host: agent.String(), Boot: agent.Description().BootID, Keepers: agent.Description().Keepers}
}

// failedCards reads the hardware again, and returns the UUIDs of a plan's cards that are faulty or gone.
func failedCards(ctx context.Context, plan *mapping.Plan, agents []*pool.Host) (uuids []string) {
	pool.Rediscover(ctx, agents)
	for _, rank := range plan.Ranks {
		present := agents[plan.Hosts[rank.Host].NodeRank].Description().Machine.GPUs
		for _, gpu := range rank.GPUs {
			works := func(now topology.GPU) bool { return now.UUID == gpu.UUID && now.Fault == "" }
			if gpu.UUID != "" && !slices.ContainsFunc(present, works) {
				uuids = append(uuids, gpu.UUID)
			}
		}
	}
	return uuids
}

// approve is the last step before a run's ranks start. It books what the job has really been given, and records the start.
func (s *sweep) approve(r *run, prepared supervisor.Prepared, agents []*pool.Host, code runCode, lifetime time.Duration) error {
	c, t := s.cluster, r.task
	if !r.approved && (s.stopped != nil || r.waits && t.waiter != r) {
		return errWithdrawn
	}
	given := c.shareOf(prepared.Plan)
	c.held.remove(r.share)
	if !c.admits(c.held, given, t.shape) {
		c.held.add(r.share)
		return errNoRoom
	}
	c.held.add(given)
	if t.waiter == r {
		t.waiter = nil
		s.queue.remove(t)
		s.queue.running = append(s.queue.running, r)
		s.askForUsage() // the job that has made way may have left more cards than these
	}
	r.share, r.began = given, jobclock.Now()
	r.entry.Started, r.entry.Lifetime, r.entry.Hosts, r.entry.Agents = time.Now(), lifetime, nil, nil
	r.entry.runCode = code
	for i, agent := range agents {
		r.entry.Hosts, r.entry.Agents = append(r.entry.Hosts, agent.String()), append(r.entry.Agents, identify(agent))
		s.usedHosts[agent.String()] = true
		if t.shape.request.Policy.CPUsPerRank == 0 {
			limitThreads(prepared.Starts[i].Ranks, c.threads(c.byName[agent.String()], t.shape))
		}
	}
	if err := s.journal.recordStart(r.entry); err != nil {
		s.check(err)
		return errWithdrawn
	}
	r.approved = true
	s.report.codeUsed(code, s.journal.path(r.entry.Log))
	return nil
}

// limitThreads lowers ranks' default numbers of threads. A job counts on having its host to itself, and a task has not.
func limitThreads(ranks []wire.Rank, most int) {
	for _, rank := range ranks {
		for i, variable := range rank.Defaults {
			name, value, _ := strings.Cut(variable, "=")
			threads, _ := strconv.Atoi(value)
			if (name == "OMP_NUM_THREADS" || name == "GOMAXPROCS") && threads > most {
				rank.Defaults[i] = name + "=" + strconv.Itoa(most)
			}
		}
	}
}

// finish takes the outcome of a run, and decides what becomes of its task.
func (s *sweep) finish(r *run, ended outcome) {
	t, failure := r.task, ended.Failure
	s.jobs--
	s.queue.running = slices.DeleteFunc(s.queue.running, func(other *run) bool { return other == r })
	s.cluster.release(r.share, time.Now())
	if !r.approved {
		s.finishUnstarted(r, failure)
		return
	}
	if ended.lostAgents != nil {
		lost := &lostRun{entry: r.entry}
		lost.Agents = ended.lostAgents
		if s.countLoss(r, failure) {
			lost.task = t
		}
		s.awaitLost(lost, failure)
		return
	}
	s.check(s.journal.recordEnd(r.entry, failure))
	switch {
	case failure == nil:
		t.shape.addDuration(jobclock.Since(r.began))
		s.report.counts.Done++
	case s.session.Ctx.Err() != nil:
	case ended.stoppedEarly:
		s.report.once("signalled", event.SweepTasksSignalled{Signal: ended.Signal})
	case ended.lostCards != nil || failure.Fault.IsHardware():
		s.loseCards(r, slices.Concat(ended.lostCards, s.cluster.cardsAtFault(failure.Verdict, t.shape)))
		if s.countLoss(r, failure) {
			s.emit(event.TaskPutBack{FailedTask: s.describe(r, failure)})
			s.queue.put(t)
		}
	default:
		s.countFailure(r, failure)
	}
}

// finishUnstarted deals with a run in which no rank was started. Unless the task is to blame, the run leaves no trace.
func (s *sweep) finishUnstarted(r *run, failure *event.Failure) {
	t := r.task
	withdrawn := r.waits && t.waiter != r
	if t.waiter == r {
		t.waiter = nil
	}
	blamed := s.cluster.hostNamed(failure.Host, r.share)
	again := true
	switch {
	case withdrawn || s.stopped != nil || s.session.Ctx.Err() != nil:
	case r.waits && (failure.Status == wire.StatusHost || errors.Is(failure, errNoRoom)):
	case errors.Is(failure, mapping.ErrGPUsBusy) && r.waits && t.shape.refusesBusy():
		s.refusedBusy = true
		s.stop(failure)
	case errors.Is(failure, mapping.ErrGPUsBusy):
		for _, card := range r.cards {
			card.taken = true // until its host has been asked
		}
	case failure.Status == wire.StatusHost || errors.Is(failure, errNoRoom):
		for h := range r.ranks {
			h.paused = true
		}
		t.losses++
		again = t.losses <= maxLosses*len(t.shape.hosts)
	case blamed != nil && !slices.Contains(t.unfit, blamed) && s.cluster.fitsWithout(t.shape, append(t.unfit, blamed)):
		t.unfit = append(t.unfit, blamed)
		s.report.once(blamed.String(), event.SweepHostUnfit{Problem: failure.Headline()})
	default:
		again = false
	}
	if again {
		_ = os.Remove(s.journal.path(r.entry.Log))
		if !withdrawn {
			s.queue.put(t)
		}
		return
	}
	s.queue.remove(t)
	s.check(s.journal.recordEnd(r.entry, failure))
	s.fail(r, failure)
}

// refuse fails a task for which no job can be started.
func (s *sweep) refuse(t *task, reason error) {
	e, output, err := s.journal.createLog(t.Task)
	if err != nil {
		s.check(err)
		return
	}
	failure := event.Unstarted(reason).Failure
	event.Write(output, event.CommandFailed{Status: failure.Status, Report: failure.Error()})
	s.check(errors.Join(output.Close(), s.journal.recordEnd(e, failure)))
	s.fail(&run{task: t, entry: e, began: jobclock.Now()}, failure)
}

// hostNamed returns the host with a name that has no port. If there are several, it prefers one of a share.
func (c *cluster) hostNamed(name string, prefer share) *host {
	for h := range prefer.ranks {
		if h.Name == name {
			return h
		}
	}
	return c.byName[name]
}

// cardsAtFault returns the UUIDs of the cards that a verdict speaks against. A card that is only suspect stays if the task
// would have too few without it.
func (c *cluster) cardsAtFault(verdict event.Verdict, sh *shape) (uuids []string) {
	finding, h := verdict.Finding, c.byName[verdict.FoundOn]
	if finding == nil || h == nil {
		return nil
	}
	working := count(slices.Collect(maps.Values(c.cards)), func(card *card) bool { return !card.lost })
	bad := finding.Reuse == health.AvoidGPU || finding.Reuse == health.Suspect && working > sh.gpus
	for _, card := range h.cards {
		if finding.Reuse == health.AvoidHost || bad && finding.UUID != "" && card.uuid == finding.UUID {
			uuids = append(uuids, card.uuid)
		}
	}
	return uuids
}

func (s *sweep) loseCards(r *run, uuids []string) {
	for h := range r.ranks {
		for i, card := range h.cards {
			if !card.lost && slices.Contains(uuids, card.uuid) {
				card.lost = true
				s.emit(event.SweepCardLost{Host: h.String(), GPU: i})
			}
		}
	}
	s.cluster.version++
}

// countLoss counts a run that bad hardware has ended, and reports whether its task may run again.
func (s *sweep) countLoss(r *run, failure *event.Failure) (again bool) {
	r.task.losses++
	if r.task.losses > maxLosses {
		s.fail(r, failure)
	}
	return r.task.losses <= maxLosses
}

func (s *sweep) countFailure(r *run, failure *event.Failure) {
	t := r.task
	t.failures++
	if t.failures > s.options.Retries {
		s.fail(r, failure)
		return
	}
	s.emit(event.TaskFailed{FailedTask: s.describe(r, failure), Retry: t.failures, Retries: s.options.Retries})
	s.queue.put(t)
}

// fail ends a task for good.
func (s *sweep) fail(r *run, failure *event.Failure) {
	s.report.failed(r.task, s.describe(r, failure), jobclock.Since(r.began))
	if s.report.looksBroken() && !s.options.RunAll {
		s.stop(fmt.Errorf("the first %d tasks all failed at once, so no more were started (--run-all starts them anyway)\n"+
			"  %v: %w", firstTasks, r.task.Task, failure))
	}
}

func (s *sweep) describe(r *run, failure *event.Failure) event.FailedTask {
	return event.FailedTask{Task: r.task.String(), Status: failure.Status, Cause: failure.Headline(), Log: s.journal.path(r.entry.Log)}
}

// awaitLost records a run's end, and puts its task back, once none of its ranks can be left.
func (s *sweep) awaitLost(lost *lostRun, failure *event.Failure) {
	hosts := make([]*host, len(lost.Agents))
	for i, id := range lost.Agents {
		hosts[i] = s.cluster.byName[id.Host]
	}
	s.lost, lost.since = append(s.lost, lost), jobclock.Now()
	s.background.Go(func() {
		if !awaitGone(s.watching, lost.entry, hosts) {
			return
		}
		s.post(func() {
			s.lost = slices.DeleteFunc(s.lost, func(other *lostRun) bool { return other == lost })
			s.check(s.journal.recordEnd(lost.entry, failure))
			if lost.task != nil {
				s.queue.put(lost.task)
			}
		})
	})
}
