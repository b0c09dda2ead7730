package device

import (
	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/cuda"
)

// A Kernel reduces on the GPU. Queue puts on the Link's stream the work that combines up to MaxSources sources from left to
// right. The result goes to dst, and also to dst2 unless that is zero.
type Kernel struct {
	MaxSources int
	Queue      func(c *algorithm.Call, dst, dst2 cuda.Pointer, bytes int, sources []cuda.Pointer)
}

// steps is the algorithm.Device of a Link.
type steps struct {
	*mover
	kernel Kernel
	queue  *core.Queue
	recvs  int // receives that have not finished

	scratch     []byte // temporary memory; when it is used up, the mover's pool lends more
	used        int
	scratchUses []scratchUse
	sources     []cuda.Pointer
}

// A scratchUse is one result of Scratch that has not been released.
type scratchUse struct {
	pooled []byte // nil if it is part of scratch
	used   int    // how much of scratch was in use before
}

func (s *steps) recordError(err error) {
	if err != nil && !s.group.Failed() {
		_ = s.group.FailCall(s.group.Call(), err) // the group keeps the error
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
	s.recordError(s.send(&transfer{data: buf, peer: to, finished: func() {}}, s.group.Header(to), 0, inline))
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
		s.recordError(pollUntilDone(s.queue, new(s.group.Call()), func(willSleep bool) (bool, bool, wait.Awaited, error) {
			moved, err := s.step()
			if willSleep && err == nil {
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
	l := scratchUse{used: s.used}
	if size <= len(s.scratch)-s.used {
		s.scratchUses, s.used = append(s.scratchUses, l), s.used+roundUp(size, algorithm.VectorBytes)
		return s.scratch[l.used:][:size:size]
	}
	start, err := s.pool.get(size)
	if err != nil {
		s.recordError(err)
		return View(Address(s.scratch), size) // after an error, no step uses its buffers
	}
	l.pooled = View(start, size)
	s.scratchUses = append(s.scratchUses, l)
	return l.pooled
}

func (s *steps) Mark() int { return len(s.scratchUses) }

func (s *steps) Release(mark int) {
	for i := len(s.scratchUses) - 1; i >= mark; i-- {
		l := s.scratchUses[i]
		if l.pooled != nil {
			s.pool.put(Address(l.pooled), len(l.pooled))
		}
		s.scratchUses, s.used = s.scratchUses[:i], l.used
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
	sources, most := s.sources, s.kernel.MaxSources
	var partial cuda.Pointer // partial results stay out of dst, because dst may be one of the later inputs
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
	s.recordError(s.link.endpoint.Publish())
	return !s.group.Failed()
}
