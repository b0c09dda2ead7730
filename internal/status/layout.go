package status

import (
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/reduce"
)

// PageSize is the number of bytes that each local rank has in the host's status file.
const PageSize = 16 << 10

// World identifies the communicator of all ranks.
const World = 0

// pageMagic starts a page that a rank has opened. Changing the layout below needs a new bootstrap.Version.
const pageMagic uint64 = 'g' | 'o'<<8 | 'r'<<16 | 'u'<<24 | 'n'<<32

const (
	headerSize = 64
	slotSize   = 256
	waitSize   = 80
	waitCount  = 24
	slotCount  = (PageSize - headerSize - waitCount*waitSize) / slotSize
	// historyLength is how many of a communicator's latest collectives stay on the page, so that a rank
	// that has run ahead can still be compared with one that is stuck.
	historyLength = 4
)

// A pageLayout has a slot for each communicator, and an entry for each long wait. Only the rank writes its page.
type pageLayout struct {
	headerLayout
	slots [slotCount]slotLayout
	waits [waitCount]waitLayout
	_     [PageSize - headerSize - slotCount*slotSize - waitCount*waitSize]byte
}

var _ [PageSize]byte = [unsafe.Sizeof(pageLayout{})]byte{}

type headerLayout struct {
	magic     uint64
	usedSlots uint64 // how many have ever been opened
	usedWaits uint64
	report    record // episode, checks in it, Finding, moves
}

// A waitLayout shows one goroutine's wait.
type waitLayout struct {
	place record // serial number, communicator, its size <<32 | peer, polls
	call  record // salted with the serial number
}

// A slotLayout shows the calls on one communicator.
type slotLayout struct {
	// current is zero between calls. During one it is the call's serial number <<8 | its index in calls.
	current  uint64
	calls    [historyLength + 1]record // collectives by sequence, then one for any other call
	identity record                    // id, size, state, last collective before closing
	_        [8]byte
}

var _ [slotSize]byte = [unsafe.Sizeof(slotLayout{})]byte{}

// The states of a slot.
const (
	slotOpen    = iota + 1
	slotClosing // closed while data may have been on its way
	slotClosed
)

// A record is four words and their checksum. The rank writes them with plain stores in any order, and may be stopped
// half-way, so a reader uses the checksum to tell whether a record is whole. The checksum includes a salt, such as
// the communicator's id, so that the old records in a reused slot no longer pass.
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
