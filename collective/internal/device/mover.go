package device

import (
	"errors"
	"slices"

	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A mover carries any number of transfers at once, on one stream. It never waits for a peer. Each call of step handles the
// messages that have arrived, queues the copies that have become possible, waits for the device once, and then tells the
// peers. A mover serves one goroutine at a time.
type mover struct {
	link   *Link
	group  *group.Group // keeps the first error
	copier *Copier
	pool   pool

	slots  []cuda.Pointer // where the slots start in each rank's workspace; zero for a rank that is reached by staging
	pinned cuda.Pinned    // slots for staged chunks on their way out, and then as many for those coming in
	// These hold the numbers of the slots that are free.
	freeDirect, freeOut, freeIn []int

	active    []*transfer
	requests  []request
	afterSync []func()
	envelopes [][]byte // unused buffers for receiving envelopes
}

// A request is a message on the host that a transfer waits for.
type request struct {
	*message.Request
	then func(*message.Message)
}

func (m *mover) connect(link *Link, g *group.Group, slots []cuda.Pointer) (err error) {
	m.link, m.group, m.slots = link, g, slots
	m.freeDirect, m.freeOut = group.InOrder(pipelineDepth), group.InOrder(pipelineDepth)
	m.freeIn = group.InOrder(2 * pipelineDepth)[pipelineDepth:]
	if slices.Contains(slots, 0) {
		// A rank of this host reads the engine's memory with no system call, and a network card keeps it registered.
		m.pinned, err = link.device.AllocPinnedFrom(link.engine, 2*pipelineDepth*link.stagedChunk())
	}
	return err
}

func (m *mover) close() error {
	err := errors.Join(m.pool.close(), m.copier.Close())
	if m.pinned != nil {
		err = errors.Join(err, m.pool.device.FreePinned(m.pinned))
	}
	return err
}

// await keeps t unfinished until the host's request r completes, and then calls then, which may be nil. A nil r counts as
// complete.
func (m *mover) await(t *transfer, r *message.Request, then func(*message.Message)) {
	if r == nil {
		if then != nil {
			then(nil)
		}
		return
	}
	t.pending++
	m.requests = append(m.requests, request{r, func(got *message.Message) {
		t.pending--
		if then != nil {
			then(got)
		}
	}})
}

// afterQueuedWork keeps t unfinished until the work that is now on the stream is done, and then calls then. Such calls are
// made in the order in which they were added.
func (m *mover) afterQueuedWork(t *transfer, then func()) {
	t.pending++
	m.afterSync = append(m.afterSync, func() {
		t.pending--
		then()
	})
}

// step does all that can be done now, and reports whether there was anything.
func (m *mover) step() (moved bool, err error) {
	m.link.engine.Progress()
	var got message.Message
	for i := 0; i < len(m.requests); {
		r := m.requests[i]
		if !m.link.engine.Done(r.Request, &got) {
			i++
			continue
		}
		m.requests = slices.Delete(m.requests, i, i+1)
		r.then(&got)
		moved = true
	}
	for _, t := range m.active {
		for t.started < t.chunks && t.startChunk() {
			t.started++
			moved = true
		}
	}
	if len(m.afterSync) > 0 {
		if err := m.copier.Wait(); err != nil {
			return false, err
		}
		for _, then := range m.afterSync {
			then()
		}
		m.afterSync, moved = m.afterSync[:0], true
	}
	m.active = slices.DeleteFunc(m.active, func(t *transfer) bool {
		if t.pending > 0 || t.started < t.chunks {
			return false
		}
		t.finished()
		moved = true
		return true
	})
	return moved, nil
}

// abandon forgets every transfer, once the engine has failed.
func (m *mover) abandon() {
	_ = m.copier.Wait() // the caller may reuse its buffers; there is an error already
	m.active, m.requests, m.afterSync = nil, nil, nil
}

// awaited returns the job rank of a peer that some transfer is waiting for, or message.Any.
func (m *mover) awaited() int {
	if len(m.active) == 0 || m.active[0].peer == message.Any {
		return message.Any
	}
	return m.group.JobRank(m.active[0].peer)
}

// pollUntilDone calls step until it is done or fails, and pauses whenever step has made no progress. step is told whether
// the next pause may be a sleep. It may change *call, which is the call that the status page shows as waiting.
func pollUntilDone(queue *core.Queue, call *status.Call, step func(willSleep bool) (moved, done bool, awaited wait.Awaited, err error)) error {
	w, shown := queue.Waiter(*call), *call
	for {
		moved, done, awaited, err := step(w.WillSleep())
		switch {
		case done || err != nil:
			w.End()
			return err
		case moved || *call != shown:
			w.End()
			w, shown = queue.Waiter(*call), *call
		default:
			if err := w.PauseFor(awaited); err != nil {
				return err
			}
		}
	}
}
