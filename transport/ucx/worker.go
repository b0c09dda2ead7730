package ucx

import (
	"bytes"
	"fmt"
	"runtime"
	"time"
	"unsafe"
)

// A worker is a UCX context with its one worker. Its calls for messages allocate nothing.
type worker struct {
	context, handle uintptr // handle is 0 once the worker has stopped
	address         []byte
	events          int32 // a descriptor that is readable once something has happened since arm
	endpoints       []endpoint
	regions         []region
	polls           int       // calls of progress
	yielded         time.Time // when progress last yielded

	// UCX is given pointers to these. They do not move, because the worker is on the heap.
	args   [6]uintptr
	params requestParams
	info   tagInfo
}

type endpoint uintptr

// A request is a ucs_status_ptr_t: an operation that is running, or its error. The zero request has succeeded.
type request uintptr

func (r request) running() bool { return r != 0 && (int(r) > 0 || int(r) < int(lastError)) }

// An arrival is a message that has been taken out of matching, and waits to be received.
type arrival struct {
	handle uintptr
	tagInfo
}

func addressOf(buf []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buf))) }

func newWorker(settings map[string]string) (*worker, error) {
	w := new(worker)
	err := w.openContext(settings)
	if err == nil {
		err = w.start()
	}
	if err != nil {
		w.close()
		return nil, fmt.Errorf("UCX cannot start (%w); check its devices with ucx_info -d, and the UCX_* variables", err)
	}
	return w, nil
}

func (w *worker) openContext(settings map[string]string) error {
	var config uintptr
	if err := ucpConfigRead.run(0, 0, uintptr(unsafe.Pointer(&config))); err != nil {
		return err
	}
	defer ucpConfigRelease.Call(config)
	for name, value := range settings {
		cName, cValue := []byte(name+"\x00"), []byte(value+"\x00")
		if err := ucpConfigModify.run(config, uintptr(unsafe.Pointer(&cName[0])), uintptr(unsafe.Pointer(&cValue[0]))); err != nil {
			return err
		}
	}
	params := contextParams{mask: contextFeatures, features: featureTag | featureWakeup}
	return ucpInitVersion.run(1, oldestMinor, uintptr(unsafe.Pointer(&params)), config, uintptr(unsafe.Pointer(&w.context)))
}

func (w *worker) start() error {
	params := workerParams{mask: workerThreadMode | workerFlags, threadMode: threadSerialized, flags: ignoreLeaks}
	if err := ucpWorkerCreate.run(w.context, uintptr(unsafe.Pointer(&params)), uintptr(unsafe.Pointer(&w.handle))); err != nil {
		return err
	}
	attributes := workerAttributes{mask: attributeAddress | attributeAddressFlags, addressFlags: addressNetOnly}
	if err := ucpWorkerQuery.run(w.handle, uintptr(unsafe.Pointer(&attributes))); err != nil {
		return err
	}
	w.address = bytes.Clone(unsafe.Slice(attributes.address, attributes.length))
	ucpWorkerReleaseAddress.Call(w.handle, uintptr(unsafe.Pointer(attributes.address)))
	return ucpWorkerGetEfd.run(w.handle, uintptr(unsafe.Pointer(&w.events)))
}

// call is function.Call with no allocation. Pointers among args must lead to the heap, and be kept alive by the caller.
func (w *worker) call(f function, args ...uintptr) uintptr {
	return f.Call(w.args[:copy(w.args[:], args)]...)
}

// Go's monitor thread takes the processor away from a goroutine that has run for 10 ms and is in C at that moment. It then
// wakes every 20 µs for a while, which slows the rank's core. A goroutine that yields in time avoids that.
const (
	longestRun = 4 * time.Millisecond
	// clockEvery is how many polls pass between readings of the clock.
	clockEvery = 16
)

// progress lets UCX work, and reports whether it did anything. It yields at least every longestRun.
func (w *worker) progress() bool {
	w.polls++
	if w.polls%clockEvery == 0 && time.Since(w.yielded) > longestRun {
		runtime.Gosched()
		w.yielded = time.Now()
	}
	return uint32(w.call(ucpWorkerProgress, w.handle)) != 0
}

// arm asks UCX to signal its next event on w.events. It reports false if there is unhandled work, which would not be
// signalled.
func (w *worker) arm() bool { return ucsStatus(w.call(ucpWorkerArm, w.handle)) != busy }

func (w *worker) connect(address []byte) (endpoint, error) {
	params := endpointParams{
		mask:    endpointAddress | endpointErrorMode | endpointHandler,
		address: unsafe.SliceData(address), errorMode: handlePeerFailure, handler: ignoreFailure,
	}
	var e endpoint
	if err := ucpEpCreate.run(w.handle, uintptr(unsafe.Pointer(&params)), uintptr(unsafe.Pointer(&e))); err != nil {
		return 0, err
	}
	w.endpoints = append(w.endpoints, e)
	return e, nil
}

// paramsFor returns the address of the parameters for an operation on host memory. registration is 0 if the memory has
// none.
func (w *worker) paramsFor(registration uintptr) uintptr {
	w.params = requestParams{mask: requestMemoryType, memoryType: hostMemory, registration: registration}
	if registration != 0 {
		w.params.mask |= requestRegistration
	}
	return uintptr(unsafe.Pointer(&w.params))
}

// flush returns a request that completes once the peer's host has received all that was sent to it.
func (w *worker) flush(e endpoint) request {
	return request(w.call(ucpEpFlush, uintptr(e), w.paramsFor(0)))
}

func (w *worker) send(e endpoint, tag uint64, buf []byte) request {
	return request(w.call(ucpTagSend, uintptr(e), addressOf(buf), uintptr(len(buf)), uintptr(tag), w.paramsFor(w.registration(buf))))
}

// sendShort has UCX copy buf where it can, and so finish at once.
func (w *worker) sendShort(e endpoint, tag uint64, buf []byte) request {
	params := w.paramsFor(0)
	w.params.mask |= fastCompletion
	return request(w.call(ucpTagSend, uintptr(e), addressOf(buf), uintptr(len(buf)), uintptr(tag), params))
}

func (w *worker) receive(tag uint64, buf []byte) request {
	return request(w.call(ucpTagRecv, w.handle, addressOf(buf), uintptr(len(buf)), uintptr(tag), ^uintptr(0), w.paramsFor(w.registration(buf))))
}

// probe removes and returns the oldest message whose tag equals tag in the bits of mask.
func (w *worker) probe(tag, mask uint64) (arrival, bool) {
	handle := w.call(ucpTagProbe, w.handle, uintptr(tag), uintptr(mask), 1, uintptr(unsafe.Pointer(&w.info)))
	return arrival{handle, w.info}, handle != 0
}

func (w *worker) fetch(a arrival, buf []byte) request {
	return request(w.call(ucpTagMsgRecv, w.handle, addressOf(buf), uintptr(len(buf)), a.handle, w.paramsFor(0)))
}

// test returns a request's status. It frees a request that has completed, and replaces it by 0 or by its error.
func (w *worker) test(r *request) ucsStatus {
	if !r.running() {
		return ucsStatus(*r)
	}
	result := ucsStatus(w.call(ucpRequestCheckStatus, uintptr(*r)))
	if result != inProgress {
		w.call(ucpRequestFree, uintptr(*r))
		*r = request(result)
	}
	return result
}

// cancel ends a receive that no message has matched.
func (w *worker) cancel(r request) {
	if r.running() {
		w.call(ucpRequestCancel, w.handle, uintptr(r))
	}
}

// detach gives up a request, which UCX frees when it completes.
func (w *worker) detach(r request) {
	if r.running() {
		w.call(ucpRequestFree, uintptr(r))
	}
}

// closeTimeout bounds the wait for endpoints to close. Closing needs no answer from their peers.
const closeTimeout = time.Second

// stop ends all traffic. Afterwards no device touches a buffer.
func (w *worker) stop() {
	if w.handle == 0 {
		return
	}
	w.dropUnmatched()
	closing := make([]request, len(w.endpoints))
	for i, e := range w.endpoints {
		w.params = requestParams{mask: requestFlags, flags: closeByForce}
		closing[i] = request(w.call(ucpEpClose, uintptr(e), uintptr(unsafe.Pointer(&w.params))))
	}
	deadline := time.Now().Add(closeTimeout)
	for i := range closing {
		for w.test(&closing[i]) == inProgress && time.Now().Before(deadline) {
			w.progress()
		}
	}
	w.dropUnmatched()
	w.call(ucpWorkerDestroy, w.handle)
	w.handle, w.endpoints = 0, nil
}

// dropUnmatched discards the messages that no receive has matched. UCX would print a warning for each.
func (w *worker) dropUnmatched() {
	for a, found := w.probe(0, 0); found; a, found = w.probe(0, 0) {
		w.detach(w.fetch(a, nil))
	}
}

func (w *worker) close() {
	w.stop()
	w.dropRegions()
	if w.context != 0 {
		w.call(ucpCleanup, w.context)
		w.context = 0
	}
}
