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
	for i, r := range requests {
		var err error
		switch {
		case r == nil:
		case r.isMessage() && r.done():
			err = r.err
		default:
			_, err = r.wait(context.Background(), requests[i+1:])
		}
		if first == nil {
			first = err
		}
	}
	return first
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
	return i, requests[i].status, requests[i].err
}

// A waitSet holds requests of one job, for a wait that ends when one of them has finished.
type waitSet struct {
	requests     []*Request
	first, count int // the index of the first request that is not nil, and the number of those
	// next holds the requests that the program will wait for afterwards, in order. When the wait ends, it also ends as
	// many of them as it can without waiting, while it has the engine's lock anyway.
	next []*Request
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
		span, s.next = world.tracer.beginCall(&r.call, profile.Waiting), nil // each wait gets a record of its own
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
	w := j.engine.Waits.Waiter(r.comm.slot.Waiting(r.call))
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
	switch {
	case index >= 0:
		s.pollNext(j, l)
	case s.count > 1:
		awaited.Rank = message.Any
	default:
		awaited = s.requests[s.first].awaited()
	}
	l.Unlock()
	return index, awaited
}

func (s *waitSet) firstFinished(l *message.Locked) int {
	few := s.count <= fewRequests
	if !few {
		l.Progress()
	}
	for i, r := range s.requests {
		if r != nil && (few && r.poll(l) || !few && r.collect(l)) {
			return i
		}
	}
	return -1
}

// pollNext polls the sends and receives at the start of s.next, up to the first that does not finish.
func (s *waitSet) pollNext(j *job, l *message.Locked) {
	for _, r := range s.next {
		if !r.valid() || r.comm.job != j || !r.isMessage() || !r.poll(l) {
			return
		}
	}
}

// wakeOnContext wakes the engine's waits when ctx ends, unless stop is closed first.
func wakeOnContext(ctx context.Context, stop <-chan struct{}, engine *message.Engine) {
	if liveness.AwaitContext(ctx, stop) {
		engine.WakeAll()
	}
}
