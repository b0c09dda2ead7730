package nccl

import (
	"errors"
	"os"
	"runtime"
	"sync"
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

// A Comm is a communicator whose calls never block inside NCCL, so that it can be aborted at any moment.
// One goroutine at a time queues work on it; any may call Ready and Abort.
type Comm struct {
	device *cuda.Device
	alive  func() error

	mu     sync.Mutex // held during each call of NCCL
	handle uintptr    // zero once ended
}

// Join makes a communicator, which never comes about if another rank fails. Whenever the Comm waits for other ranks,
// here or later, it polls alive, and gives up with its error.
func Join(device *cuda.Device, id ID, rank, size int, alive func() error) (*Comm, error) {
	runtime.LockOSThread() // as in do
	defer runtime.UnlockOSThread()
	c := &Comm{device: device, alive: alive}
	err := device.Within(func() error {
		return initRank(&c.handle, int32(size), id, int32(rank), nonBlocking()).failure(ncclCommInitRankConfig.Name)
	})
	if err == nil {
		err = c.Until(c.Ready)
	}
	if err != nil {
		return nil, errors.Join(err, c.Abort())
	}
	return c, nil
}

// locked runs calls of NCCL on one thread, to which a group of calls belongs, with the device's context current.
func (c *Comm) locked(calls func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.handle == 0 {
		return errEnded
	}
	return c.device.Within(calls)
}

// Ready reports whether NCCL has finished with the last call on the host. Its error also tells of queued work that
// has failed, which holds its stream until Abort.
func (c *Comm) Ready() (bool, error) {
	var state result
	err := c.locked(func() error {
		if err := ncclCommGetAsyncError.run(c.handle, uintptr(unsafe.Pointer(&state))); err != nil {
			return err
		}
		return state.failure("NCCL")
	})
	return err == nil && state == success, err
}

// Until polls done for as long as the communicator and the job are sound.
func (c *Comm) Until(done func() (bool, error)) error {
	// Most waits are over in microseconds. One that is not can afford a nap of a hundredth of its length.
	const spin, longestNap = 200 * time.Microsecond, time.Millisecond
	for start := time.Now(); ; {
		finished, err := done()
		if err != nil {
			return err
		}
		// A kernel that was aborted, or that gave up, ends as if it had succeeded.
		if _, err := c.Ready(); finished || err != nil {
			return err
		}
		if err := c.alive(); err != nil {
			return err
		}
		if waited := time.Since(start); waited < spin {
			runtime.Gosched()
		} else {
			time.Sleep(min(waited/100, longestNap))
		}
	}
}

// do makes calls, and waits until their work is on its stream. A first call may connect to other ranks meanwhile.
//
// NCCL keeps a call that is in progress in variables of the calling thread. Until it is over, no other goroutine may
// get that thread, and make a call on another communicator there.
func (c *Comm) do(calls func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := c.locked(calls); err != nil {
		return err
	}
	return c.Until(c.Ready)
}

// closePatience is far longer than finished work needs to leave a rank.
const closePatience = 2 * time.Second

// Close ends a communicator whose work is done. NCCL may wait for the other ranks to close theirs, which they need
// never do, so failing that it is aborted.
func (c *Comm) Close() error {
	runtime.LockOSThread() // as in do
	defer runtime.UnlockOSThread()
	deadline := time.Now().Add(closePatience)
	err := c.locked(func() error { return ncclCommFinalize.run(c.handle) })
	if err == nil {
		err = c.Until(func() (bool, error) {
			if time.Now().After(deadline) {
				return false, os.ErrDeadlineExceeded
			}
			return c.Ready()
		})
	}
	if err != nil {
		return c.Abort()
	}
	return c.device.ReleaseWhen(func() bool { return true }, func() error { return c.end(ncclCommDestroy) })
}

// Abort ends the communicator and its kernels at once, unless it has ended already.
func (c *Comm) Abort() error { return c.end(ncclCommAbort) }

// end needs no context, as NCCL selects the communicator's device. So it works after the Device is closed.
func (c *Comm) end(how function) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	handle := c.handle
	if c.handle = 0; handle == 0 {
		return nil
	}
	return how.run(handle)
}
