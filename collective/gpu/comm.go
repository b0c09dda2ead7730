package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/device"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/status"
)

const defaultWorkspace = 128 << 20

// A Comm joins the GPUs of a communicator's ranks. Its collectives and that communicator's are one sequence, which must be
// the same on every rank, and take one goroutine at a time. Sends and receives are safe for several at once.
type Comm struct {
	*communicator
	queued bool
	stream *Stream // if queued
}

// A communicator is the state that a Comm shares with the Comms that its On returns.
type communicator struct {
	host    *core.Comm
	queue   *core.Queue
	device  *Device
	link    *device.Link
	reducer *reducer
	nccl    *ncclBackend // nil unless the path is NCCL
	path    Path

	lastPost   atomic.Pointer[chan struct{}] // closed once the latest message has been posted; see exchange
	unfinished workCounter
	closed     atomic.Bool
}

// A Path says how a Comm's data travels.
type Path string

// The paths. A Comm of one rank, whose data never leaves its GPU, counts as IPC.
const (
	IPC         Path = "CUDA IPC"
	HostStaging Path = "host staging"
	Mixed       Path = "CUDA IPC and host staging" // some pairs of ranks use one and some the other, as on several hosts
	NCCL        Path = "NCCL"                      // for collectives; messages still take one of the others
)

// An Option changes how NewComm sets up a Comm.
type Option func(*settings)

type settings struct {
	workspace int
	useIPC    bool
	backend   backendPreference
}

// WithWorkspace sets the GPU memory through which messages pass, in place of 128 MiB. Larger messages go in chunks.
// Every rank must give the same size.
func WithWorkspace(bytes int) Option { return func(s *settings) { s.workspace = bytes } }

// WithHostStaging keeps this rank from using CUDA IPC, as GORUN_CUDA_IPC=0 in its environment does.
func WithHostStaging() Option { return func(s *settings) { s.useIPC = false } }

// NewComm joins the GPUs of host's ranks, which all call it together. If a rank cannot set up its GPU, for example for
// lack of memory, each gets an error and host stays usable. GORUN_GPU_BACKEND, which is auto, native or nccl, says whether
// collectives go through NCCL. With auto they do across hosts, if every rank can load it and has a whole GPU of its own.
func NewComm(host *collective.Comm, d *Device, opts ...Option) (*Comm, error) {
	preference, preferenceErr := readBackendPreference()
	s := settings{workspace: defaultWorkspace, backend: preference, useIPC: os.Getenv("GORUN_CUDA_IPC") != "0"}
	for _, opt := range opts {
		opt(&s)
	}
	c := &communicator{host: (*core.Comm)(host), device: d}
	err := firstError(host, cmp.Or(preferenceErr, c.allocate(s.workspace)))
	if err == nil {
		err = sameWorkspace(host, s.workspace)
	}
	if err == nil {
		c.queue, err = c.host.NewQueue(func(queue *core.Queue) error { return c.connect(queue, s.useIPC) })
	}
	if err == nil {
		err = c.chooseBackend(host, s)
	}
	if err != nil {
		if c.queue != nil {
			_ = c.queue.Close() // its error could only repeat err
		}
		return nil, withCallName("NewComm", errors.Join(err, c.release()))
	}
	return &Comm{communicator: c}, nil
}

func (c *communicator) allocate(workspace int) (err error) {
	if err := c.device.usable(); err != nil {
		return err
	}
	c.device.cuda.Reclaim()
	c.link, err = device.New(c.device.cuda, workspace)
	if err == nil {
		c.reducer, err = newReducer(c.device.cuda, c.link.Stream())
	}
	if errors.Is(err, ErrOutOfMemory) {
		return fmt.Errorf("%w (gpu.WithWorkspace can ask for less)", err)
	}
	return err
}

// stagingReported says that some rank has told the user about staging, so that later Comms need not.
var stagingReported atomic.Bool

func (c *communicator) connect(queue *core.Queue, useIPC bool) error {
	c.reducer.rank = queue.Runner.Group.LocalRank
	kernel := device.Kernel{MaxSources: maxSources, Queue: func(work *algorithm.Call, dst, dst2 cuda.Pointer, bytes int, sources []cuda.Pointer) {
		c.reducer.combine(operation{work.Op, work.Type}, dst, dst2, bytes, sources...)
	}}
	connectivity, err := c.link.Connect(queue, kernel, useIPC)
	if err != nil {
		return err
	}
	queue.Perform = c.perform
	switch {
	case connectivity.All:
		c.path = IPC
	case connectivity.Any:
		c.path = Mixed
	default:
		c.path = HostStaging
	}
	if connectivity.FirstRefused < 0 {
		return nil
	}
	alreadyReported := stagingReported.Swap(true)
	if !alreadyReported && connectivity.FirstRefused == c.host.Rank() {
		fmt.Fprintf(os.Stderr, "gorun: some GPU data is staged through host memory, which is slower than CUDA IPC: %v\n", c.link.IPCError())
	}
	return nil
}

// On returns the same ranks, with calls that are queued behind the stream's work. They return at once, unless the stream is
// wrapped. Such a call returns only an error in its arguments; any other comes from the stream's Wait. Its buffers are the
// stream's until then. A queued call matches a blocking one on another rank.
func (c *Comm) On(s *Stream) *Comm {
	if c == nil {
		return nil
	}
	return &Comm{communicator: c.communicator, queued: true, stream: s}
}

// Rank returns this rank's number, which is its number in the host communicator.
func (c *Comm) Rank() int { return c.hostComm().Rank() }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.hostComm().Size() }

// Path returns how data travels. Every rank gives the same answer.
func (c *Comm) Path() Path {
	if c.hostComm() == nil {
		return ""
	}
	return c.path
}

func (c *Comm) hostComm() *core.Comm {
	if c == nil || c.communicator == nil {
		return nil
	}
	return c.host
}

// check returns the error, if any, of a call on c with the given buffers.
func (c *Comm) check(buffers ...region) error {
	switch {
	case c.hostComm() == nil:
		return errors.New("the communicator is nil, or did not come from NewComm")
	case c.closed.Load():
		return core.ErrClosed
	case c.queued:
		return c.stream.check(buffers)
	}
	return allUsable(buffers)
}

// explain adds the call, the rank and its host to an error.
func (c *Comm) explain(kind status.Kind, err error) error {
	return c.hostComm().ExplainAs(status.Call{Kind: kind, Device: true}.Name(), err)
}

// Close releases the Comm's GPU memory, and leaves the host communicator open. Call it before closing that and the
// device. It fails if a queued or non-blocking call has not finished, and a second call does nothing.
//
// Memory that other ranks have open can be freed only once they have closed too. Close waits two seconds for that,
// and then leaves it to a later Alloc or NewComm, or to the device's Close.
func (c *Comm) Close() error {
	if c.hostComm() == nil || c.closed.Load() {
		return nil
	}
	if c.unfinished.any() && c.queue.Engine().Err() == nil {
		return c.explain(status.Close, errors.New("a queued or non-blocking call has not finished; Wait for it first"))
	}
	c.unfinished.wait()
	c.closed.Store(true)
	err := c.queue.Close()
	return c.explain(status.Close, errors.Join(err, c.release()))
}

// release undoes as much of NewComm as was done.
func (c *communicator) release() (err error) {
	if c.nccl != nil {
		c.nccl.comm.Finalize()
		c.nccl.dropScratch()
		c.device.turn.comms.Add(-1)
	}
	if c.reducer != nil {
		err = c.reducer.module.Close()
	}
	if c.link == nil {
		return err
	}
	err = errors.Join(err, c.link.Close())
	if c.nccl != nil {
		// Destroy waits until the host's other ranks have finalized, which they do before they close their links.
		err = errors.Join(err, c.device.cuda.ReleaseWhen(c.link.PeersClosed, c.nccl.comm.Destroy))
	}
	c.device.cuda.Reclaim()
	return err
}
