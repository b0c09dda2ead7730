package nccl

import (
	"errors"
	"os"
	"runtime"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/cuda"
)

// An ID names a communicator that is about to be made. It is a struct because it is passed by value.
type ID struct{ Bytes [128]byte }

// NewID makes this process listen for the ranks of a new communicator.
func NewID() (ID, error) {
	var id ID
	err := ncclGetUniqueID.run(uintptr(unsafe.Pointer(&id)))
	return id, err
}

var errEnded = errors.New("the NCCL communicator has ended")

// A Comm is a communicator in NCCL's non-blocking mode, so that a call which waits for a dead rank can be aborted.
// It serves one goroutine at a time.
type Comm struct {
	// device is the Comm's own reference to the context, because NCCL may still be ending after the caller's is closed.
	device *cuda.Device
	stream *cuda.Stream
	rank   int
	alive  func() error
	handle uintptr // zero once the Comm has ended
}

// Join makes a communicator together with the other ranks. NCCL would wait for ever for a rank that has failed. So
// whenever the Comm waits for other ranks, here or later, it polls alive, and gives up if that returns an error.
func Join(device *cuda.Device, stream *cuda.Stream, id ID, rank, size int, alive func() error) (*Comm, error) {
	own, err := device.Reopen()
	if err != nil {
		return nil, err
	}
	c := &Comm{device: own, stream: stream, rank: rank, alive: alive}
	runtime.LockOSThread() // see do
	defer runtime.UnlockOSThread()
	err = own.WithContext(func() error {
		return initRank(&c.handle, int32(size), id, int32(rank), nonBlocking()).failure(ncclCommInitRankConfig.Name)
	})
	if c.handle == 0 {
		return nil, errors.Join(err, c.device.Close())
	}
	if err == nil {
		err = c.poll(c.ready)
	}
	if err != nil {
		c.Abort()
		return nil, err
	}
	return c, nil
}

// inContext runs calls of NCCL on one thread, with the device's context current.
func (c *Comm) inContext(calls func() error) error {
	if c.handle == 0 {
		return errEnded
	}
	return c.device.WithContext(calls)
}

// ready reports whether NCCL has finished the host's part of the last call. It also returns the error of queued work
// that has failed. Such work blocks its stream until Abort.
func (c *Comm) ready() (bool, error) {
	var state result
	err := c.inContext(func() error {
		if err := ncclCommGetAsyncError.run(c.handle, uintptr(unsafe.Pointer(&state))); err != nil {
			return err
		}
		return state.failure("NCCL")
	})
	return err == nil && state == success, err
}

// Wait returns once the work on the stream is done, or NCCL or the job has failed. The stream's own Wait might never
// return, because NCCL's kernels wait for other ranks.
func (c *Comm) Wait() error { return c.poll(c.stream.Done) }

// poll calls done until it reports true, or until it, the communicator or the job fails.
func (c *Comm) poll(done func() (bool, error)) error {
	// After spinTime, sleeping for a small share of the time waited so far adds little to the call.
	const spinTime, longestSleep = 2 * time.Millisecond, time.Millisecond
	for start := time.Now(); ; {
		finished, err := done()
		if err != nil {
			return err
		}
		// A kernel that was aborted, or that gave up, ends as if it had succeeded.
		if _, err := c.ready(); finished || err != nil {
			return err
		}
		if err := c.alive(); err != nil {
			return err
		}
		if waited := time.Since(start); waited < spinTime {
			runtime.Gosched()
		} else {
			time.Sleep(min(waited/16, longestSleep))
		}
	}
}

// do makes calls, and waits until their work is on its stream. A first call may connect to other ranks meanwhile.
//
// NCCL 2.26 keeps a call that is in progress in variables of the calling thread. Until the call is over, no other
// goroutine may get that thread and use another communicator on it.
func (c *Comm) do(calls func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := c.inContext(calls); err != nil {
		return err
	}
	return c.poll(c.ready)
}

// closeTimeout bounds each step in ending a communicator.
const closeTimeout = 2 * time.Second

// Finalize disconnects a communicator whose work is done, without waiting for other ranks. If that fails, or the job
// has failed, it aborts the communicator. Destroy must follow.
func (c *Comm) Finalize() {
	runtime.LockOSThread() // see do
	defer runtime.UnlockOSThread()
	deadline := time.Now().Add(closeTimeout)
	err := c.alive()
	if err == nil {
		err = c.inContext(func() error { return ncclCommFinalize.run(c.handle) })
	}
	if err == nil {
		err = c.poll(func() (bool, error) {
			if time.Now().After(deadline) {
				return false, os.ErrDeadlineExceeded
			}
			return c.ready()
		})
	}
	if err != nil {
		c.Abort()
	}
}

// Destroy frees a finalized communicator, which waits for the whole device. After Abort it does nothing.
func (c *Comm) Destroy() error { return c.end(ncclCommDestroy) }

// Abort ends the communicator and its kernels, unless it has ended already. It returns no error, because the caller
// has a more useful one: the reason for aborting.
func (c *Comm) Abort() { _ = c.end(ncclCommAbort) }

// end destroys or aborts. Both wait, with no time limit, until the other ranks of the host have finalized or aborted,
// so after closeTimeout the call is left to finish on its own goroutine.
func (c *Comm) end(how function) error {
	handle := c.handle
	if handle == 0 {
		return nil
	}
	c.handle = 0
	ended := make(chan error, 1)
	go func() {
		// NCCL selects the thread's device again when it is done. With no context current, it would make one on device 0.
		err := c.device.WithContext(func() error { return how.run(handle) })
		ended <- errors.Join(err, c.device.Close())
	}()
	select {
	case err := <-ended:
		return err
	case <-time.After(closeTimeout):
		return nil
	}
}
