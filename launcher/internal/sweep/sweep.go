// Package sweep runs a list of tasks, each of which is an ordinary job, over one login to each host.
//
// One goroutine, in sweep.loop, owns all state, and the others hand it functions to call. It asks the queue (queue.go)
// which task is next, and the queue asks the ordinary planner where that fits (place.go) in the sweep's picture of its
// hosts (cluster.go). The task's job is confined to that spot, and claims it as any job does (run.go). If another user's
// job was faster, the task goes back. The journal (journal.go) records each start and each end, with the
// versions of the code (code.go). task.go reads tasks into the queue, and watch.go follows the hosts as they come and go.
// Start reading at [Run].
package sweep

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/driver"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/codecheck"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/transfer"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// lookahead is how many tasks are held in the queue, and so how far a small one may pass large ones.
	lookahead = 256
	// tickInterval is how often the progress is shown, and hosts are asked about the cards that others have.
	tickInterval = 500 * time.Millisecond
	// lateHostTimeout is how long the first tasks wait for hosts that are slower than the others.
	lateHostTimeout = 2 * time.Second
)

// Options describe a sweep.
type Options struct {
	// Dir holds the journal and the logs.
	Dir string
	// Count is the number of tasks, and Task returns one of them.
	Count int
	Task  func(index int) Task
	// Distinct lists a task for each set of flags. These are checked against the hosts before any task starts.
	Distinct []int
	// Settings holds what the results of all tasks depend on besides their own words, by a name that suits a message.
	// The sweep is refused if one of its tasks has succeeded in Dir under other settings, unless AllowOtherSettings is set.
	// So is a sweep with no task left, if its code, or a variable that the code reads, has changed since the tasks succeeded.
	Settings           map[string]string
	AllowOtherSettings bool

	// Retries is how often a task that fails is run again.
	Retries int
	// TasksPerGPU is how many tasks may share a card. 0 means 1.
	TasksPerGPU int
	// MaxGPUs, if positive, is the most cards that the tasks use at once.
	MaxGPUs int
	// RunAll goes on even if the first tasks all fail at once.
	RunAll bool
}

// A sweep is the state of one call of Run.
type sweep struct {
	options Options
	base    prepare.Job
	jobOf   func(Task) (prepare.Job, error)
	session *driver.Session
	group   *driver.Group
	emit    event.Sink
	// claimant is shared by jobs that must not see each other's claims or places in line: the agents that watch the hosts,
	// a task that waits for others' cards and, if tasks may share cards, all of them.
	claimant string

	common    prepare.Job      // the job whose files the agents that watch the hosts stage and fetch
	files     *transfer.Source // those files, or nil
	usedHosts map[string]bool  // the names of those that have run a task, in this sweep or an earlier one
	fetchErr  error

	earlier   *earlierCode
	unchecked []wire.Program // as from checkFinished

	journal *journal
	cluster *cluster
	queue   *queue
	report  *report
	shapes  []*shape
	unread  []int32    // the indexes of the tasks that are not in the queue yet
	read    int        // how many have been taken from unread
	lost    []*lostRun // the runs that may not have ended
	jobs    int        // how many have not returned
	stopped error      // why no more tasks start
	// refusedBusy says that it has stopped because of --gpu-busy refuse.
	refusedBusy bool

	hashes     codecheck.Hashes
	calls      chan func()
	watching   context.Context // ends when the loop has
	background sync.WaitGroup
}

// Remaining yields the tasks that Run would run. It changes nothing, and options.Dir may be empty.
func Remaining(options Options) (iter.Seq[Task], error) {
	past := &history{}
	if options.Dir != "" {
		var err error
		if past, err = readHistory(options); err != nil {
			return nil, masked(err)
		}
	}
	indexes, _, err := past.remaining(options)
	if err != nil {
		return nil, err
	}
	return func(yield func(Task) bool) {
		for _, index := range indexes {
			if !yield(options.Task(int(index))) {
				return
			}
		}
	}, nil
}

// Run runs the tasks that have not succeeded yet, and returns nil if all have. base names the hosts and the way to
// them, and takes the sweep's own messages. jobOf returns a task's job.
func Run(ctx context.Context, base prepare.Job, options Options, jobOf func(Task) (prepare.Job, error)) error {
	leader := base
	leader.Timeout, leader.Placement.MaxHosts = 0, 0 // these are each task's
	return driver.Do(ctx, leader, func(session *driver.Session) error {
		s := &sweep{options: options, base: base, jobOf: jobOf, session: session, emit: session.Out.Emit, calls: make(chan func())}
		s.cluster = newCluster(options.TasksPerGPU, options.MaxGPUs, base.Placement.Policy.GPUsPerNode)
		s.queue = &queue{cluster: s.cluster}
		s.claimant = rand.Text()
		return s.run()
	})
}

func (s *sweep) run() error {
	var past *history
	err := userfile.Do(s.session.Ctx, s.options.Dir, func() (err error) {
		s.journal, past, err = openJournal(s.options)
		return masked(err)
	})
	if err != nil {
		return prepare.FileFailure(s.session.Ctx, wire.StatusUsage, "--dir "+text.Printable(s.options.Dir), err)
	}
	if past.damaged != nil {
		s.emit(event.JournalDamaged{Lines: past.damaged})
	}
	s.journal.exported = hashVariables(s.base.Setup().Env)
	changed := changedVariables(past.exported, s.journal.exported)
	s.unread, s.earlier, err = past.remaining(s.options)
	if err == nil && len(s.unread) == 0 && len(s.earlier.tasks) > 0 && !s.options.AllowOtherSettings {
		s.unchecked, err = s.checkFinished(changed)
	}
	s.report = newReport(s.emit, s.options.Count, len(s.unread), past.code)
	if err == nil && len(changed) > 0 && s.report.before > 0 {
		s.emit(event.VariablesChanged{Names: changed})
	}
	s.usedHosts = past.hosts
	if err == nil && (len(s.unread) > 0 || len(s.base.Fetch) > 0 || s.unchecked != nil) {
		err = s.runRemaining(past.unfinished)
	}
	if err := s.journal.close(); err != nil {
		s.stopped = fmt.Errorf("%w: %w", errJournal, masked(err))
	}
	if err != nil {
		return err
	}
	s.emit(event.StartProgressEnded{})
	counts := s.report.counts
	s.emit(event.SweepEnded{SweepCounts: counts, Earlier: s.report.before, Failures: s.report.failures, Results: s.journal.path(resultsFile)})
	switch {
	case errors.Is(s.stopped, errUnknownHosts) || s.refusedBusy:
		return event.Failf(wire.StatusUsage, "%s", errors.Join(s.stopped, s.fetchErr).Error())
	case s.fetchErr != nil:
		return event.Failf(wire.StatusFailed, "%w", errors.Join(s.stopped, s.fetchErr))
	case s.stopped != nil && (counts.Left() > 0 || errors.Is(s.stopped, errJournal)):
		return event.Failf(wire.StatusFailed, "%s", s.stopped.Error())
	case counts.Done < counts.Total:
		return event.Failf(wire.StatusFailed, "not every task has succeeded; the same command runs the others again")
	}
	return nil
}

// runRemaining returns an error only if it refuses to start any task.
func (s *sweep) runRemaining(unfinished []entry) error {
	contacts, err := s.session.Job.Placement.AllHosts()
	if err != nil {
		return err
	}
	if s.group, err = s.session.Lead(contacts); err != nil {
		return err
	}
	defer s.group.Close()
	stopAnswering := s.group.AnswerStatus([]string{"gorun", "sweep", "--dir", s.options.Dir}, s.report.summary)
	defer stopAnswering()
	defer s.background.Wait()
	watching, stopWatching := context.WithCancel(context.WithoutCancel(s.session.Ctx))
	defer stopWatching()
	s.watching = watching

	if err := s.listCommonFiles(); err != nil {
		return err
	}
	for _, contact := range contacts {
		s.addHost(contact)
	}
	var samples []*task
	for _, index := range s.options.Distinct {
		t := &task{Task: s.options.Task(index)}
		if err := s.resolve(t); err != nil {
			return refusal(t, err)
		}
		samples = append(samples, t)
	}
	if err := s.awaitHosts(); err != nil {
		return err
	}
	if err := s.checkFinishedOnHosts(); err != nil {
		return err
	}
	for _, t := range samples {
		if err := s.cluster.measure(t.shape); err != nil && !errors.Is(err, errHostsDown) {
			return refusal(t, err)
		}
	}
	s.emit(event.SweepStarted{SweepCounts: s.report.counts, Hosts: count(s.cluster.hosts, isUp), Logs: s.journal.path(logsFolder)})
	s.group.SetState(record.Running)
	for _, e := range unfinished {
		s.awaitLost(&lostRun{entry: e}, &event.Failure{
			Cause: event.Stopped, Status: wire.StatusHost, Err: errors.New("its sweep ended without learning the result"),
		})
	}
	s.loop()
	s.fetchErr = s.collectFiles()
	return nil
}

func refusal(t *task, err error) error {
	return fmt.Errorf("%s: %w", cmp.Or(text.Printable(t.Place), "no task can run"), err)
}

// masked returns a file's error without the control characters that its path may have.
func masked(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(text.Masked(err.Error()))
}

// post has the loop call a function. Any other goroutine may use it.
func (s *sweep) post(call func()) {
	select {
	case s.calls <- call:
	case <-s.watching.Done():
	}
}

var (
	errInterrupted = errors.New("interrupted; the same command runs the tasks that are left")
	errJournal     = errors.New("cannot write to the sweep's directory")
)

// loop runs until no job is left, and no task is left that may start.
func (s *sweep) loop() {
	ticks := time.Tick(tickInterval)
	draining, ended := s.group.Draining(), s.session.Ctx.Done()
	active := jobclock.Now() // when the sweep last had something to wait for, besides hosts that are down
	for ticked := true; ; {
		s.dispatch(ticked)
		waitsForLost := slices.ContainsFunc(s.lost, func(lost *lostRun) bool { return lost.task != nil })
		if s.jobs > 0 || waitsForLost || slices.ContainsFunc(s.cluster.hosts, s.isStaging) {
			active = jobclock.Now()
		} else if problem := s.queue.awaitsUnknownHosts(); problem != nil {
			s.stop(problem)
		} else if limit := 2 * s.session.Job.ConnectTimeout; jobclock.Since(active) > limit {
			s.stop(fmt.Errorf("the tasks that are left need hosts that have been down for %v; the same command runs them later", limit))
		}
		if s.jobs == 0 && (s.stopped != nil || len(s.queue.waiting)+len(s.unread) == 0 && !waitsForLost) {
			return
		}
		ticked = false
		select {
		case call := <-s.calls:
			call()
		case <-ticks:
			ticked = true
			s.tick()
		case <-draining:
			draining = nil
			s.stop(errInterrupted)
			s.emit(event.SweepDraining{Running: len(s.queue.running)})
		case <-ended:
			ended = nil
			s.stop(fmt.Errorf("%w; the same command runs the tasks that are left", event.Interruption(s.session.Ctx)))
		}
	}
}

func (s *sweep) tick() {
	for _, h := range s.cluster.hosts {
		h.paused = false
	}
	s.askForUsage()
	s.report.progress(len(s.queue.running))
	for _, lost := range s.lost {
		if lost.task != nil && jobclock.Since(lost.since) > lateHostTimeout {
			s.report.once("lost runs", event.SweepAwaitsLostRuns{Longest: lost.Lifetime})
		}
	}
}

// dispatch starts every task that can start. If mayWait is set and the next one needs cards that others have, it joins their line.
func (s *sweep) dispatch(mayWait bool) {
	for s.stopped == nil && s.session.Ctx.Err() == nil {
		s.fillQueue()
		t, at := s.queue.next(jobclock.Now())
		if at != nil {
			s.check(s.start(t, at))
			continue
		}
		if mayWait && t != nil && s.queue.shouldWait(t) {
			s.check(s.start(t, nil))
		}
		if !s.failImpossible() {
			return
		}
	}
}

// passOn shows those of a task's events that concern the whole sweep, each only once. It is called on the task's goroutines.
func (s *sweep) passOn(e event.Event) {
	switch e.(type) {
	case event.WaitingForCards:
		s.post(func() { s.report.once(event.Kind(e), e) })
	case event.ClaimSkipped, event.DirectoryMissing, event.FilesLeft, event.FilesMovedAside, event.FetchedAside:
		s.post(func() { s.report.once(e.Text(), e) })
	}
}

// stop lets the tasks that run end, and starts no more. The first reason stands.
func (s *sweep) stop(reason error) {
	s.stopped = cmp.Or(s.stopped, reason)
	s.group.SetState(record.Stopping)
	for _, t := range s.queue.waiting {
		t.withdraw()
	}
}

// check stops the sweep if it could not write to its directory, since results that are not recorded are as good as lost.
func (s *sweep) check(err error) {
	if err != nil {
		s.stopped = nil
		s.stop(fmt.Errorf("%w: %w", errJournal, masked(err)))
	}
}
