package collective

import (
	"context"
	"unsafe"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A Request is a call that goes on while the program does other things, including other calls on the same communicator.
// Its buffers belong to it until it is known to have finished, or has been cancelled. Several goroutines may use it at once.
type Request core.Request

func (r *Request) core() *core.Request { return (*core.Request)(r) }

// Wait returns once the call has finished. The status is that of an [Irecv]'s message. Waiting again gives the same result.
func (r *Request) Wait() (Status, error) { return r.WaitContext(context.Background()) }

// WaitContext is like Wait, but if ctx ends first it returns an error that wraps both ctx's error and its cause.
// The request then goes on, and keeps its buffers: wait for it again, or cancel it.
func (r *Request) WaitContext(ctx context.Context) (Status, error) {
	s, err := r.core().Wait(ctx)
	return Status(s), err
}

// Test is like Wait, but reports false at once if the call has not finished.
func (r *Request) Test() (bool, Status, error) {
	done, s, err := r.core().Test()
	return done, Status(s), err
}

// Cancel withdraws an [Irecv] that no message has matched, and reports whether it did. If so, its buffer is untouched,
// waiting for it gives an error that wraps [ErrCanceled], and the message goes to another receive.
// Otherwise, as for every other kind of call, the request goes on as if Cancel had not been called.
func (r *Request) Cancel() bool { return r.core().Cancel() }

// WaitAll waits for every request, even after one has failed, and returns the error of the first that has.
// nil entries are skipped. [Request.Wait] then gives each one's status at once.
func WaitAll(requests ...*Request) (first error) { return core.WaitAll(coreRequests(requests)) }

func coreRequests(requests []*Request) []*core.Request {
	return unsafe.Slice((**core.Request)(unsafe.Pointer(unsafe.SliceData(requests))), len(requests))
}

// WaitAny waits until one of the requests has finished, and returns its index and what its Wait would. Of several that
// have, it takes the first. nil entries are skipped, so set that entry to nil or to a new request before the next call.
// If all are nil, the index is -1 and there is an error. The requests may be of different communicators.
func WaitAny(requests ...*Request) (int, Status, error) {
	i, s, err := core.WaitAny(coreRequests(requests))
	return i, Status(s), err
}

// Isend starts a [Send].
func Isend[T any](c *Comm, buf []T, to, tag int) (*Request, error) {
	return post(c, status.Isend, buf, to, tag)
}

// Irecv starts a [Recv]. A message goes to the earliest receive that it matches.
func Irecv[T any](c *Comm, buf []T, from, tag int) (*Request, error) {
	return post(c, status.Irecv, buf, from, tag)
}

func post[T any](c *Comm, kind status.Kind, buf []T, peer, tag int) (*Request, error) {
	r, err := c.core().Post(kind, &core.Buffer{Bytes: reduce.Bytes(buf), Element: call.ElementOf[T](), Peer: peer, Tag: tag})
	return (*Request)(r), err
}

// Ibarrier starts a [Comm.Barrier]. It matches only the same non-blocking call on the other ranks.
//
// A non-blocking collective that is not waited for at once may need a goroutine. So that this goroutine has a thread,
// the call may raise GOMAXPROCS to 2 if it is 1.
func (c *Comm) Ibarrier() (*Request, error) {
	return start[byte](c, &core.Collective{Kind: status.Ibarrier}, nil, nil)
}

// Ibcast starts a [Bcast].
func Ibcast[T any](c *Comm, buf []T, root int) (*Request, error) {
	return start(c, &core.Collective{Kind: status.Ibcast, Root: root}, buf, nil)
}

// Iallreduce starts an [Allreduce].
func Iallreduce[T Number](c *Comm, dst, src []T, op Op) (*Request, error) {
	return start(c, &core.Collective{Kind: status.Iallreduce, Op: reduce.Op(op)}, dst, src)
}

// Iallgather starts an [Allgather].
func Iallgather[T any](c *Comm, dst, src []T) (*Request, error) {
	return start(c, &core.Collective{Kind: status.Iallgather}, dst, src)
}

// Ialltoall starts an [Alltoall].
func Ialltoall[T any](c *Comm, dst, src []T) (*Request, error) {
	return start(c, &core.Collective{Kind: status.Ialltoall}, dst, src)
}

// IreduceScatter starts a [ReduceScatter].
func IreduceScatter[T Number](c *Comm, dst, src []T, op Op) (*Request, error) {
	return start(c, &core.Collective{Kind: status.IreduceScatter, Op: reduce.Op(op)}, dst, src)
}

func start[T any](c *Comm, op *core.Collective, dst, src []T) (*Request, error) {
	op.Element, op.Dst, op.Src = call.ElementOf[T](), reduce.Bytes(dst), reduce.Bytes(src)
	r, err := c.core().Start(op)
	return (*Request)(r), err
}
