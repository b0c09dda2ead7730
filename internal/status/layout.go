package status

import (
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/reduce"
)

// PageSize is the number of bytes that each local rank has in the host's status file.
const PageSize = 16 << 10

// World identifies the communicator of all ranks.
const World = 0

// A page opens with pageMagic, and its layout's number in the top byte. Read must go on serving every layout.
const pageMagic uint64 = 'g' | 'o'<<8 | 'r'<<16 | 'u'<<24 | 'n'<<32

// Layout 1 has slots to the end of the page, and nothing else. Programs write layout 2.
const (
	layout1 = pageMagic | 1<<56
	layout2 = pageMagic | 2<<56
)

const (
	headerSize   = 64
	slotSize     = 320
	waitSize     = 80
	waitCount    = 24
	slotCount    = (PageSize - headerSize - waitCount*waitSize) / slotSize
	layout1Slots = (PageSize - headerSize) / slotSize
	// historyLength is how many of a communicator's latest collectives stay on the page, so that a rank
	// that has run ahead can still be compared with one that is stuck.
	historyLength = 4
)

// Only the rank writes its page.
type pageLayout struct {
	headerLayout
	slots [slotCount]slotLayout
	waits [waitCount]waitLayout
}

var _ [PageSize]byte = [unsafe.Sizeof(pageLayout{})]byte{}

type headerLayout struct {
	magic     uint64
	usedSlots uint64 // that have ever been opened
	usedWaits uint64
	report    record // episode, looks, Finding, moves
}

// A waitLayout shows one goroutine's wait.
type waitLayout struct {
	place record // serial number, communicator, its size <<32 | peer, polls
	call  record // salted with the serial number
}

type slotLayout struct {
	// current is zero between calls, and else the call's serial number <<8 | its index in calls.
	current  uint64
	calls    [historyLength + 1]record // collectives by sequence, then one for any other call
	identity record                    // id, size, state, last collective before closing
	wait     record                    // only in layout 1: current, episode, looks, peer
	_        [32]byte
}

var _ [slotSize]byte = [unsafe.Sizeof(slotLayout{})]byte{}

// The states of a slot.
const (
	slotOpen    = iota + 1
	slotClosing // closed while data may have been on its way
	slotClosed
)

// A record is four words and their checksum. The rank writes them with plain stores, in no order, and may be
// stopped half-way; the checksum is how a reader knows. It is salted, so that a reused slot forgets its records.
type record struct {
	a, b, c, d, sum uint64
}

func checksum(salt, a, b, c, d uint64) uint64 {
	return ^salt ^ a*0x9e3779b97f4a7c15 ^ b*0xbf58476d1ce4e5b9 ^ c*0x94d049bb133111eb ^ d*0xd6e8feb86659fd93
}

func (r *record) set(salt, a, b, c, d uint64) {
	r.a, r.b, r.c, r.d, r.sum = a, b, c, d, checksum(salt, a, b, c, d)
}

func (r *record) intact(salt uint64) bool { return r.sum == checksum(salt, r.a, r.b, r.c, r.d) }

func (r *record) setCall(salt uint64, c *Call) {
	what := uint64(c.Kind) | uint64(c.Type)<<8 | uint64(c.Op)<<16
	if c.Device {
		what |= 1 << 24
	}
	r.set(salt, c.Seq, uint64(c.Count), uint64(uint32(c.Peer))|uint64(c.Tag)<<32, what)
}

// call returns the zero Call for a record that is torn or was never written.
func (r *record) call(salt uint64) Call {
	if !r.intact(salt) {
		return Call{}
	}
	return Call{
		Seq: r.a, Count: int64(r.b), Peer: int32(r.c), Tag: int32(r.c >> 32),
		Kind: Kind(r.d), Type: reduce.Type(r.d >> 8), Op: reduce.Op(r.d >> 16), Device: r.d>>24&1 != 0,
	}
}
