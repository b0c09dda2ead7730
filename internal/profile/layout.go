// Package profile records a rank's latest calls, and the totals of all its calls, in memory that it shares with its agent. The
// records therefore survive if the rank is killed, and nothing has to be sent while the job runs.
//
// A rank and its agent must agree on the layout of that memory, so a change to it needs a new version of the bootstrap
// protocol.
package profile

import (
	"bytes"
	"math/bits"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/status"
)

const (
	// These limit how many calls are kept, for a whole job and for one rank.
	maxCallsPerJob, maxCallsPerRank, minCallsPerRank = 1 << 19, 1 << 16, 1 << 4
	// regionAlignment is a multiple of every page size, so that each region can be mapped on its own.
	regionAlignment = 64 << 10
)

// NoRank takes the place of a rank where there is none, or where any rank would do.
const NoRank = status.Any

// A Mode holds flags that qualify a kind of call.
type Mode uint8

// The flags.
const (
	Device     Mode = 1 << iota // the buffers are on a GPU
	Background                  // the library ran the call while the program went on
	Waiting                     // this is the time that the program spent waiting for a nonblocking call
	modeCount
)

// A CallType is a type of call. There is one total for each.
type CallType struct {
	Kind status.Kind
	Mode Mode
}

func (s CallType) String() string {
	name := status.Call{Kind: s.Kind, Device: s.Mode&Device != 0}.Name()
	switch {
	case s.Mode&Waiting != 0:
		return "Wait for " + name
	case s.Mode&Background != 0:
		return name + " in the background"
	}
	return name
}

// A Call is the record of one call. It names ranks by their numbers in the whole job.
type Call struct {
	Start, End time.Duration // by Now; End is 0 until it returns
	Bytes      int64
	Number     int32 // a message's tag, or the low bits of a collective's number
	Peer       int32 // a message's other end, or NoRank
	Awaited    int32 // the rank that it waited for longest, or NoRank
	CallType
	algorithm [10]byte
}

// callBytes is the size of a Call in memory.
const callBytes = int(unsafe.Sizeof(Call{}))

// Algorithm returns the name of the algorithm that a collective used, or "".
func (c *Call) Algorithm() string { return string(bytes.TrimRight(c.algorithm[:], "\x00")) }

// A Total sums the calls of one type that have returned.
type Total struct {
	Calls int64
	Time  time.Duration
}

const maxKinds = 64 // the number of status.Kind values that a header has room for

// A header is the start of a rank's region. It is followed by the time that the rank has waited for each other rank, and then
// by a ring of calls.
type header struct {
	inTicks      bool          // the region's times count the processor's ticks, until Read converts them
	began, ended time.Duration // ended is 0 until Recorder.Leave
	calls        uint64
	timeInCalls  time.Duration // how long at least one goroutine was in a call, up to countedUntil
	countedUntil time.Duration
	activeCalls  int64 // the calls that have begun and not ended, except those in the background
	totals       [modeCount][maxKinds]Total
}

// A region is one rank's part of the memory.
type region struct {
	header  *header
	awaited []time.Duration
	ring    []Call
}

// Capacity returns how many calls each rank of a job keeps. It is a power of two.
func Capacity(ranks int) int {
	return min(max(maxCallsPerJob>>bits.Len(uint(ranks-1)), minCallsPerRank), maxCallsPerRank)
}

// RegionBytes returns the memory that each rank of a job needs.
func RegionBytes(ranks int) int {
	size := int(unsafe.Sizeof(header{})) + 8*ranks + Capacity(ranks)*callBytes
	return (size + regionAlignment - 1) / regionAlignment * regionAlignment
}

func regionOf(memory []byte, ranks int) region {
	awaited := memory[unsafe.Sizeof(header{}):]
	return region{
		header:  (*header)(unsafe.Pointer(&memory[0])),
		awaited: unsafe.Slice((*time.Duration)(unsafe.Pointer(&awaited[0])), ranks),
		ring:    unsafe.Slice((*Call)(unsafe.Pointer(&awaited[8*ranks])), Capacity(ranks)),
	}
}
