package profile

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Recorder writes one rank's calls to its region. It is safe for concurrent use.
type Recorder struct {
	epoch Timestamp

	mu sync.Mutex
	region
}

// Open maps a local rank's region of file for the life of the process. If the rank has run other programs before, their records
// are kept.
func Open(file *os.File, localRank, ranks int) (*Recorder, error) {
	size := RegionBytes(ranks)
	memory, err := unix.Mmap(int(file.Fd()), int64(localRank*size), size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return nil, fmt.Errorf("mapping the memory for --profile: %w", err)
	}
	r := &Recorder{epoch: TakeTimestamp(), region: regionOf(memory, ranks)}
	h := r.header
	if h.began == 0 {
		h.inTicks = ticksAreReliable()
		h.began = r.now()
	}
	h.ended, h.activeCalls = 0, 0
	return r, nil
}

func (r *Recorder) now() time.Duration {
	if r.header.inTicks {
		return time.Duration(ticks())
	}
	return r.epoch.monotonic + time.Since(r.epoch.goTime)
}

// A Span is a call that has begun.
type Span struct {
	serial   uint64
	start    time.Duration
	callType CallType
}

// Begin records a call at once, in case it never returns.
func (r *Recorder) Begin(callType CallType, bytes, number, peer int, algorithm string) Span {
	now, h := r.now(), r.header
	r.mu.Lock()
	span := Span{h.calls, now, callType}
	c := r.slot(h.calls)
	c.Start, c.End, c.Bytes, c.Number, c.Peer, c.Awaited, c.CallType = now, 0, int64(bytes), int32(number), int32(peer), NoRank, callType
	c.setAlgorithm(algorithm)
	h.calls++
	if callType.Mode&Background == 0 {
		h.activeCalls++
		if h.activeCalls == 1 {
			h.countedUntil = max(now, h.countedUntil)
		}
	}
	r.mu.Unlock()
	return span
}

func (c *Call) setAlgorithm(name string) {
	clear(c.algorithm[:])
	copy(c.algorithm[:], name)
}

func (r *Recorder) slot(serial uint64) *Call { return &r.ring[serial&uint64(len(r.ring)-1)] }

// An Outcome is what is known of a call only at its end.
type Outcome struct {
	Awaited   int
	Algorithm string // if not "", it replaces the one that was planned
	// Received says that a message came from Awaited, with these Bytes and this Tag.
	Received   bool
	Bytes, Tag int
}

// End records that a call has returned.
func (r *Recorder) End(span Span, o *Outcome) {
	now, h := r.now(), r.header
	r.mu.Lock()
	if h.calls-span.serial <= uint64(len(r.ring)) { // Otherwise a later call has overwritten its record.
		c := r.slot(span.serial)
		c.End, c.Awaited = now, int32(o.Awaited)
		if o.Received {
			c.Peer, c.Bytes, c.Number = int32(o.Awaited), int64(o.Bytes), int32(o.Tag)
		}
		if o.Algorithm != "" {
			c.setAlgorithm(o.Algorithm)
		}
	}
	total := &h.totals[span.callType.Mode%modeCount][span.callType.Kind%maxKinds]
	total.Calls++
	total.Time += now - span.start
	if o.Awaited >= 0 {
		r.awaited[o.Awaited] += now - span.start
	}
	if span.callType.Mode&Background == 0 {
		h.activeCalls--
		if h.activeCalls == 0 && now > h.countedUntil {
			h.timeInCalls, h.countedUntil = h.timeInCalls+now-h.countedUntil, now
		}
	}
	r.mu.Unlock()
}

// Leave records that the rank has left the job.
func (r *Recorder) Leave() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.header.ended = r.now()
}
