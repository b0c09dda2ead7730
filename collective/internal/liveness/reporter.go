package liveness

import (
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/status"
)

// An idle check asks whether any goroutine or timer could act. It stops the world, so these limit how often it runs.
const (
	// While a rank makes no progress, it runs after 1, 2, 4... reports, and then once in this many.
	maxReportsPerIdleCheck = 16
	// The time between idle checks is at least idleCheckCostRatio times what the last one took, up to maxIdleCheckGap.
	// The cap matters for a check that was slow only because it had to wait for a CPU.
	idleCheckCostRatio = 200
	maxIdleCheckGap    = 10 * time.Second
	// In a large job the first ranks wait long for the last to start. The first idle check waits this long for each rank.
	startupPerRank = 4 * time.Millisecond
	// Under go test with no launcher, timers are disregarded after this many reports, which take about 10 s.
	testTimerReports = 6 * maxReportsPerIdleCheck
)

// Options describe the job that a Reporter is in.
type Options struct {
	Ranks int
	// Watched says that a launcher reads the status page.
	Watched bool
	// InProcess says that the ranks are goroutines of one process. Their launcher then makes the idle checks itself.
	InProcess bool
}

// A Reporter shows a rank's waits on its status page, and whether the rank is making progress or is stuck.
// The caller of every method holds the message engine's lock.
type Reporter struct {
	page    *status.Page
	lock    sync.Locker
	moves   *uint64 // the engine's count of progress
	options Options
	timers  Timers

	waits     int    // that have lasted long enough to be shown
	deadlines int    // those of them that will end by themselves
	resets    uint64 // counts the calls of reset

	finding       status.Finding // in the last report
	reportedMoves uint64         // in the last report
	noProgress    int            // reports in a row that found none
	nextIdleCheck time.Time

	poll poll
}

// A poll is a run of unsuccessful calls of Test or Iprobe, during which nothing has moved. It is shown as one wait.
type poll struct {
	entry status.WaitEntry
	about status.Waiting // of the first call
	count uint64
	moves uint64
}

// NewReporter returns the Reporter for an engine, given its lock and its count of progress.
func NewReporter(page *status.Page, lock sync.Locker, moves *uint64, options Options) *Reporter {
	startup := min(time.Duration(options.Ranks)*startupPerRank, maxIdleCheckGap)
	return &Reporter{page: page, lock: lock, moves: moves, options: options, nextIdleCheck: time.Now().Add(startup)}
}

// A Wait is the Reporter's record of one wait. The zero Wait is not shown.
type Wait struct {
	entry              status.WaitEntry
	shown, hasDeadline bool
}

// Shown reports whether the wait is between Show and Hide.
func (w *Wait) Shown() bool { return w.shown }

// Show puts a wait on the page, or updates the rank that it waits for. hasDeadline says that it will end by itself.
func (r *Reporter) Show(w *Wait, about *status.Waiting, peer int, hasDeadline bool) {
	if !w.shown {
		w.shown, w.hasDeadline = true, hasDeadline
		r.count(w, 1)
	}
	r.page.Show(&w.entry, about, peer, 0)
}

// Hide takes a wait off the page, if it is there.
func (r *Reporter) Hide(w *Wait) {
	if w.shown {
		w.shown = false
		r.count(w, -1)
		r.page.Hide(&w.entry)
	}
}

func (r *Reporter) count(w *Wait, delta int) {
	r.waits += delta
	if w.hasDeadline {
		r.deadlines += delta
	}
	// The count of progress is left for the next report to update. Otherwise a wait that began just before a report
	// would look like a whole interval without progress, and cost an idle check.
	r.reset(r.reportedMoves)
}

// ShowPoll records one more unsuccessful test of a call. A single test is no sign of waiting, so the page shows a run of
// them from the second on.
func (r *Reporter) ShowPoll(about *status.Waiting) {
	r.ExpirePoll()
	r.poll.count++
	if r.poll.count == 1 {
		r.poll.about = *about
		return
	}
	r.page.Show(&r.poll.entry, &r.poll.about, status.Any, r.poll.count)
}

// ExpirePoll takes the run of tests off the page, if anything has moved since it began.
func (r *Reporter) ExpirePoll() {
	if r.poll.moves != *r.moves {
		r.page.Hide(&r.poll.entry)
		r.poll = poll{moves: *r.moves}
	}
}

// Waits returns the number of waits that are shown.
func (r *Reporter) Waits() int { return r.waits }

// Moved reports whether the engine has made progress since the last report.
func (r *Reporter) Moved() bool { return r.reportedMoves != *r.moves }

// Stuck reports whether the last report found that nothing in this rank could act.
func (r *Reporter) Stuck() bool { return r.finding == status.Stuck }

// MarkProgress withdraws the last finding, because something has changed.
func (r *Reporter) MarkProgress() { r.reset(*r.moves) }

func (r *Reporter) reset(moves uint64) {
	r.resets++
	r.noProgress = 0
	if r.finding != status.Progressing || r.reportedMoves != moves {
		r.report(status.Progressing, moves)
	}
}

// MarkRefused reports that a peer has refused this rank's connection.
func (r *Reporter) MarkRefused() { r.report(status.Refused, r.reportedMoves) }

// MarkNoProgress reports that the conditions of status.NoProgress hold. If an idle check is due and finds that nothing
// else in the process could act, it reports status.Stuck instead. It releases the lock during that check.
func (r *Reporter) MarkNoProgress() {
	r.noProgress++
	finding := max(r.finding, status.NoProgress)
	// Once nothing can act, that stays true until a wait ends, so a rank that is stuck needs no further check.
	due := r.noProgress%maxReportsPerIdleCheck == 0 || r.noProgress&(r.noProgress-1) == 0
	if finding != status.Stuck && r.deadlines == 0 && due && !time.Now().Before(r.nextIdleCheck) {
		resets := r.resets
		idle := r.checkIdle()
		if resets != r.resets || r.Moved() {
			r.MarkProgress()
			return
		}
		if idle {
			finding = status.Stuck
		}
	}
	r.report(finding, r.reportedMoves)
}

func (r *Reporter) checkIdle() bool {
	start, disregardTestTimers := time.Now(), !r.options.Watched && r.noProgress >= testTimerReports
	r.lock.Unlock() // or a goroutine that is only waiting for the lock would seem blocked
	idle := r.options.InProcess || processIdle(&r.timers) || disregardTestTimers && testIdle()
	r.lock.Lock()
	r.nextIdleCheck = start.Add(min(idleCheckCostRatio*time.Since(start), maxIdleCheckGap))
	return idle
}

func (r *Reporter) report(finding status.Finding, moves uint64) {
	r.finding, r.reportedMoves = finding, moves
	r.page.Report(finding, moves)
}
