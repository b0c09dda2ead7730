// Package cudaipc lets the ranks of one host read each other's GPU memory. Package collective/gpu is built on it.
//
// Each rank exports one workspace on its GPU, which the other ranks of its host open once. All data passes through the
// workspaces, so a user's memory is never exported.
//
// All waiting happens on the host: a rank finishes its GPU work and only then tells a peer. No GPU ever waits for
// another rank, so a rank that dies causes an error on the others and never a hung card.
package cudaipc

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gorun-hpc/gorun/internal/cuda"
)

const (
	// exportUnit is the size of the blocks that the driver shares. A smaller export would expose its neighbours.
	exportUnit = 2 << 20
	// Alignment divides the address and size of every part of a workspace.
	Alignment = 256
	// MinWorkspace is the smallest workspace. A workspace's size is rounded down to a multiple of it.
	MinWorkspace = 8 * Alignment
)

// Peers is how the ranks of an Endpoint talk on the host. Each call fails, and never hangs, if a rank dies.
type Peers interface {
	// Rank returns this rank's number.
	Rank() int
	// Local returns the ranks on this host, this one included, in ascending order.
	Local() []int
	// AllgatherLocal fills dst with the src of each local rank in turn.
	AllgatherLocal(dst, src []byte) error
	// BarrierLocal returns once every local rank has called it.
	BarrierLocal() error
}

// An Endpoint is one rank's workspace and its view of its peers'. It serves one goroutine at a time.
type Endpoint struct {
	device *cuda.Device
	stream *cuda.Stream
	peers  Peers

	workspace cuda.Pointer
	half      int // the workspace has two halves of this many bytes
	current   int // the half that this rank may write; peers may still be reading the other

	mapped         map[int]mapping // by rank, for those reached by IPC; it includes this one
	fullyConnected bool
	ipcErr         error
}

// A mapping is where this process sees a rank's workspace.
type mapping struct {
	base     cuda.Pointer
	imported bool // false if the rank lives in this process
}

// New allocates a workspace, which must have the same size on every rank. The Endpoint queues its work on stream.
func New(device *cuda.Device, stream *cuda.Stream, size int) (*Endpoint, error) {
	if size < MinWorkspace {
		return nil, fmt.Errorf("a workspace of %d bytes is too small: the least is %d", size, MinWorkspace)
	}
	e := &Endpoint{device: device, stream: stream, half: size / MinWorkspace * MinWorkspace / 2}
	var err error
	if e.workspace, err = device.Alloc((2*e.half + exportUnit - 1) / exportUnit * exportUnit); err != nil {
		return nil, err
	}
	return e, nil
}

// DirectPeers returns the other ranks with which this one shares workspaces in both directions, in ascending order.
func (e *Endpoint) DirectPeers() []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(e.mapped)), func(rank int) bool { return rank == e.peers.Rank() })
}

// FullyConnected reports whether every pair of ranks on this host shares workspaces. All of those ranks give the same answer.
func (e *Endpoint) FullyConnected() bool { return e.fullyConnected }

// IPCError returns why this rank could not open some local rank's workspace or export its own, or nil.
func (e *Endpoint) IPCError() error { return e.ipcErr }

// Disconnect finishes the queued work and closes the peers' workspaces.
func (e *Endpoint) Disconnect() error {
	err := e.stream.Wait()
	for rank := range e.mapped {
		err = errors.Join(err, e.unmap(rank))
	}
	return err
}

// FreeWhen frees the workspace once disconnected reports that every direct peer has called Disconnect. If that is not so
// yet, the workspace is left for cuda.Device.Reclaim.
func (e *Endpoint) FreeWhen(disconnected func() bool) error {
	return e.device.FreeWhen(disconnected, e.workspace)
}

func (e *Endpoint) unmap(rank int) error {
	m := e.mapped[rank]
	delete(e.mapped, rank)
	if !m.imported {
		return nil
	}
	return e.device.CloseImport(m.base)
}
