package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/nccl"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

const backendVariable = "GORUN_GPU_BACKEND"

// A wish is a value of backendVariable.
type wish int

const (
	wishAuto wish = iota
	wishNative
	wishNCCL
)

func readWish() (wish, error) {
	text := os.Getenv(backendVariable)
	i := slices.Index([]string{"auto", "native", "nccl"}, cmp.Or(strings.ToLower(strings.TrimSpace(text)), "auto"))
	if i < 0 {
		return 0, fmt.Errorf("%s is %q, but must be auto, native or nccl", backendVariable, text)
	}
	return wish(i), nil
}

// A ballot is what each rank tells the others, so that all of them choose alike.
type ballot struct {
	wish    wish
	staging bool // it was told to keep off IPC, which NCCL would use
	slice   bool // its device is part of a GPU
	card    card
}

// A card identifies a GPU. Virtual machines made from one image can show the same UUID on different hosts.
type card struct {
	host [64]byte
	uuid [16]byte
}

func newBallot(d *Device, w wish, useIPC bool) ballot {
	b := ballot{wish: w, staging: !useIPC, card: card{uuid: d.cuda.UUID}}
	name, _ := os.Hostname() // without it, the UUID alone decides
	copy(b.card.host[:], name)
	b.slice = strings.Contains(d.Name(), " MIG ") || strings.Contains(os.Getenv("CUDA_VISIBLE_DEVICES"), "MIG-"+d.UUID())
	return b
}

// weigh says whether the ranks want NCCL, and if so, whether something already speaks against it.
func weigh(ballots []ballot, oneHost bool) (wanted bool, obstacle error) {
	asked := slices.ContainsFunc(ballots, func(b ballot) bool { return b.wish == wishNCCL })
	for rank, b := range ballots {
		switch {
		case b.wish == wishNative:
			return asked, fmt.Errorf("rank %d has %s=native", rank, backendVariable)
		case b.staging:
			return asked, fmt.Errorf("rank %d asks for host staging", rank)
		}
	}
	if asked || oneHost {
		return asked, nil
	}
	owners := map[card]int{}
	for rank, b := range ballots {
		if b.slice {
			return true, fmt.Errorf("rank %d has a MIG slice, and not a whole GPU", rank)
		}
		if owner, shared := owners[b.card]; shared {
			return true, fmt.Errorf("ranks %d and %d share a GPU", owner, rank)
		}
		owners[b.card] = rank
	}
	return true, nil
}

// fallbackNoticed says that some rank has told the user why NCCL is not used, so that later Comms need not.
var fallbackNoticed atomic.Bool

// chooseBackend sets up NCCL, on all ranks or on none. Where it is wanted but does not work, that is no error.
func (c *communicator) chooseBackend(host *collective.Comm, s settings) error {
	if host.Size() == 1 {
		return nil
	}
	ballots := make([]ballot, host.Size())
	if err := collective.Allgather(host, ballots, []ballot{newBallot(c.device, s.wish, s.useIPC)}); err != nil {
		return err
	}
	wanted, obstacle := weigh(ballots, len(c.lane.Runner.Group.Hosts) == 1)
	if !wanted {
		return nil
	}
	if obstacle == nil {
		b := &ncclBackend{device: c.device.cuda, reducer: c.reducer, rank: host.Rank(), size: host.Size()}
		if obstacle = b.start(host, c.link.Stream(), c.lane.Engine().Err); obstacle == nil {
			c.nccl, c.path = b, NCCL
			return nil
		}
	}
	if err := c.lane.Engine().Err(); err != nil {
		return err
	}
	if !fallbackNoticed.Swap(true) && host.Rank() == 0 {
		fmt.Fprintf(os.Stderr, "gorun: GPU collectives take the native path, and not NCCL: %v (%s=native chooses it without this notice)\n",
			obstacle, backendVariable)
	}
	return nil
}

var errCalledOff = errors.New("another rank could not start NCCL")

// start fails on all ranks or on none. NCCL would have them wait for ever for one that has failed.
func (b *ncclBackend) start(host *collective.Comm, stream *cuda.Stream, jobErr func() error) error {
	_, err := nccl.Load()
	id := make([]nccl.ID, 1)
	if err = firstError(host, err); err != nil {
		return err
	}
	if b.rank == 0 {
		id[0], err = nccl.NewID()
	}
	if err = cmp.Or(firstError(host, err), collective.Bcast(host, id, 0)); err != nil {
		return err
	}

	var calledOff atomic.Bool
	alive := func() error {
		if calledOff.Load() {
			return errCalledOff
		}
		return jobErr()
	}
	var joinErr error
	joined := make(chan struct{})
	go func() {
		defer close(joined)
		joinErr = b.join(id[0], stream, alive)
	}()
	if allSucceed(host, joined, &joinErr) {
		return nil
	}
	calledOff.Store(true)
	<-joined
	if b.comm != nil {
		b.comm.Abort()
	}
	_ = stream.Wait() // for the aborted kernel; a failure stays with the stream
	b.dropSpare()
	if errors.Is(joinErr, errCalledOff) {
		joinErr = nil
	}
	return cmp.Or(firstError(host, joinErr), errCalledOff)
}

// allSucceed returns once every rank is done, or any has failed. result may be read once done is closed.
func allSucceed(host *collective.Comm, done <-chan struct{}, result *error) bool {
	const failed, busy, succeeded = 0, 1, 2
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		state := []int{busy}
		select {
		case <-time.After(pause):
		case <-done:
			state[0] = succeeded
			if *result != nil {
				state[0] = failed
			}
		}
		if err := collective.Allreduce(host, state, state, collective.Min); err != nil || state[0] != busy {
			return err == nil && state[0] == succeeded
		}
	}
}

// join makes the communicator and tries it out, since NCCL connects to other ranks only when it first needs them.
func (b *ncclBackend) join(id nccl.ID, stream *cuda.Stream, alive func() error) (err error) {
	if b.comm, err = nccl.Join(b.device, id, b.rank, b.size, alive); err != nil {
		return err
	}
	word, err := b.spare(4)
	if err != nil {
		return err
	}
	b.device.BeginExternalWait()
	defer b.device.EndExternalWait()
	if err := b.comm.AllReduce(stream, nccl.Reduction{Op: reduce.Sum, Element: reduce.Int32}, word, word, 4); err != nil {
		return err
	}
	return b.comm.Wait(stream)
}
