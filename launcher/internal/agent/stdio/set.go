// Package stdio carries the ranks' output to the launcher, and standard input to a rank.
//
// Each of a rank's output pipes is a Stream, which sends whole lines so that ranks' lines do not mix. An attempt's
// streams form a Set, and all of a job's output passes through one Sender, which waits for the launcher's credit.
// A rank's input is an Input if it comes from a file or a pipe, and a Terminal if it is typed.
package stdio

import (
	"os"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Set holds the streams of one attempt.
type Set struct {
	Sender *Sender

	pumps   sync.WaitGroup
	mu      sync.Mutex
	streams []*Stream
}

// A Source says whose output a stream carries, and how.
type Source struct {
	Step, Rank int
	Stderr     bool
	Echo       bool      // as in wire.Output
	Prompt     bool      // an unfinished line is sent after a short delay, without waiting for its end
	EndLine    bool      // the last line is given an end if it lacks one
	Terminal   *Terminal // the rank's, if it has one, even if the stream is a pipe
	Activity   *Activity
}

// OpenPipe starts a stream, and returns the descriptor that the rank is to write to.
func (set *Set) OpenPipe(source Source) (_ *Stream, theirs int, err error) {
	ours, theirs, err := pipe(readEnd)
	if err != nil {
		return nil, 0, err
	}
	return set.open(source, ours), theirs, nil
}

// OpenTerminal starts the stream of what is written to the source's Terminal.
func (set *Set) OpenTerminal(source Source) *Stream { return set.open(source, source.Terminal.master) }

func (set *Set) open(source Source, ours *os.File) *Stream {
	raw, _ := ours.SyscallConn() // fails only for a nil file
	s := &Stream{Source: source, set: set, file: ours, raw: raw}
	set.mu.Lock()
	defer set.mu.Unlock()
	set.streams = append(set.streams, s)
	set.pumps.Go(s.pump)
	return s
}

// WithWriters returns the names, in /proc, of the ranks' pipes and terminals that some process can still write to.
func (set *Set) WithWriters() (names []string) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, s := range set.streams {
		_ = s.raw.Control(func(fd uintptr) { // fails if the stream has ended
			if proctree.HasWriter(int(fd)) {
				names = append(names, otherEnd(int(fd)))
			}
		})
	}
	return names
}

// Finish sends what the streams still hold, and closes them. No stream may be opened after it is called.
func (set *Set) Finish() {
	for _, s := range set.streams {
		s.finish()
	}
	set.pumps.Wait()
}

// Activity records, for the launcher's stall detection, whether a step's ranks write output.
type Activity struct {
	wrote   atomic.Bool  // since the launcher last asked
	sending atomic.Int32 // how many streams may be blocked by a slow reader; their ranks do not count as silent
}

// Take answers wire.QueryActivity.
func (a *Activity) Take() wire.Activity {
	return wire.Activity{Wrote: a.wrote.Swap(false) || a.sending.Load() > 0}
}
