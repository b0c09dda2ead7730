package ucx

import (
	"cmp"
	"slices"
	"unsafe"
)

// A region is memory whose pages stay until it is dropped, so that it can be registered once. UCX registers any other
// buffer for each message.
type region struct {
	start, size  uintptr
	tried        bool    // registering is put off until the first use, because it locks every page
	registration uintptr // 0 until tried, or if registering failed
}

// findRegion returns where the region that starts at an address is, or would be.
func (w *worker) findRegion(address uintptr) (int, bool) {
	return slices.BinarySearchFunc(w.regions, address, func(r region, address uintptr) int { return cmp.Compare(r.start, address) })
}

func (w *worker) addRegion(memory []byte) {
	i, _ := w.findRegion(addressOf(memory))
	w.regions = slices.Insert(w.regions, i, region{start: addressOf(memory), size: uintptr(len(memory))})
}

func (w *worker) dropRegion(memory []byte) {
	if i, found := w.findRegion(addressOf(memory)); found {
		w.deregister(w.regions[i])
		w.regions = slices.Delete(w.regions, i, i+1)
	}
}

func (w *worker) dropRegions() {
	for _, r := range w.regions {
		w.deregister(r)
	}
	w.regions = nil
}

func (w *worker) deregister(r region) {
	if r.registration != 0 {
		w.call(ucpMemUnmap, w.context, r.registration)
	}
}

// registration returns the registration of the region that contains buf, or 0 if there is none.
func (w *worker) registration(buf []byte) uintptr {
	i, found := w.findRegion(addressOf(buf))
	if !found {
		i--
	}
	if i < 0 || addressOf(buf)+uintptr(len(buf)) > w.regions[i].start+w.regions[i].size {
		return 0
	}
	r := &w.regions[i]
	if !r.tried {
		r.tried = true
		params := mapParams{mask: mapAddress | mapLength, address: r.start, length: r.size}
		if ucpMemMap.run(w.context, uintptr(unsafe.Pointer(&params)), uintptr(unsafe.Pointer(&r.registration))) != nil {
			r.registration = 0
		}
	}
	return r.registration
}
