package profile

import (
	"cmp"
	"io"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/status"
)

// A Host is what the ranks of one host have recorded, but for their calls.
type Host struct {
	Size   int // of the job
	Ranks  []Rank
	Totals map[Sort]Total
	// Awaited is how long they have waited for each rank of the job, in all.
	Awaited map[int]time.Duration
}

// A Rank sums up one. Its times are by its host's clock.
type Rank struct {
	Rank         int
	Began, Ended time.Duration
	TimeInCalls  time.Duration // for which some goroutine of the program was in a call
	Calls        uint64        // calls
	KeptCalls    int           // the latest of those
}

// Read returns what the given ranks of a job left in their regions of file. They ran between two moments.
// calls holds the bytes of each rank's kept calls in turn, oldest first. Ranks that recorded nothing are left out.
func Read(file io.ReaderAt, locals []int, size int, began, ended Timestamp) (host Host, calls []byte, err error) {
	host = Host{Size: size, Totals: map[Sort]Total{}, Awaited: map[int]time.Duration{}}
	memory := make([]byte, RegionBytes(size))
	r := regionOf(memory, size)
	for local, id := range locals {
		if _, err := file.ReadAt(memory, int64(local*len(memory))); err != nil {
			return host, calls, err
		}
		h := r.header
		if h.began == 0 {
			continue
		}
		if h.inTicks {
			r.convertTicks(began, ended)
		}
		rank := Rank{Rank: id, Began: h.began, Ended: cmp.Or(h.ended, ended.monotonic), TimeInCalls: h.timeInCalls, Calls: h.calls, KeptCalls: int(min(h.calls, uint64(len(r.ring))))}
		if h.activeCalls > 0 {
			rank.TimeInCalls += rank.Ended - h.countedUntil
		}
		host.Ranks = append(host.Ranks, rank)
		host.add(r)
		for i := range rank.KeptCalls {
			calls = append(calls, r.ring[(h.calls-uint64(rank.KeptCalls-i))%uint64(len(r.ring))].bytes()...)
		}
	}
	return host, calls, nil
}

func (h *Host) add(r region) {
	for mode := range r.header.totals {
		for kind, total := range r.header.totals[mode] {
			if sort := (Sort{status.Kind(kind), Mode(mode)}); total.Calls > 0 {
				h.Totals[sort] = h.Totals[sort].Plus(total)
			}
		}
	}
	for peer, waited := range r.awaited {
		if waited > 0 {
			h.Awaited[peer] += waited
		}
	}
}

// Plus returns the sum of two totals.
func (t Total) Plus(other Total) Total { return Total{t.Calls + other.Calls, t.Time + other.Time} }

func (c *Call) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(c)), callBytes) }

// DecodeCalls takes up to count calls off the front of what Read returned.
func DecodeCalls(calls []byte, count int) (taken []Call, rest []byte) {
	taken = make([]Call, min(count, len(calls)/callBytes))
	for i := range taken {
		calls = calls[copy(taken[i].bytes(), calls):]
	}
	return taken, calls
}
