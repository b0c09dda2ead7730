package message

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/census"
	"github.com/gorun-hpc/gorun/internal/status"
)

const (
	// A census that finds something lively is repeated after ever more looks, up to this many.
	mostLooksApart = 16
	// With no launcher, a test's timers get this many looks to act, which take about 10 s.
	testLooks = 6 * mostLooksApart
	// censusShare keeps the time for which censuses stop the program to one part in so many.
	censusShare = 200
	// mostCensusGap bounds that, for a census that was slow only for want of a CPU.
	mostCensusGap = 10 * time.Second
	// In a large job the first ranks wait long for the last to start, and need no census for about this long for each rank.
	startPerRank = 4 * time.Millisecond
)

// A vigil tells the status page what the rank waits for, and whether it has any hope left. The engine's lock guards it.
type vigil struct {
	page  *status.Page
	quiet func() bool

	waits     int    // that have lasted long enough to be shown
	deadlines int    // those that will end by themselves
	stirs     uint64 // counts their beginnings and ends

	finding    status.Finding // of the last look
	moves      uint64         // at the last look
	fruitless  int            // looks in a row
	nextCensus time.Duration

	poll poll
}

// A poll is the first of a run of tests that the program has made in vain, while nothing moved.
type poll struct {
	notice status.WaitEntry
	about  status.Waiting
	count  uint64
	moves  uint64
}

// stir withdraws the last finding.
func (v *vigil) stir(moves uint64) {
	v.stirs++
	v.fruitless = 0
	if v.finding != status.Progressing || v.moves != moves {
		v.finding, v.moves = status.Progressing, moves
		v.page.Report(v.finding, moves)
	}
}

// count notes that a wait has been shown (1), or has ended (-1).
func (v *vigil) count(w *Waiter, delta int) {
	v.waits += delta
	if w.HasDeadline {
		v.deadlines += delta
	}
	v.stir(v.moves)
}

// expirePoll ends the run of tests if anything has moved since it began.
func (v *vigil) expirePoll(moves uint64) {
	if v.poll.moves != moves {
		v.page.Hide(&v.poll.notice)
		v.poll = poll{moves: moves}
	}
}

// lookAtRank records what the waits have found since the last tick. It may let go of the lock for a while.
func (e *Engine) lookAtRank() {
	v := &e.vigil
	v.expirePoll(e.moves)
	switch {
	case v.waits == 0 || v.moves != e.moves || e.failed():
		v.stir(e.moves)
		return
	case e.sleep.looked < v.waits: // some have had no CPU yet
		return
	case slices.ContainsFunc(e.broken, func(p *peer) bool { return errors.Is(p.err, unix.ECONNREFUSED) }):
		v.finding = status.Refused
		v.page.Report(v.finding, v.moves)
		return
	case !e.settled():
		v.stir(e.moves)
		return
	}
	v.fruitless++
	v.finding = max(v.finding, status.NoProgress)
	// Once nothing can act, nothing does until a wait ends, so one census serves until then.
	due := v.fruitless%mostLooksApart == 0 || v.fruitless&(v.fruitless-1) == 0
	if v.finding != status.Stuck && v.deadlines == 0 && due && time.Since(epoch) >= v.nextCensus {
		stirs, start := v.stirs, time.Since(epoch)
		outwaited := !e.watched && v.fruitless >= testLooks
		e.mu.Unlock() // or a goroutine that waits for it would seem blocked
		quiet := v.quiet() || outwaited && census.IdleTest()
		e.mu.Lock()
		v.nextCensus = start + min(censusShare*(time.Since(epoch)-start), mostCensusGap)
		if stirs != v.stirs || v.moves != e.moves {
			v.stir(e.moves)
			return
		}
		if quiet {
			v.finding = status.Stuck
		}
	}
	v.page.Report(v.finding, v.moves)
}

// Polled notes that the program has tested a call in vain and may well again, so that a loop of tests shows as a wait.
// It returns an error, which has ended the job, if the call needs a connection that is broken.
func (e *Engine) Polled(about *status.Waiting, peer int) error {
	e.mu.Lock()
	v := &e.vigil
	v.expirePoll(e.moves)
	if v.poll.count == 0 {
		v.poll.about = *about
	}
	v.poll.count++
	v.page.Show(&v.poll.notice, &v.poll.about, Any, v.poll.count)
	err := e.checkConnections(peer, time.Since(epoch))
	e.mu.Unlock()
	if err != nil {
		return e.FailCall(about.Call, peer, err)
	}
	e.StepAside()
	return nil
}
