package gpu

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/device"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// A Stream carries out copies, kernels and a Comm's calls in the order in which they are queued, while the program goes on.
// It is not ordered with other streams, nor with the calls that block. It serves one goroutine at a time.
type Stream struct {
	device *Device
	cuda   *cuda.Stream
	closed bool

	// A call needs the host, so a goroutine makes it. On a stream of our own, what is queued behind it is handed to the driver
	// by goroutines too. Another library hands its work over itself, so its stream is held at a gate until the call is over.
	wrapped bool
	gate    *cuda.Counter // nil if the driver has none
	gates   uint32
	last    chan struct{} // closed when the latest goroutine is done
	pending atomic.Int32  // goroutines that have work left
	failure error         // the first since Wait; each goroutine has it in its turn
	copier  *device.Copier
}

// NewStream returns a stream of the device's own.
func (d *Device) NewStream() (*Stream, error) {
	if err := d.usable(); err != nil {
		return nil, named("NewStream", err)
	}
	stream, err := d.cuda.NewStream()
	if err != nil {
		return nil, named("NewStream", err)
	}
	return &Stream{device: d, cuda: stream}, nil
}

// WrapStream returns another library's CUstream or cudaStream_t, which that library still owns. Zero is the default stream.
// Work is in order whichever of the two libraries queues it.
//
// A Comm's calls, and copies to and from the host, hold the stream until they are done. While it is held, the other library
// must not wait for the whole device, as cudaFree and the lazy loading of a kernel do: the driver may then keep out the
// call's own work.
//
// Where holding is not safe, those calls block instead: while a Comm on the device uses NCCL, while the process has several
// Devices open, and with a driver older than CUDA 11.7.
func (d *Device) WrapStream(handle uintptr) (*Stream, error) {
	if err := d.usable(); err != nil {
		return nil, named("WrapStream", err)
	}
	stream, err := d.cuda.WrapStream(handle)
	if err != nil {
		return nil, named("WrapStream", err)
	}
	gate, err := d.cuda.NewCounter()
	if err != nil && !errors.Is(err, cuda.ErrNotSupported) {
		return nil, named("WrapStream", err)
	}
	return &Stream{device: d, cuda: stream, wrapped: true, gate: gate}, nil
}

// Wait returns once all the queued work is done, with the first error that it has met since the last Wait.
// An error of CUDA's stays with the stream, and ends the job if a Comm's call is queued behind it.
func (s *Stream) Wait() error {
	if err := s.check(nil); err != nil {
		return named("Wait", err)
	}
	await(s.last)
	err := cmp.Or(s.failure, named("Wait", s.cuda.Wait()))
	s.failure = nil
	return err
}

// After makes the stream's later work wait for all that has been queued on another so far. It counts as a use of both.
func (s *Stream) After(other *Stream) error {
	if err := cmp.Or(s.check(nil), other.check(nil)); err != nil || s == other {
		return named("After", err)
	}
	event, err := s.device.cuda.NewEvent()
	if err != nil {
		return named("After", err)
	}
	var recordErr error
	recorded := make(chan struct{})
	other.hand(nil, func(stream *cuda.Stream) {
		stream.Record(event)
		recordErr = stream.Err()
		close(recorded)
	})
	if isOver(recorded) && recordErr == nil {
		s.hand(nil, func(stream *cuda.Stream) {
			stream.After(event)
			_ = event.Close() // a failure of the context's, which Wait reports
		})
		return nil
	}
	s.call(func(unready error) error {
		<-recorded
		return named("After", cmp.Or(unready, recordErr, event.Wait(), event.Close()))
	})
	return nil
}

// Close releases the stream, or leaves a wrapped one to its owner. It fails if a Comm's call on it has not finished,
// and otherwise is a last Wait. A second call does nothing.
func (s *Stream) Close() error {
	switch {
	case s == nil || s.device == nil || s.closed:
		return nil
	case s.pending.Load() > 0:
		return errors.New("gpu.Close: the stream has a call that has not finished; Wait for it first")
	}
	err := s.Wait()
	s.closed = true
	var closeErr error
	if s.gate != nil {
		closeErr = s.gate.Close()
	} else if !s.wrapped {
		closeErr = s.cuda.Close()
	}
	if s.copier != nil {
		closeErr = errors.Join(closeErr, s.copier.Close())
	}
	return cmp.Or(err, named("Close", closeErr))
}

// CopyOn queues a [Copy].
func CopyOn[T any](s *Stream, dst, src Buffer[T]) error {
	if err := checkCopy(dst, src); err != nil {
		return named("CopyOn", err)
	}
	return named("CopyOn", s.queue([]region{dst.region, src.region}, func(stream *cuda.Stream) { stream.Copy(dst.start, src.start, dst.bytes) }))
}

// CopyFromOn queues a [Buffer.CopyFrom]. src must not change until the stream's Wait.
func (b Buffer[T]) CopyFromOn(s *Stream, src []T) error {
	return s.copyHost("CopyFromOn", b.region, b.holds(len(src)), func(c *device.Copier) { c.Upload(b.start, reduce.Bytes(src)) })
}

// CopyToOn queues a [Buffer.CopyTo]. dst must not be used until the stream's Wait.
func (b Buffer[T]) CopyToOn(s *Stream, dst []T) error {
	return s.copyHost("CopyToOn", b.region, b.holds(len(dst)), func(c *device.Copier) { c.Download(reduce.Bytes(dst), b.start) })
}

// hostCopyBytes is the pinned memory through which a stream copies to and from Go's.
const hostCopyBytes = 2 << 20

func (s *Stream) copyHost(name string, buffer region, argumentErr error, transfer func(*device.Copier)) error {
	err := cmp.Or(argumentErr, s.check(nil))
	if err == nil && s.copier == nil {
		s.copier, err = device.NewCopier(s.device.cuda, hostCopyBytes)
	}
	if err != nil {
		return named(name, err)
	}
	buffers := []region{buffer}
	countUses(buffers, 1)
	s.call(func(unready error) error {
		defer countUses(buffers, -1)
		if unready == nil {
			transfer(s.copier)
		}
		return named(name, cmp.Or(unready, s.copier.Wait()))
	})
	return nil
}

func (s *Stream) check(buffers []region) error {
	switch {
	case s == nil || s.device == nil:
		return errors.New("the stream is nil, or did not come from NewStream or WrapStream")
	case s.closed:
		return errors.New("the stream is closed")
	}
	return cmp.Or(s.device.usable(), allUsable(buffers))
}

// queue has work hand the driver something that uses the given buffers. It may be called later, on another goroutine.
func (s *Stream) queue(uses []region, work func(*cuda.Stream)) error {
	err := s.check(uses)
	if err == nil {
		s.hand(uses, work)
	}
	return err
}

func (s *Stream) hand(uses []region, work func(*cuda.Stream)) {
	if s.wrapped || isOver(s.last) {
		work(s.cuda)
		return
	}
	countUses(uses, 1)
	s.later(func() error {
		defer countUses(uses, -1)
		work(s.cuda)
		return nil
	}, nil)
}

// call queues work for the host, which runs when the earlier work is complete and holds up the later.
// If the earlier work has failed on the device, unready says how.
func (s *Stream) call(work func(unready error) error) {
	switch {
	case !s.wrapped:
		s.later(func() error { return work(s.cuda.Wait()) }, nil)
	case s.beginHold():
		s.callAtGate(work)
	default:
		await(s.last)
		s.failure = cmp.Or(s.failure, work(s.cuda.Wait()))
	}
}

// beginHold reports whether a wrapped stream may be held now, and if so, tells the device's guard that it will be.
// Each Device has its own guard, so another Device in the process could free or load while the stream is held.
func (s *Stream) beginHold() bool {
	return s.gate != nil && openDevices.Load() == 1 && s.device.cuda.BeginHold()
}

func (s *Stream) callAtGate(work func(unready error) error) {
	reached, err := s.device.cuda.NewEvent()
	if err != nil {
		s.later(func() error { return work(err) }, s.device.cuda.EndExternalWait)
		return
	}
	s.gates++
	gate := s.gates
	s.cuda.Record(reached)
	s.cuda.Await(s.gate, gate)
	err = s.cuda.Err()
	// The gate opens however the call ends, and with no help from the driver, so no failure leaves the card waiting.
	s.later(func() error { return work(cmp.Or(err, reached.Wait(), reached.Close())) }, func() {
		s.gate.Store(gate)
		s.device.cuda.EndExternalWait()
	})
}

// later runs work and then open, unless that is nil, on a goroutine that follows the stream's others.
func (s *Stream) later(work func() error, open func()) {
	core.EnsureBackgroundThread()
	previous, done := s.last, make(chan struct{})
	s.last = done
	s.pending.Add(1)
	s.device.queued.add()
	go func() {
		defer close(done)
		await(previous)
		s.failure = cmp.Or(s.failure, work())
		s.device.queued.done()
		s.pending.Add(-1)
		if open != nil {
			open()
		}
	}()
}

// await waits for a channel to be closed, unless it is nil.
func await(done <-chan struct{}) {
	if done != nil {
		<-done
	}
}

// isOver reports whether await would return at once.
func isOver(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return done == nil
	}
}

// A tally counts unfinished work.
type tally struct {
	count atomic.Int32
	group sync.WaitGroup
}

func (t *tally) add() {
	t.group.Add(1)
	t.count.Add(1)
}

func (t *tally) done() {
	t.count.Add(-1)
	t.group.Done()
}

func (t *tally) any() bool { return t.count.Load() > 0 }
func (t *tally) wait()     { t.group.Wait() }
