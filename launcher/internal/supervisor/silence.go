package supervisor

import (
	"fmt"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// A limit on silence is divided into so many beats, of at least shortestBeat.
	beatsPerLimit = 10
	shortestBeat  = 50 * time.Millisecond
)

// silence follows an attempt whose ranks write no output. It counts beats that a host has answered, and not the
// clock, so that the time for which a job was suspended does not count.
type silence struct {
	answered bool          // by some host, since the last beat
	length   time.Duration // so far

	probing   bool
	nextProbe time.Duration      // the length at which the Python ranks are looked at
	last      *stackmerge.Result // the latest look, if it seemed stuck
	stuckAt   time.Duration      // the length at which they began to
	warned    bool               // of that
}

// beat returns how often hosts are asked for their Activity, or 0 if nothing depends on it.
func (c Config) beat() time.Duration {
	limits := slices.DeleteFunc([]time.Duration{c.HangTimeout, c.StallWarning}, func(d time.Duration) bool { return d <= 0 })
	if len(limits) == 0 {
		return 0
	}
	return max(slices.Min(limits)/beatsPerLimit, shortestBeat)
}

// listen is one beat.
func (t *attempt) listen() {
	config, s := t.job.config, &t.silence
	if t.stopped || t.interrupted || t.inquest.open {
		return
	}
	// The answers to one beat tell of the time before it, so the length is certain only at the next.
	if config.HangTimeout > 0 && s.length >= config.HangTimeout+config.beat() {
		hang := t.failure(event.Hang, wire.StatusTimeout, fmt.Errorf("no rank has written output for the --hang-timeout of %v", config.HangTimeout))
		hang.ofPeers = false
		t.failAfterLooking(hang)
		return
	}
	if s.answered {
		s.length += config.beat()
	}
	s.answered = false
	usesLibrary := slices.ContainsFunc(t.steps, func(s *step) bool { return len(s.watch.generations) > 0 })
	if config.StallWarning > 0 && !usesLibrary && !s.probing && s.length >= max(s.nextProbe, config.StallWarning/2) {
		s.probing = true
		t.look(wire.Inspect{Stacks: stack.PythonOnly}, t.probed)
	}
	for _, step := range t.steps {
		for _, h := range step.hosts {
			step.send(h, wire.QueryActivity{})
		}
	}
	t.job.after(config.beat(), t.listen)
}

func (s *silence) hear(activity wire.Activity) {
	if activity.Wrote {
		*s = silence{probing: s.probing}
	}
	s.answered = true
}

// probed warns of Python ranks that have stood still. Looks are frequent only while that may be so.
func (t *attempt) probed(snapshot event.Snapshot) {
	patience, s, now := t.job.config.StallWarning, &t.silence, snapshot.Stacks
	// A look costs each host some CPU, so a job that is silent by nature gets fewer.
	s.probing, s.nextProbe = false, s.length+min(max(patience/2, s.length/10), 4*patience)
	switch {
	case t.stopped || !now.SeemsStalled() || s.last != nil && !now.NoProgressSince(*s.last):
		s.last, s.warned = nil, false
		return
	case s.last == nil:
		s.stuckAt = s.length
	}
	s.last = now
	if s.warned {
		return
	}
	if s.length-s.stuckAt < patience {
		s.nextProbe = s.length + patience/beatsPerLimit
		return
	}
	s.warned = true
	t.job.tell(event.Stalled{For: patience, Waits: now.Sentence()})
}
