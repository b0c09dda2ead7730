// Package profile keeps a rank's latest calls, and the totals of all of them, in memory that its agent shares.
// So they outlive a rank that is killed, and nothing is sent while the job runs.
package profile

import (
	"bytes"
	"math/bits"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/status"
)

// Version numbers the layout of the memory. A rank records only for an agent that has the same.
const Version = 1

const (
	// These bound the calls that are kept, of a job and of one rank.
	maxCallsPerJob, maxCallsPerRank, minCallsPerRank = 1 << 19, 1 << 16, 1 << 4
	// regionAlignment is the largest size of a page.
	regionAlignment = 64 << 10
)

// Nobody stands for no rank, and for any.
const Nobody = status.Any

// A Mode holds flags that qualify a kind of call.
type Mode uint8

// The flags.
const (
	Device     Mode = 1 << iota // the buffers are on a GPU
	Background                  // the library ran it behind the program
	Waiting                     // the program waited for its request
	modeCount
)

// A Sort is what calls are totalled by.
type Sort struct {
	Kind status.Kind
	Mode Mode
}

func (s Sort) String() string {
	name := status.Call{Kind: s.Kind, Device: s.Mode&Device != 0}.Name()
	switch {
	case s.Mode&Waiting != 0:
		return "Wait for " + name
	case s.Mode&Background != 0:
		return name + " in the background"
	}
	return name
}

// A Call is the record of one. Its ranks are those of the job.
type Call struct {
	Start, End time.Duration // by Now; End is 0 until it returns
	Bytes      int64
	Number     int32 // a message's tag, or the low bits of a collective's number
	Peer       int32 // a message's other end, or Nobody
	Awaited    int32 // the rank that it waited for longest, or Nobody
	Sort
	algorithm [10]byte
}

// callBytes is the size of a Call in memory.
const callBytes = int(unsafe.Sizeof(Call{}))

// Algorithm returns the name of a collective's, or "".
func (c *Call) Algorithm() string { return string(bytes.TrimRight(c.algorithm[:], "\x00")) }

// A Total sums the calls of one sort that have returned.
type Total struct {
	Calls int64
	Time  time.Duration
}

const maxKinds = 64 // that there is room for

// A header starts a rank's region. After it come the time that the rank has waited for each other, and a ring of calls.
type header struct {
	inTicks      bool          // the region's times count the processor's ticks, until Read converts them
	began, ended time.Duration // left is 0 until Close
	calls        uint64
	timeInCalls  time.Duration // for which some goroutine was in a call, up to since
	countedUntil time.Duration
	activeCalls  int64 // calls that the program is in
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
