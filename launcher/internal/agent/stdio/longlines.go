package stdio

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

// A backlog counts the output that a job's streams hold on this host.
type backlog struct {
	bytes    atomic.Int64
	turn     chan struct{}             // full while one stream reads on beyond maxUnsent
	ranOutAt atomic.Pointer[time.Time] // when a turn last ended before its line did
}

// awaitRoom keeps the stream from reading more of a long line while the host holds too much, until it has the turn.
// The rank then blocks on its full pipe.
func (s *Stream) awaitRoom() {
	s.mu.Lock()
	mayRead := s.turnLimit != nil || !s.lacksRoom()
	s.mu.Unlock()
	if mayRead {
		return
	}
	s.set.Sender.unsent.turn <- struct{}{}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.lacksRoom() {
		<-s.set.Sender.unsent.turn
		return
	}
	limit := turnTime
	if at := s.set.Sender.unsent.ranOutAt.Load(); at != nil && jobclock.Since(*at) < turnTime {
		limit = shortTurnTime
	}
	s.turnLimit = jobclock.AfterFunc(limit, func() {
		s.set.Sender.unsent.ranOutAt.Store(new(jobclock.Now()))
		s.send(true)
	})
}

// lacksRoom reports whether the stream must have the turn to read on. The caller holds s.mu.
func (s *Stream) lacksRoom() bool {
	return len(s.pending) > shortLine && s.set.Sender.unsent.bytes.Load() > maxUnsent
}
