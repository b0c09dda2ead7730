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
	"github.com/gorun-hpc/gorun/internal/reduce"
)

const backendVariable = "GORUN_GPU_BACKEND"

// A backendPreference is a value of backendVariable.
type backendPreference int

const (
	preferAuto backendPreference = iota
	preferNative
	preferNCCL
)

func readBackendPreference() (backendPreference, error) {
	text := os.Getenv(backendVariable)
	i := slices.Index([]string{"auto", "native", "nccl"}, cmp.Or(strings.ToLower(strings.TrimSpace(text)), "auto"))
	if i < 0 {
		return 0, fmt.Errorf("%s is %q, but must be auto, native or nccl", backendVariable, text)
	}
	return backendPreference(i), nil
}

// A backendVote is what each rank tells the others, so that all of them choose the same back end.
type backendVote struct {
	preference backendPreference
	staging    bool // the rank was told not to use IPC, which NCCL would use
	migSlice   bool
	gpu        gpuID
}

// A gpuID identifies a GPU. Virtual machines made from one image can show the same UUID on different hosts.
type gpuID struct {
	host [64]byte
	uuid [16]byte
}

func newBackendVote(d *Device, w backendPreference, useIPC bool) backendVote {
	b := backendVote{preference: w, staging: !useIPC, gpu: gpuID{uuid: d.cuda.UUID}}
	name, _ := os.Hostname() // without it, the UUID alone decides
	copy(b.gpu.host[:], name)
	b.migSlice = strings.Contains(d.Name(), " MIG ") || strings.Contains(os.Getenv("CUDA_VISIBLE_DEVICES"), "MIG-"+d.UUID())
	return b
}

// tallyVotes reports whether the ranks want NCCL. If they do but cannot use it, obstacle says why.
func tallyVotes(votes []backendVote, oneHost bool) (wanted bool, obstacle error) {
	asked := slices.ContainsFunc(votes, func(b backendVote) bool { return b.preference == preferNCCL })
	for rank, b := range votes {
		switch {
		case b.preference == preferNative:
			return asked, fmt.Errorf("rank %d has %s=native", rank, backendVariable)
		case b.staging:
			return asked, fmt.Errorf("rank %d asks for host staging", rank)
		}
	}
	if asked || oneHost {
		return asked, nil
	}
	owners := map[gpuID]int{}
	for rank, b := range votes {
		if b.migSlice {
			return true, fmt.Errorf("rank %d has a MIG slice, and not a whole GPU", rank)
		}
		if owner, shared := owners[b.gpu]; shared {
			return true, fmt.Errorf("ranks %d and %d share a GPU", owner, rank)
		}
		owners[b.gpu] = rank
	}
	return true, nil
}

// fallbackReported says that some rank has told the user why NCCL is not used, so that later Comms need not.
var fallbackReported atomic.Bool

// chooseBackend sets up NCCL on all ranks or on none. If NCCL is wanted but does not work, the ranks take the native path.
func (c *communicator) chooseBackend(host *collective.Comm, s settings) error {
	if host.Size() == 1 {
		return nil
	}
	votes := make([]backendVote, host.Size())
	if err := collective.Allgather(host, votes, []backendVote{newBackendVote(c.device, s.backend, s.useIPC)}); err != nil {
		return err
	}
	wanted, obstacle := tallyVotes(votes, len(c.queue.Runner.Group.Hosts) == 1)
	if !wanted {
		return nil
	}
	if obstacle == nil {
		obstacle = c.startNCCL(host)
	}
	if obstacle == nil {
		return nil
	}
	if err := c.queue.Engine().Err(); err != nil {
		return err
	}
	alreadyReported := fallbackReported.Swap(true)
	if !alreadyReported && host.Rank() == 0 {
		fmt.Fprintf(os.Stderr, "gorun: GPU collectives take the native path, and not NCCL: %v (%s=native chooses it without this notice)\n",
			obstacle, backendVariable)
	}
	return nil
}

// startNCCL puts the communicator on the NCCL path, on all ranks or on none.
func (c *communicator) startNCCL(host *collective.Comm) error {
	turn := &c.device.turn
	turn.comms.Add(1)
	b := &ncclBackend{device: c.device.cuda, stream: c.link.Stream(), reducer: c.reducer, rank: host.Rank(), size: host.Size()}
	err := turn.take(func(values []int) error { return collective.Allreduce(host, values, values, collective.Min) })
	if err == nil {
		err = b.start(host, c.queue.Engine().Err)
		turn.release()
	}
	if err != nil {
		turn.comms.Add(-1)
		return err
	}
	c.nccl, c.path = b, NCCL
	return nil
}

var errPeerFailed = errors.New("another rank could not start NCCL")

// start makes the NCCL communicator. It fails on all ranks or on none. NCCL would wait for ever for a rank that has failed,
// so the ranks join on a goroutine, and meanwhile tell each other on the host how that is going.
func (b *ncclBackend) start(host *collective.Comm, jobErr func() error) error {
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

	var peerFailed atomic.Bool
	alive := func() error {
		if peerFailed.Load() {
			return errPeerFailed
		}
		return jobErr()
	}
	var joinErr error
	joined := make(chan struct{})
	go func() {
		defer close(joined)
		joinErr = b.join(id[0], alive)
	}()
	if allSucceed(host, joined, &joinErr) {
		return nil
	}
	peerFailed.Store(true)
	<-joined
	if b.comm != nil {
		b.comm.Abort()
	}
	_ = b.stream.Wait() // for the aborted kernel; a failure stays with the stream
	b.dropScratch()
	if errors.Is(joinErr, errPeerFailed) {
		joinErr = nil
	}
	return cmp.Or(firstError(host, joinErr), errPeerFailed)
}

// allSucceed reports true once every rank has joined, and false as soon as any has failed. It reads result only after done
// is closed.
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
func (b *ncclBackend) join(id nccl.ID, alive func() error) (err error) {
	b.comm, err = nccl.Join(b.device, b.stream, id, b.rank, b.size, alive)
	if err != nil {
		return err
	}
	word, err := b.scratch(4)
	if err != nil {
		return err
	}
	b.device.BeginExternalWait()
	defer b.device.EndExternalWait()
	if err := b.comm.AllReduce(nccl.Reduction{Op: reduce.Sum, Element: reduce.Int32}, word, word, 4); err != nil {
		return err
	}
	return b.comm.Wait()
}
