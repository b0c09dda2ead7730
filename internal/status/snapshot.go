package status

import (
	"encoding/base64"
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/reduce"
)

// A Snapshot is the used part of a page at one moment, in base64. It is empty if the rank has
// written no page, or one whose layout this build does not know.
type Snapshot string

// Read copies a page while its rank goes on writing it. Whatever the page holds, the result is safe to give to a Monitor.
func Read(page []byte) Snapshot {
	if len(page) < PageSize || binary.NativeEndian.Uint64(page) != pageMagic {
		return ""
	}
	used := min(binary.NativeEndian.Uint64(page[unsafe.Offsetof(pageLayout{}.used):]), slotCount)
	return Snapshot(base64.StdEncoding.EncodeToString(page[headerSize : headerSize+used*slotSize]))
}

// A view is what a snapshot shows of one communicator.
type view struct {
	id      uint64
	size    int
	state   uint64
	lastSeq uint64 // of the latest collective entered
	history [historyLength]Call

	current uint64 // identifies the call in progress; 0 if there is none
	call    Call

	episode, looks uint64 // both 0 unless the call is stuck
	peer           int
}

// views decodes a snapshot, leaving out whatever was caught half-written.
func (s Snapshot) views() []view {
	data, err := base64.StdEncoding.DecodeString(string(s))
	if err != nil {
		return nil
	}
	slots := make([]slotLayout, min(len(data)/slotSize, slotCount))
	copy(reduce.Bytes(slots), data)
	var views []view
	for i := range slots {
		if identity := &slots[i].identity; identity.intact(0) && identity.b <= math.MaxInt32 {
			views = append(views, slots[i].view())
		}
	}
	return views
}

func (s *slotLayout) view() view {
	v := view{id: s.identity.a, size: int(s.identity.b), state: s.identity.c, lastSeq: s.identity.d}
	for i := range v.history {
		v.history[i] = s.calls[i].call(v.id)
		v.lastSeq = max(v.lastSeq, v.history[i].Seq)
	}
	index := s.current & 0xff
	if v.state != slotOpen || s.current == 0 || index > historyLength {
		return v
	}
	if v.call = s.calls[index].call(v.id); v.call.Kind == 0 {
		return v
	}
	v.current = s.current
	if s.wait.intact(v.id) && s.wait.a == s.current {
		v.episode, v.looks, v.peer = s.wait.b, s.wait.c, int(s.wait.d)
	}
	return v
}
