package gpu

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/transport/cudaipc"
)

const defaultWorkspace = 128 << 20

// A Comm joins the GPUs of a communicator's ranks. It and that communicator together serve one goroutine at a time.
type Comm struct {
	host  *core.Comm
	peers *peers

	device   *cuda.Device
	stream   *cuda.Stream
	reducer  *reducer
	endpoint *cudaipc.Endpoint
	scratch  cuda.Pointer // two chunks, for partial results on their way along a ring or tree

	ring     *schedule.Ring // in the topology router's order
	windowed bool           // every rank reads every other's window
	sources  []cuda.Pointer // one for each rank of a windowed Comm
	path     Path
	closed   bool
}

// A Path says how a Comm's data travels.
type Path string

// The paths. A Comm of one rank, whose data never leaves its GPU, counts as IPC.
const (
	IPC         Path = "CUDA IPC"
	HostStaging Path = "host staging"
	Mixed       Path = "CUDA IPC and host staging" // each between some pairs of ranks, as on several hosts
)

// An Option changes how NewComm sets up a Comm.
type Option func(*settings)

type settings struct {
	workspace int
	useIPC    bool
}

// WithWorkspace sets the GPU memory through which messages pass, in place of 128 MiB. Larger messages go in chunks.
// Every rank must give the same size.
func WithWorkspace(bytes int) Option { return func(s *settings) { s.workspace = bytes } }

// WithHostStaging keeps this rank from using CUDA IPC, as GORUN_CUDA_IPC=0 in its environment does.
func WithHostStaging() Option { return func(s *settings) { s.useIPC = false } }

// NewComm joins the GPUs of host's ranks, which all call it together. If a rank cannot set up its GPU, for want of
// memory say, each gets an error and host stays usable.
func NewComm(host *collective.Comm, d *Device, opts ...Option) (*Comm, error) {
	s := settings{workspace: defaultWorkspace, useIPC: os.Getenv("GORUN_CUDA_IPC") != "0"}
	for _, opt := range opts {
		opt(&s)
	}
	c := &Comm{host: (*core.Comm)(host)}
	err := firstError(host, c.allocate(d, s.workspace))
	if err == nil {
		err = sameWorkspace(host, s.workspace)
	}
	if err != nil {
		return nil, named("NewComm", errors.Join(err, c.release()))
	}
	if err := c.connect(host, s.useIPC); err != nil {
		err = c.fail("NewComm", err)
		_ = c.release() // the job is ending, for the reason above
		return nil, err
	}
	return c, nil
}

func (c *Comm) allocate(d *Device, workspace int) (err error) {
	if err := d.usable(); err != nil {
		return err
	}
	c.device = d.cuda
	if c.stream, err = c.device.NewStream(); err != nil {
		return err
	}
	if c.reducer, err = newReducer(c.device, c.stream); err != nil {
		return err
	}
	if c.endpoint, err = cudaipc.New(c.device, c.stream, workspace); err == nil {
		c.scratch, err = c.device.Alloc(2 * c.endpoint.ChunkSize())
	}
	if errors.Is(err, ErrOutOfMemory) {
		return fmt.Errorf("%w (gpu.WithWorkspace can ask for less)", err)
	}
	return err
}

func sameWorkspace(host *collective.Comm, bytes int) error {
	bounds := []int{bytes, -bytes}
	if err := collective.Allreduce(host, bounds, bounds, collective.Min); err != nil {
		return err
	}
	if least, most := bounds[0], -bounds[1]; least != most {
		return fmt.Errorf("ranks ask for workspaces of %d and of %d bytes: give them all the same WithWorkspace", least, most)
	}
	return nil
}

// stagingNoticed says that some rank has told the user about staging, so that later Comms need not.
var stagingNoticed atomic.Bool

func (c *Comm) connect(host *collective.Comm, useIPC bool) (err error) {
	if c.peers, err = newPeers(host); err != nil {
		return err
	}
	if err := c.endpoint.Connect(c.peers, useIPC); err != nil {
		return err
	}
	if c.ring, err = c.host.Ring(); err != nil {
		return err
	}

	direct := -1 // not counting this rank
	for _, rank := range c.peers.Local() {
		if c.endpoint.Direct(rank) {
			direct++
		}
	}
	// Over the whole job: the fewest and the most direct peers, and the first rank that was refused one.
	least := []int{direct, -direct, c.Size()}
	if c.endpoint.Refusal() != nil {
		least[2] = c.Rank()
	}
	if err := collective.Allreduce(host, least, least, collective.Min); err != nil {
		return err
	}
	switch fewest, most := least[0], -least[1]; {
	case fewest == c.Size()-1:
		c.path, c.sources = IPC, make([]cuda.Pointer, c.Size())
		c.windowed = c.endpoint.WindowSize() >= c.Size()*vectorBytes
	case most == 0:
		c.path = HostStaging
	default:
		c.path = Mixed
	}
	if refused := least[2]; refused < c.Size() && !stagingNoticed.Swap(true) && refused == c.Rank() {
		fmt.Fprintf(os.Stderr, "gorun: some GPU data is staged through host memory, which is slower than CUDA IPC: %v\n", c.endpoint.Refusal())
	}
	return nil
}

// Rank returns this rank's number, which is its number in the host communicator.
func (c *Comm) Rank() int { return c.peers.Rank() }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.peers.traffic.Size() }

// Path returns how data travels. Every rank gives the same answer.
func (c *Comm) Path() Path { return c.path }

// Close releases the Comm's GPU memory. All ranks call it together, before closing their device and the host
// communicator, which it leaves open.
func (c *Comm) Close() error {
	if c.closed {
		return named("Close", core.ErrClosed)
	}
	c.closed = true
	return named("Close", c.release())
}

// release undoes as much of NewComm as was done.
func (c *Comm) release() error {
	var errs []error
	if c.endpoint != nil {
		errs = append(errs, c.endpoint.Close())
	}
	if c.scratch != 0 {
		errs = append(errs, c.device.Free(c.scratch))
	}
	if c.reducer != nil {
		errs = append(errs, c.reducer.module.Close())
	}
	if c.stream != nil {
		errs = append(errs, c.stream.Close())
	}
	if c.peers != nil {
		errs = append(errs, c.peers.close())
	}
	return errors.Join(errs...)
}
