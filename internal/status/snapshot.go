package status

import (
	"encoding/base64"
	"math"
	"slices"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/reduce"
)

// A Snapshot is the used part of a page at one moment, in base64. It is empty if the rank has not opened its page.
type Snapshot string

// Read copies a page while its rank goes on writing it. Whatever the page holds, the result is safe to give to a Monitor.
func Read(page []byte) Snapshot {
	if len(page) < PageSize {
		return ""
	}
	var header [1]headerLayout
	copy(reduce.Bytes(header[:]), page)
	h := &header[0]
	if h.magic != pageMagic {
		return ""
	}
	h.usedSlots, h.usedWaits = min(h.usedSlots, slotCount), min(h.usedWaits, waitCount)
	slots, waits := page[headerSize:][:h.usedSlots*slotSize], page[unsafe.Offsetof(pageLayout{}.waits):][:h.usedWaits*waitSize]
	return Snapshot(base64.StdEncoding.EncodeToString(slices.Concat(reduce.Bytes(header[:]), slots, waits)))
}

// pageContents is a decoded snapshot.
type pageContents struct {
	report
	comms []commState
	waits []activeCall
}

// A report is the latest result of Page.Report.
type report struct {
	episode, checks uint64
	finding         Finding
	moves           uint64
}

// An activeCall is a call in progress.
type activeCall struct {
	Waiting
	serial uint64 // distinguishes it from a later call with the same arguments
	peer   int    // the rank of the job that it waits for, or Any
	asleep bool
	polls  uint64 // 0 unless the program polls instead of waiting
}

// A commState is what a snapshot shows of one communicator.
type commState struct {
	id      uint64
	size    int
	state   uint64
	lastSeq uint64 // of the latest collective entered
	history [historyLength]Call
}

// take removes up to count items from the start of data.
func take[T slotLayout | waitLayout | headerLayout](data *[]byte, count uint64) []T {
	var item T
	items := make([]T, min(count, uint64(len(*data))/uint64(unsafe.Sizeof(item))))
	*data = (*data)[copy(reduce.Bytes(items), *data):]
	return items
}

// decode leaves out whatever was caught half-written.
func (s Snapshot) decode() (p pageContents) {
	data, err := base64.StdEncoding.DecodeString(string(s))
	header := take[headerLayout](&data, 1)
	if err != nil || len(header) == 0 {
		return p
	}
	if r := &header[0].report; r.intact(0) {
		p.report = report{r.a, r.b, Finding(r.c), r.d}
	}
	slots := take[slotLayout](&data, header[0].usedSlots)
	for _, w := range take[waitLayout](&data, header[0].usedWaits) {
		if r := &w.place; r.intact(0) && w.call.intact(r.a) {
			p.add(activeCall{Waiting{r.b, int(r.c >> 32), w.call.call(r.a)}, r.a, int(int32(r.c)), r.d == 0, r.d})
		}
	}
	for i := range slots {
		slot := &slots[i]
		known := slices.ContainsFunc(p.comms, func(v commState) bool { return v.id == slot.identity.a })
		if !known && slot.identity.intact(0) && slot.identity.b <= math.MaxInt32 {
			v := slot.commState()
			p.comms = append(p.comms, v)
			p.add(slot.activeCall(&v))
		}
	}
	return p
}

// add records a call, unless it is there already. A call can be both in a slot and among the long waits.
func (p *pageContents) add(s activeCall) {
	if s.Call.Seq != 0 {
		s.serial = 0 // a collective is one call, however many waits it takes
	}
	if s.Call.Kind != 0 && !slices.ContainsFunc(p.waits, s.sameCall) {
		p.waits = append(p.waits, s)
	}
}

func (s activeCall) sameCall(other activeCall) bool {
	return s.Waiting == other.Waiting && s.serial == other.serial
}

func (s *slotLayout) commState() commState {
	v := commState{id: s.identity.a, size: int(s.identity.b), state: s.identity.c, lastSeq: s.identity.d}
	for i := range v.history {
		v.history[i] = s.calls[i].call(v.id)
		v.lastSeq = max(v.lastSeq, v.history[i].Seq)
	}
	return v
}

// activeCall returns the slot's current call, or the zero value between calls.
func (s *slotLayout) activeCall(v *commState) activeCall {
	index := s.current & 0xff
	if v.state != slotOpen || s.current == 0 || index > historyLength {
		return activeCall{}
	}
	return activeCall{Waiting: Waiting{v.id, v.size, s.calls[index].call(v.id)}, serial: s.current, peer: Any}
}
