// Package device moves GPU memory between the ranks of a communicator: it is the steps that package algorithm queues on a
// GPU, and tagged messages. Within a host data goes through workspaces that the ranks open by CUDA IPC, and otherwise
// through pinned host memory.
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
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/transport/cudaipc"
)

const (
	// mostStaged is large enough to hide the cost of a call, and small enough for copies and sends to overlap.
	mostStaged = 512 << 10
	// smallMessage is the size up to which fewer rounds are worth more traffic. It is near where other libraries switch,
	// and has not been tuned on a GPU.
	smallMessage = 256 << 10
)

// A Link is one rank's share of a GPU communicator. Each half of its workspace is a window, and then the slots of a mover.
type Link struct {
	Messages Messages

	device        *cuda.Device
	endpoint      *cudaipc.Endpoint
	window, chunk int // bytes
	steps         steps

	engine  *message.Engine
	control *group.Group // for its layout and its context
	closing closeHandshake
	lastID  atomic.Uint32
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// New takes the memory of a Link whose two windows have the given size together. Even after an error, Close it.
func New(d *cuda.Device, workspace int) (l *Link, err error) {
	l = &Link{device: d, window: workspace / cudaipc.MinWorkspace * cudaipc.MinWorkspace / 2}
	if workspace < cudaipc.MinWorkspace {
		return l, fmt.Errorf("a workspace of %d bytes is too small: the least is %d", workspace, cudaipc.MinWorkspace)
	}
	l.chunk = roundUp(l.window/16, cudaipc.Alignment)
	for _, m := range []**mover{&l.steps.mover, &l.Messages.mover} {
		copier, err := NewCopier(d, 16*mostInline)
		if err != nil {
			return l, err
		}
		*m = &mover{copier: copier, spare: pool{device: d}}
	}
	if l.endpoint, err = cudaipc.New(d, l.Stream(), 2*(l.window+depth*l.chunk)); err != nil {
		return l, err
	}
	scratch, err := l.steps.spare.take(depth * l.chunk)
	if err == nil {
		l.steps.scratch = View(scratch, depth*l.chunk)
	}
	return l, err
}

// Stream returns the one on which the collectives are queued.
func (l *Link) Stream() *cuda.Stream { return l.steps.copier.Stream }

func (l *Link) stagedChunk() int { return min(l.chunk, mostStaged) }
func (l *Link) inline() int      { return min(l.chunk, mostInline) }

// A Reach says how far IPC goes. All ranks find the same.
type Reach struct {
	All, Any bool // of the pairs of ranks
	// Refused is the lowest rank that was refused a peer of its host, or -1.
	Refused int
}

// Refusal returns why this rank could not use IPC with some rank of its host, or nil.
func (l *Link) Refusal() error { return l.endpoint.Refusal() }

// Connect is the first collective of a lane, and makes it run the later ones on the device.
func (l *Link) Connect(lane *core.Queue, kernel Kernel, useIPC bool) (Reach, error) {
	host := lane.Runner
	g := host.Group
	l.engine, l.control = lane.Engine(), g.MessageView()
	l.steps.kernel, l.steps.lane = kernel, lane
	l.Messages.lane = lane
	if err := l.endpoint.Connect(localPeers{g}, useIPC); err != nil {
		return Reach{}, err
	}
	if err := l.connectMover(l.steps.mover, g); err != nil {
		return Reach{}, err
	}
	if err := l.connectMover(l.Messages.mover, g.MessageView()); err != nil {
		return Reach{}, err
	}

	direct, meshed, refused := len(l.endpoint.DirectPeers()), 0, g.Size
	if l.endpoint.Meshed() {
		meshed = 1
	}
	if l.Refusal() != nil {
		refused = g.Rank
	}
	least := []int{direct, -direct, meshed, refused}
	bytes := reduce.Bytes(least)
	work := &algorithm.Call{Collective: algorithm.Allreduce, Block: len(bytes), Element: len(bytes) / len(least), Op: reduce.Min, Type: reduce.TypeOf[int]()}
	host.Choose(work)
	host.Run(work, 0, bytes, bytes)
	reach := Reach{All: least[0] == g.Size-1, Any: least[1] < 0, Refused: least[3]}
	if reach.Refused == g.Size {
		reach.Refused = -1
	}

	small := min(smallMessage, l.window/4)
	sizes := algorithm.Sizes{Piece: l.chunk, Segment: 2 * l.chunk, Whole: small, Rail: small}
	lane.Runner = host.OnDevice(&l.steps, sizes, least[2] == 1 && l.window >= g.MaxPerHost*algorithm.VectorBytes)
	return reach, nil
}

// connectMover gives m the slots in one half of each workspace, and moves on to the other half.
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
	l.steps.check(l.steps.copier.Wait())
}

// newID returns a number for a transfer, which leaves room for its tags. Tag 0 is for farewells.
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
