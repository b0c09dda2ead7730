package gpu

import (
	"cmp"
	"runtime"
	"time"

	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/device"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A backend is another library that runs collectives in place of the native algorithms.
type backend interface {
	// queue is called for one collective at a time, once its buffers are ready and all ranks have agreed on its signature
	// and counts. If it does not take the call, which it must decide alike on every rank, the native path does.
	queue(k *deviceCall, s *cuda.Stream) (taken bool, err error)
	// err returns a failure of queued work, without waiting.
	err() error
	// abort ends queued work that may be waiting for a peer.
	abort()
	close() error
}

// A deviceCall is a checked collective. Bcast has only dst, and buffers may share memory as on the host.
type deviceCall struct {
	kind       status.Kind
	op         reduce.Op
	element    reduce.Type
	root       int
	dst, src   extent
	dsts, srcs []extent // by rank, where counts divide a buffer
}

type extent struct {
	start cuda.Pointer
	bytes int
}

func extentOf(view []byte) extent { return extent{device.Address(view), len(view)} }

func extentsOf(views [][]byte) (extents []extent) {
	for _, view := range views {
		extents = append(extents, extentOf(view))
	}
	return extents
}

// perform carries out a collective whose turn has come, until the device's work is complete. The runner keeps any error.
func (c *communicator) perform(op *core.Collective, work *algorithm.Call) {
	runner := c.lane.Runner
	if c.backend != nil && op.Kind != status.Barrier {
		taken, err := c.delegate(op, work)
		if err != nil {
			_ = runner.Group.FailCall(runner.Group.Call(), err)
			c.abortBackend()
		}
		if taken || err != nil {
			work.Algorithm = string(c.path) // for the profile
			return
		}
	}
	runner.Run(work, op.Root, op.Dst, op.Src)
	c.link.Finish()
}

func (c *communicator) delegate(op *core.Collective, work *algorithm.Call) (taken bool, err error) {
	runner, stream := c.lane.Runner, c.link.Stream()
	runner.CheckAgreement(work, op.Root, op.Dst, op.Src)
	if runner.Group.Failed() {
		return false, runner.Group.Err()
	}
	c.device.cuda.BeginExternalWait()
	defer c.device.cuda.EndExternalWait()
	taken, err = c.backend.queue(&deviceCall{
		kind: op.Kind, op: op.Op, element: work.Type, root: op.Root,
		dst: extentOf(op.Dst), src: extentOf(op.Src), dsts: extentsOf(work.Dsts), srcs: extentsOf(work.Srcs),
	}, stream)
	if !taken || err != nil {
		return false, err
	}
	// The backend's kernels wait for peers, so a synchronization might never return.
	for start := time.Now(); ; {
		done, err := stream.Done()
		if err = cmp.Or(err, c.backend.err()); done || err != nil {
			return true, err
		}
		if err := c.lane.Engine().Err(); err != nil {
			return true, err
		}
		if waited := time.Since(start); waited < pollPatience {
			runtime.Gosched()
		} else {
			time.Sleep(min(waited/16, time.Millisecond))
		}
	}
}

const (
	// pollPatience is how long a stream is polled with no sleep, after which one would add little to the call's time.
	pollPatience = 2 * time.Millisecond
	// abortPatience is how long a failed call waits for the backend to abort. The driver may hold that up until the call
	// has returned, and so let its stream go on.
	abortPatience = time.Second
)

func (c *communicator) abortBackend() {
	if c.aborted != nil {
		return
	}
	c.aborted = make(chan struct{})
	go func() {
		defer close(c.aborted)
		c.backend.abort()
	}()
	select {
	case <-c.aborted:
	case <-time.After(abortPatience):
	}
}

func (c *communicator) closeBackend() error {
	if c.lane != nil && c.lane.Engine().Err() != nil {
		c.abortBackend()
		<-c.aborted
	}
	return c.backend.close()
}
