package tcp

import (
	"time"

	"golang.org/x/sys/unix"
)

// What a driver says of a link's speed is missing or wrong for virtual, shaped and shared links and for bad cables.
// So the sender measures: the kernel counts the bytes that each stream has delivered, and how long it has had any under way.

const (
	measureEvery = 2 * time.Millisecond
	// The kernel counts time in ticks, so a stream is taken to be as fast as the best until it has been busy for about this long.
	benefitOfDoubt = 8 * time.Millisecond
	// A record is halved when it covers this much busy time, to follow changes, and when it is this old, to try a slow link again.
	longestRecord = time.Second
	oldestRecord  = 10 * time.Second
	// Until a stream has delivered provenAfter bytes, it takes only a little more than it can send at once.
	provenAfter = 4 << 20
	trialQueue  = 32 << 10
)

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

// record takes the kernel's totals.
func (m *meter) record(delivered uint64, busy time.Duration, now time.Time) {
	m.bytes, m.busy = m.bytes+float64(delivered-m.delivered), m.busy+busy-m.wasBusy
	m.delivered, m.wasBusy = delivered, busy
	if m.busy > longestRecord || now.Sub(m.halved) > oldestRecord {
		m.bytes, m.busy, m.halved = m.bytes/2, m.busy/2, now
	}
}

// estimate returns the speed, given one that is assumed where the record is short.
func (m *meter) estimate(assumed float64) float64 {
	return (m.bytes + 1 + assumed*benefitOfDoubt.Seconds()) / (m.busy + benefitOfDoubt).Seconds()
}

// leveled takes a stream that is nearly as fast as the best to be its equal. While links have room to spare, a stream that
// is given less seems slower, so small differences would feed on themselves.
func leveled(part float64) float64 {
	const unchangedTo, equalFrom = 0.5, 0.7
	return min(max(part, unchangedTo+(part-unchangedTo)*(1-unchangedTo)/(equalFrom-unchangedTo)), 1)
}

// measure brings the streams' speeds up to date. Between payloads it also drops those that have broken with nothing lost.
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
		if unwell := info.State != unix.BPF_TCP_ESTABLISHED || info.Probes > 2; unwell && out.current == nil && backlog(s.fd) == 0 {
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
		s.meter.speed = out.fastest * leveled(s.meter.speed/out.fastest)
		if s.meter.speed*tooSlow >= out.fastest {
			out.usable = append(out.usable, s)
		}
	})
}
