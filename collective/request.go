package collective

import (
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A Request is a call that goes on while the program does other things, including other calls on the same communicator.
// Its buffers belong to it until Wait or Test says that it has finished. Both count as a use of its communicator.
type Request core.Request

// Wait returns once the call has finished. The status is that of an [Irecv]'s message. Waiting again gives the same result.
func (r *Request) Wait() (Status, error) {
	_, s, err := (*core.Request)(r).Check(true)
	return Status(s), err
}

// Test is like Wait, but reports false at once if the call has not finished.
func (r *Request) Test() (bool, Status, error) {
	done, s, err := (*core.Request)(r).Check(false)
	return done, Status(s), err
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

// Ibarrier starts a [Comm.Barrier]. Like the other non-blocking collectives it runs on a goroutine,
// for whose sake it raises a GOMAXPROCS of 1 to 2, and matches only the same non-blocking call on the other ranks.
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

func start[T any](c *Comm, op *core.Collective, dst, src []T) (*Request, error) {
	op.Element, op.Dst, op.Src = call.ElementOf[T](), reduce.Bytes(dst), reduce.Bytes(src)
	r, err := c.core().Start(op)
	return (*Request)(r), err
}
