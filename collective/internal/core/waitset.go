package core

import (
	"context"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/liveness"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// WaitAll waits for every request that is not nil, and returns the error of the first that has failed.
func WaitAll(requests []*Request) (first error) {
	ended := 0 // the requests before this index have finished
	for i, r := range requests {
		if r == nil {
			continue
		}
		if i >= ended && r.valid() && r.isMessage() && !r.instant {
			ended = i + endMessages(r.comm.job, requests[i:])
		}
		var err error
		if i < ended {
			_, err = r.result()
		} else {
			_, err = r.Wait(context.Background())
		}
		if first == nil {
			first = err
		}
	}
	return first
}

// endMessages ends as many of the first requests as it can in a moment, under one locking, and returns their number.
// It stops at one that is not a message of j's.
func endMessages(j *job, requests []*Request) (ended int) {
	if j.world.checkOpen() != nil || j.world.tracer.enabled() { // in a profile, each wait has a record of its own
		return 0
	}
	l := j.engine.Lock()
	defer l.Unlock()
	spins := l.Spins()
	for i, r := range requests {
		if r == nil {
			continue
		}
		if !r.valid() || r.comm.job != j || !r.isMessage() {
			return i
		}
		if r.transfer == nil {
			continue
		}
		if !r.transfer.Finished() {
			spins = l.MoveSoon(r.transfer, spins)
		}
		if !r.collect(l) {
			return i
		}
	}
	return len(requests)
}

// WaitAny returns the index and the result of the first request that has finished. nil entries are skipped;
// if all are, the index is -1.
func WaitAny(requests []*Request) (int, Status, error) {
	set := waitSet{requests: requests}
	for i, r := range requests {
		switch {
		case r == nil:
			continue
		case !r.valid():
			return i, Status{}, errNilRequest
		case set.count == 0:
			set.first = i
		case r.comm.job != requests[set.first].comm.job:
			return -1, Status{}, call.Invalidf("collective: WaitAny: the requests are not all this rank's")
		}
		set.count++
	}
	if set.count == 0 {
		return -1, Status{}, call.Invalidf("collective: WaitAny: there is no request to wait for")
	}
	i := set.first
	if !requests[i].done() {
		i, _ = set.wait(context.Background())
	}
	s, err := requests[i].result()
	return i, s, err
}

// A waitSet holds requests of one job, for a wait that ends when one of them has finished.
type waitSet struct {
	requests     []*Request
	first, count int // the index of the first request that is not nil, and the number of those
}

// wait returns the index of a request that has finished. An error is always ctx's: if the job fails, the first request
// finishes with that error instead.
func (s *waitSet) wait(ctx context.Context) (index int, err error) {
	r := s.requests[s.first]
	world := r.comm.job.world
	if err := world.checkOpen(); err != nil {
		r.fail(err)
		return s.first, nil
	}
	var span profile.Span
	if world.tracer.enabled() {
		described, done := r.describe()
		if done {
			return s.first, nil
		}
		span = world.tracer.beginCall(&described, profile.Waiting)
	}
	index, awaited := s.poll(world.job, r.isMessage())
	if index < 0 {
		index, err = s.pollUntilOne(ctx, awaited)
	}
	if world.tracer.enabled() {
		finished := s.requests[max(index, s.first)]
		world.tracer.end(span, finished.comm.tracer.awaitedBy(finished), "")
	}
	return index, err
}

// pollUntilOne is the part of wait that follows a poll which has found nothing.
func (s *waitSet) pollUntilOne(ctx context.Context, awaited wait.Awaited) (index int, _ error) {
	r := s.requests[s.first]
	j := r.comm.job
	// A Waiter needs the engine to stay open, which entering any communicator ensures.
	if err := j.world.enterCall(); err != nil {
		r.fail(err)
		return s.first, nil
	}
	defer j.world.exitCall()
	described, _ := r.describe()
	w := j.engine.Waits.Waiter(r.comm.slot.Waiting(described))
	_, w.HasDeadline = ctx.Deadline()
	var stopWaking chan struct{} // nil until the wait is about to sleep
	defer func() {
		if stopWaking != nil {
			close(stopWaking)
		}
	}()
	for index = -1; index < 0; index, awaited = s.poll(j, false) {
		if ctx.Err() != nil {
			w.End()
			return -1, message.Cause(ctx)
		}
		if w.WillSleep() && stopWaking == nil && ctx.Done() != nil {
			stopWaking = make(chan struct{})
			go wakeOnContext(ctx, stopWaking, j.engine)
		}
		if err := w.PauseFor(awaited); err != nil {
			r.fail(err)
			return s.first, nil
		}
	}
	w.End()
	return index, nil
}

// fewRequests is the number up to which each request of a wait moves its own traffic. That stops at the request's
// message, where Progress would go on to the next one and copy it aside. With more, one Progress for all costs less.
const fewRequests = 4

// poll returns the index of the first request that has finished, or -1 and what the wait depends on.
// With spin, it tries for a moment.
func (s *waitSet) poll(j *job, spin bool) (index int, awaited wait.Awaited) {
	l := j.engine.Lock()
	index = s.firstFinished(l)
	for spins := l.Spins(); spin && spins >= s.count && index < 0; spins -= s.count {
		shm.Relax()
		index = s.firstFinished(l)
	}
	awaited.Rank = message.Any
	if index < 0 && s.count == 1 {
		awaited = s.requests[s.first].awaited()
	}
	l.Unlock()
	return index, awaited
}

func (s *waitSet) firstFinished(l *message.Locked) int {
	few := s.count <= fewRequests
	if !few {
		if s.requests[s.first].collect(l) {
			return s.first
		}
		l.Progress()
	}
	for i, r := range s.requests {
		if r != nil && (few && r.poll(l) || !few && r.collect(l)) {
			return i
		}
	}
	return -1
}

// wakeOnContext wakes the engine's waits when ctx ends, unless stop is closed first.
func wakeOnContext(ctx context.Context, stop <-chan struct{}, engine *message.Engine) {
	if liveness.AwaitContext(ctx, stop) {
		engine.WakeAll()
	}
}
