package tcp

import (
	"time"

	"golang.org/x/sys/unix"
)

// The speed that a driver reports is missing or wrong for virtual, shaped and shared links, and for bad cables. So the
// sender measures each stream, from the kernel's counts of the bytes delivered and of the time spent delivering them.

const (
	measureEvery = 2 * time.Millisecond
	// The kernel counts time in coarse ticks. So a stream is assumed to be as fast as the best one, and that assumption
	// weighs as much as priorTime of measurement.
	priorTime = 8 * time.Millisecond
	// A stream's record is halved when it covers longestRecord of busy time, so that it follows changes. It is also halved
	// when it is oldestRecord old, so that a slow link is tried again.
	longestRecord = time.Second
	oldestRecord  = 10 * time.Second
	// Until a stream has delivered provenAfter bytes, it may queue only trialQueue bytes that it cannot send yet.
	provenAfter = 4 << 20
	trialQueue  = 32 << 10
)

// A meter estimates a stream's speed.
type meter struct {
	speed float64 // bytes a second

	bytes  float64
	busy   time.Duration
	halved time.Time
	// The kernel's totals at the last reading.
	delivered uint64
	wasBusy   time.Duration
}

func (m *meter) start(fd int) {
	m.halved = time.Now()
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, trialQueue)
}

// record adds what has happened since the last call, given the kernel's totals.
func (m *meter) record(delivered uint64, busy time.Duration, now time.Time) {
	m.bytes, m.busy = m.bytes+float64(delivered-m.delivered), m.busy+busy-m.wasBusy
	m.delivered, m.wasBusy = delivered, busy
	if m.busy > longestRecord || now.Sub(m.halved) > oldestRecord {
		m.bytes, m.busy, m.halved = m.bytes/2, m.busy/2, now
	}
}

// estimate returns the speed. The shorter the record is, the closer the result is to assumed.
func (m *meter) estimate(assumed float64) float64 {
	return (m.bytes + 1 + assumed*priorTime.Seconds()) / (m.busy + priorTime).Seconds()
}

// roundUpSpeed takes a stream's speed as a fraction of the best, and raises one that is nearly as fast to 1. While links
// have spare capacity, a stream that is given less data seems slower, so small differences would otherwise grow.
func roundUpSpeed(part float64) float64 {
	const unchangedTo, equalFrom = 0.5, 0.7
	return min(max(part, unchangedTo+(part-unchangedTo)*(1-unchangedTo)/(equalFrom-unchangedTo)), 1)
}

// measure updates the streams' speeds. Between payloads it also closes broken streams that have no data outstanding.
func (c *conn) measure() {
	out, now := &c.out, time.Now()
	if now.Sub(out.measured) < measureEvery {
		return
	}
	out.measured = now
	var proven float64
	out.streams.each(func(s *stream) {
		info, err := unix.GetsockoptTCPInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil {
			return
		}
		if broken := info.State != unix.BPF_TCP_ESTABLISHED || info.Probes > 2; broken && out.current == nil && backlog(s.fd) == 0 {
			c.closeStream(s)
			return
		}
		if s.meter.delivered < provenAfter && info.Bytes_acked >= provenAfter {
			_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 0)
		}
		// While the receiver's window is shut, the link is not to blame.
		s.meter.record(info.Bytes_acked, time.Duration(info.Busy_time-info.Rwnd_limited)*time.Microsecond, now)
		proven = max(proven, s.meter.estimate(0))
	})
	out.fastest, out.usable = 0, out.usable[:0]
	out.streams.each(func(s *stream) {
		s.meter.speed = s.meter.estimate(proven)
		out.fastest = max(out.fastest, s.meter.speed)
	})
	out.streams.each(func(s *stream) {
		s.meter.speed = out.fastest * roundUpSpeed(s.meter.speed/out.fastest)
		if s.meter.speed*maxSlowdown >= out.fastest {
			out.usable = append(out.usable, s)
		}
	})
}
