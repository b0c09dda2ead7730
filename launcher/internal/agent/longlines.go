package agent

import (
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
)

const (
	// maxUnsent is how much output all of a host's streams may hold before long lines have to take turns. So the host
	// holds at most this, one line of maxLine, and for each stream shortLine and one read.
	maxUnsent = 32 << 20
	// shortLine is how much of an unfinished line a stream may always hold.
	shortLine = 64 << 10
	// turnTime is how long a line may take to end while others wait. After that it is sent in parts, because its rank may
	// itself be waiting for one of the others.
	turnTime = 2 * time.Second
	// shortTurnTime replaces turnTime just after a turn has run out, so that many ranks that stop in mid-line do not each cost turnTime.
	shortTurnTime = 50 * time.Millisecond
)

// unsent is the output that this host's streams hold.
var unsent = struct {
	bytes    atomic.Int64
	turn     chan struct{}             // full while one stream reads on beyond maxUnsent
	ranOutAt atomic.Pointer[time.Time] // when a turn last ended before its line did
}{turn: make(chan struct{}, 1)}

// awaitRoom keeps the stream from reading more of a long line while the host holds too much, until it has the turn.
// The rank then blocks on its full pipe.
func (s *stream) awaitRoom() {
	s.mu.Lock()
	mayRead := s.turnLimit != nil || !s.lacksRoom()
	s.mu.Unlock()
	if mayRead {
		return
	}
	unsent.turn <- struct{}{}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.lacksRoom() {
		<-unsent.turn
		return
	}
	limit := turnTime
	if at := unsent.ranOutAt.Load(); at != nil && jobclock.Since(*at) < turnTime {
		limit = shortTurnTime
	}
	s.turnLimit = jobclock.AfterFunc(limit, func() {
		unsent.ranOutAt.Store(new(jobclock.Now()))
		s.send(true)
	})
}

// lacksRoom needs s.mu.
func (s *stream) lacksRoom() bool {
	return len(s.pending) > shortLine && unsent.bytes.Load() > maxUnsent
}

// takeTurnLimit ends the stream's time limit, and reports whether it had the turn, which the caller must then give up. It needs s.mu.
func (s *stream) takeTurnLimit() (hadTurn bool) {
	if s.turnLimit == nil {
		return false
	}
	s.turnLimit.Stop()
	s.turnLimit = nil
	return true
}
