package cuda

import "unsafe"

// An Event is a place in a stream, set by Record. One that was never recorded counts as reached.
type Event struct {
	device *Device
	handle uintptr
}

// NewEvent returns an event that keeps no time, which is the cheapest kind.
func (d *Device) NewEvent() (*Event, error) {
	e := &Event{device: d}
	if err := d.call(cuEventCreate, uintptr(unsafe.Pointer(&e.handle)), eventDisableTiming); err != nil {
		return nil, err
	}
	return e, nil
}

// Wait returns once the work before the event is done.
func (e *Event) Wait() error { return e.device.call(cuEventSynchronize, e.handle) }

// Close releases the event. Streams that wait for it go on waiting.
func (e *Event) Close() error { return e.device.call(cuEventDestroy, e.handle) }

// Record moves an event to the present end of the stream.
func (s *Stream) Record(e *Event) {
	s.queue(cuEventRecord, e.handle, s.handle)
}

// After makes the stream's later work wait for the work before the event's latest Record.
func (s *Stream) After(e *Event) {
	const flags = 0
	s.queue(cuStreamWaitEvent, s.handle, e.handle, flags)
}
