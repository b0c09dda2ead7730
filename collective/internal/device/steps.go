package device

import (
	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/cuda"
)

// A Kernel queues, on the Link's stream, the folding of sources from left to right into dst and, unless it is zero, twin.
type Kernel struct {
	MostSources int
	Queue       func(c *algorithm.Call, dst, twin cuda.Pointer, bytes int, sources []cuda.Pointer)
}

// steps is the algorithm.Device of a Link.
type steps struct {
	*mover
	kernel Kernel
	lane   *core.Queue
	recvs  int // that have not finished

	scratch []byte // beyond which the mover's pool lends
	used    int
	lent    []loan
	sources []cuda.Pointer
}

type loan struct {
	pooled []byte // nil if it is part of scratch
	used   int    // of scratch, before it
}

func (s *steps) check(err error) {
	if err != nil && !s.group.Failed() {
		_ = s.group.FailCall(s.group.Call(), err) // which the group keeps
	}
}

func (s *steps) PostSend(to int, buf []byte) {
	if s.group.Failed() {
		return
	}
	inline := s.link.inline()
	if s.direct(to) {
		inline = 0
	}
	s.check(s.send(&transfer{data: buf, peer: to, finished: func() {}}, s.group.Header(to), 0, inline))
}

func (s *steps) PostRecv(from int, buf []byte) {
	if s.group.Failed() {
		return
	}
	s.recvs++
	t := &transfer{data: buf, peer: from, finished: func() { s.recvs-- }}
	s.receive(t, s.group.Header(s.group.Rank), func(got *message.Message, e *envelope) bool {
		return s.group.Matches(got) && s.group.CheckSize(from, e.size, len(buf))
	})
}

func (s *steps) Send(to int, buf []byte) {
	s.PostSend(to, buf)
	s.Wait()
}

func (s *steps) WaitRecvs() { s.waitUntil(func() bool { return s.recvs == 0 }) }
func (s *steps) Wait()      { s.waitUntil(func() bool { return len(s.active) == 0 }) }

func (s *steps) waitUntil(done func() bool) {
	if !s.group.Failed() && !done() {
		s.check(pace(s.lane, new(s.group.Call()), func(drowsy bool) (bool, bool, wait.Awaited, error) {
			moved, err := s.step()
			if drowsy && err == nil {
				err = s.group.CheckSiblings()
			}
			return moved, done() || s.group.Failed(), wait.Awaited{Rank: s.awaited()}, err
		}))
	}
	if s.group.Failed() {
		s.abandon()
	}
}

func (s *steps) Scratch(size int) []byte {
	l := loan{used: s.used}
	if size <= len(s.scratch)-s.used {
		s.lent, s.used = append(s.lent, l), s.used+roundUp(size, algorithm.VectorBytes)
		return s.scratch[l.used:][:size:size]
	}
	start, err := s.spare.take(size)
	if err != nil {
		s.check(err)
		return View(Address(s.scratch), size) // after an error, no step uses its buffers
	}
	l.pooled = View(start, size)
	s.lent = append(s.lent, l)
	return l.pooled
}

func (s *steps) Mark() int { return len(s.lent) }

func (s *steps) Release(mark int) {
	for i := len(s.lent) - 1; i >= mark; i-- {
		l := s.lent[i]
		if l.pooled != nil {
			s.spare.put(Address(l.pooled), len(l.pooled))
		}
		s.lent, s.used = s.lent[:i], l.used
	}
}

func (s *steps) Copy(dst, src []byte) {
	if call.SpanOf(dst).Overlaps(call.SpanOf(src)) {
		defer s.Release(s.Mark())
		between := s.Scratch(len(src))
		s.copyApart(between, src)
		src = between
	}
	s.copyApart(dst, src)
}

func (s *steps) copyApart(dst, src []byte) {
	if !s.group.Failed() {
		s.copier.Stream.Copy(Address(dst), Address(src), len(dst))
	}
}

func (s *steps) Combine(c *algorithm.Call, dst, a, b []byte) { s.Fold(c, dst, nil, [][]byte{a, b}) }

func (s *steps) Fold(c *algorithm.Call, dst, also []byte, inputs [][]byte) {
	s.sources = s.sources[:0]
	for _, input := range inputs {
		s.sources = append(s.sources, Address(input))
	}
	sources, most := s.sources, s.kernel.MostSources
	var partial cuda.Pointer // which stays out of dst, since that may be a later input
	if len(sources) > most {
		defer s.Release(s.Mark())
		partial = Address(s.Scratch(len(dst)))
	}
	if s.group.Failed() {
		return
	}
	for len(sources) > most {
		s.kernel.Queue(c, partial, 0, len(dst), sources[:most])
		sources = sources[most-1:]
		sources[0] = partial
	}
	s.kernel.Queue(c, Address(dst), Address(also), len(dst), sources)
}

func (s *steps) Window() []byte { return View(s.link.endpoint.Window(), s.link.window) }

func (s *steps) Published(local int) []byte {
	return View(s.link.endpoint.Published(s.group.Local[local]), s.link.window)
}

func (s *steps) Publish() bool {
	s.check(s.link.endpoint.Publish())
	return !s.group.Failed()
}
