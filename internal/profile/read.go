package profile

import (
	"cmp"
	"io"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/status"
)

// A Host holds the totals of the ranks of one host. Their individual calls are kept separately.
type Host struct {
	Size   int // the number of ranks in the job
	Ranks  []Rank
	Totals map[CallType]Total
	// Awaited is how long this host's ranks, taken together, have waited for each rank of the job.
	Awaited map[int]time.Duration
}

// A Rank holds the totals of one rank. Its times are on its host's clock.
type Rank struct {
	Rank         int
	Began, Ended time.Duration
	TimeInCalls  time.Duration // how long at least one goroutine of the program was in a call
	Calls        uint64        // how many it has made
	KeptCalls    int           // how many of the latest ones were kept
}

// Read returns what a host's ranks have recorded in file between the timestamps began and ended. locals has their numbers, in
// the order of their regions, and size is the number of ranks in the job. Ranks that recorded nothing are left out. calls holds
// each rank's kept calls in turn, oldest first, for [DecodeCalls].
func Read(file io.ReaderAt, locals []int, size int, began, ended Timestamp) (host Host, calls []byte, err error) {
	host = Host{Size: size, Totals: map[CallType]Total{}, Awaited: map[int]time.Duration{}}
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
			if callType := (CallType{status.Kind(kind), Mode(mode)}); total.Calls > 0 {
				h.Totals[callType] = h.Totals[callType].Plus(total)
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

// DecodeCalls decodes up to count calls from the start of the bytes that Read returned, and returns the remaining bytes too.
func DecodeCalls(calls []byte, count int) (taken []Call, rest []byte) {
	taken = make([]Call, min(count, len(calls)/callBytes))
	for i := range taken {
		calls = calls[copy(taken[i].bytes(), calls):]
	}
	return taken, calls
}
