// Package device moves GPU memory between the ranks of a communicator. It provides the steps from which package algorithm
// builds a collective on a GPU (steps.go), and tagged messages (messages.go). Both send data with a mover (mover.go,
// transfer.go). Within a host, data goes through workspaces that the ranks open by CUDA IPC. Otherwise it is staged through
// pinned host memory.
//
// All waiting is on the host. A rank finishes its GPU work and only then tells a peer, so no card waits for a dead rank.
package device

import (
	"fmt"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/transport/cudaipc"
)

const (
	// maxStagedChunk is large enough to hide the cost of a call, and small enough for copies and sends to overlap.
	maxStagedChunk = 512 << 10
	// A one-shot reduction takes one round less than a two-shot, but each rank reads every peer's whole input. That pays while
	// all the inputs together are at most oneShotTotal. On one H100 it pays up to eight times that, but a link is slower.
	oneShotTotal = 2 << 20
	// Two ranks read as much from each other either way, so for them it pays up to oneShotPair bytes each.
	oneShotPair = 16 << 20
	// railBytes is the least that is worth another rail between hosts.
	railBytes = 256 << 10
)

// A Link is one rank's part of a GPU communicator. Its workspace has two halves. Each holds a window for collectives,
// followed by the slots of one of the two movers.
type Link struct {
	Messages Messages

	device        *cuda.Device
	endpoint      *cudaipc.Endpoint
	window, chunk int // bytes
	steps         steps

	engine  *message.Engine
	control *group.Group // addresses the messages that transfers exchange after their envelopes
	closing closeHandshake
	lastID  atomic.Uint32
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// New allocates the memory of a Link whose two windows together have the given size. The Link must be closed even after an
// error.
func New(d *cuda.Device, workspace int) (l *Link, err error) {
	l = &Link{device: d, window: workspace / cudaipc.MinWorkspace * cudaipc.MinWorkspace / 2}
	if workspace < cudaipc.MinWorkspace {
		return l, fmt.Errorf("a workspace of %d bytes is too small: the least is %d", workspace, cudaipc.MinWorkspace)
	}
	l.chunk = roundUp(l.window/16, cudaipc.Alignment)
	for _, m := range []**mover{&l.steps.mover, &l.Messages.mover} {
		copier, err := NewCopier(d, 16*maxInline)
		if err != nil {
			return l, err
		}
		*m = &mover{copier: copier, pool: pool{device: d}}
	}
	l.endpoint, err = cudaipc.New(d, l.Stream(), 2*(l.window+pipelineDepth*l.chunk))
	if err != nil {
		return l, err
	}
	scratch, err := l.steps.pool.get(pipelineDepth * l.chunk)
	if err == nil {
		l.steps.scratch = View(scratch, pipelineDepth*l.chunk)
	}
	return l, err
}

// Stream returns the stream on which the collectives are queued.
func (l *Link) Stream() *cuda.Stream { return l.steps.copier.Stream }

func (l *Link) stagedChunk() int { return min(l.chunk, maxStagedChunk) }
func (l *Link) inline() int      { return min(l.chunk, maxInline) }

// Connectivity says which pairs of ranks use IPC. It is the same on all ranks.
type Connectivity struct {
	All, Any bool // whether all pairs do, and whether any does
	// FirstRefused is the lowest rank that tried IPC with a rank of its host and failed, or -1.
	FirstRefused int
}

// IPCError returns why this rank could not use IPC with some rank of its host, or nil.
func (l *Link) IPCError() error { return l.endpoint.IPCError() }

// Connect must be the queue's first collective. It sets up IPC, and makes the queue run its later collectives on the
// device.
func (l *Link) Connect(queue *core.Queue, kernel Kernel, useIPC bool) (Connectivity, error) {
	host := queue.Runner
	g := host.Group
	l.engine, l.control = queue.Engine(), g.MessageView()
	l.steps.kernel, l.steps.queue = kernel, queue
	l.Messages.queue = queue
	if err := l.endpoint.Connect(localPeers{g}, useIPC); err != nil {
		return Connectivity{}, err
	}
	if err := l.connectMover(l.steps.mover, g); err != nil {
		return Connectivity{}, err
	}
	if err := l.connectMover(l.Messages.mover, g.MessageView()); err != nil {
		return Connectivity{}, err
	}

	direct, fullyConnected, refused := len(l.endpoint.DirectPeers()), 0, g.Size
	if l.endpoint.FullyConnected() {
		fullyConnected = 1
	}
	if l.IPCError() != nil {
		refused = g.Rank
	}
	// One Allreduce finds the minimum of each over all ranks. Negating a value gives its maximum.
	least := []int{direct, -direct, fullyConnected, refused}
	if err := host.MinOnHost(least); err != nil {
		return Connectivity{}, err
	}
	connectivity := Connectivity{All: least[0] == g.Size-1, Any: least[1] < 0, FirstRefused: least[3]}
	if connectivity.FirstRefused == g.Size {
		connectivity.FirstRefused = -1
	}

	oneShot := oneShotTotal / len(g.Local)
	if len(g.Local) == 2 {
		oneShot = oneShotPair
	}
	sizes := algorithm.Sizes{Piece: l.chunk, Segment: 2 * l.chunk, Whole: min(oneShot, l.window/4), Rail: min(railBytes, l.window/4)}
	queue.Runner = host.OnDevice(&l.steps, sizes, least[2] == 1 && l.window >= g.MaxPerHost*algorithm.VectorBytes)
	return connectivity, nil
}

// connectMover gives m the slots in one half of each workspace. Publish switches halves, so the next mover gets the other.
func (l *Link) connectMover(m *mover, g *group.Group) error {
	if err := l.endpoint.Publish(); err != nil {
		return err
	}
	slots := make([]cuda.Pointer, g.Size)
	for _, rank := range append(l.endpoint.DirectPeers(), g.Rank) {
		slots[rank] = l.endpoint.Published(rank).Add(l.window)
	}
	return m.connect(l, g, slots)
}

// Finish ends a collective, with the device's work complete. The group keeps any error.
func (l *Link) Finish() {
	l.steps.Release(0)
	l.steps.recordError(l.steps.copier.Wait())
}

// newID returns the next transfer's id. It is small enough to be doubled into a tag, and never gives closedTag.
func (l *Link) newID() int32 { return int32(l.lastID.Add(1)%(1<<30-1)) + 1 }

func (l *Link) send(to int, tag int32, buf []byte) *message.Request {
	h := l.control.Header(to)
	h.Tag = tag
	return l.engine.Send(l.control.JobRank(to), &h, buf, false)
}

func (l *Link) receive(from int, tag int32, buf []byte) *message.Request {
	h := l.control.Header(l.control.Rank)
	h.Tag = tag
	return l.engine.Recv(l.control.JobRank(from), &h, buf)
}
