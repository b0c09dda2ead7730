package addrspace

import (
	"errors"
	"iter"
	"slices"
)

// A search reads at most maxSearchedWords of a stack, and unwinds from at most maxCandidates of them.
const maxSearchedWords, maxCandidates = 32 << 10, 64

var errSearched = errors.New("some code has no unwind table or needs unknown registers, so the calls next to it are a guess")

// A stackSearch finds return addresses in a stack when unwinding cannot go on, for want of a table or a register.
// A stack also holds the return addresses of calls that have ended, so every candidate has to be checked.
type stackSearch struct {
	space *Space
	arch  *Arch
	stack *Memory
	from  uint64 // the lowest address to search
	limit int    // the most calls to return
}

// callersOf returns the calls that lead to the function that contains address, or nil.
// The error says why they may be incomplete.
func (s stackSearch) callersOf(address uint64) ([]uint64, error) {
	// A return address whose call instruction names the function is the one that we want.
	function, _ := s.space.functionAt(address)
	if function != 0 {
		for w := range s.candidates(func(pc uint64) bool { return s.space.callTarget(s.arch, pc) == function }) {
			if calls, err := w.run(s.limit); w.reachedStart || errors.As(err, new(depthError)) {
				return calls, err
			}
		}
	}
	calls := s.firstWholeChain()
	if calls != nil && function != 0 && len(calls) < s.limit {
		// The function was reached through another one that left no return address, as in a tail call.
		if skipped, _ := s.space.functionAt(s.space.callTarget(s.arch, calls[0]+1)); skipped != 0 {
			calls = slices.Insert(calls, 0, skipped)
		}
	}
	return calls, errSearched
}

// firstWholeChain returns the calls from the first return address that unwinds all the way to the thread's start.
func (s stackSearch) firstWholeChain() []uint64 {
	for w := range s.candidates(func(pc uint64) bool { return s.space.rowAt(pc-1) != nil }) {
		if calls, _ := w.run(s.limit); w.reachedStart && len(calls) > 1 {
			return calls
		}
	}
	return nil
}

// candidates yields a walk from each word of the stack that points into code and passes the filter, the innermost first.
// It assumes that the preceding word is the saved frame pointer. If it is not, a walk that needs the register fails.
func (s stackSearch) candidates(filter func(pc uint64) bool) iter.Seq[*walk] {
	return func(yield func(*walk) bool) {
		end := min(s.from+8*maxSearchedWords, s.space.mappingAt(s.from).end)
		for slot, found := s.from, 0; slot < end && found < maxCandidates; slot += 8 {
			registers := s.arch.fromFrameRecord(slot-8, s.stack.Word(slot-8), s.stack.Word(slot))
			if s.stack.Err() != nil || !s.space.mappingAt(registers.pc).executable || !filter(registers.pc) {
				continue
			}
			found++
			if !yield(&walk{space: s.space, stack: s.stack, registers: registers, afterCall: true}) {
				return
			}
		}
	}
}

// UnwindFromWrite returns the calls of an amd64 thread whose registers are unknown, or nil. The thread must have just
// written to its stack at the given address, which shows that the stack was at least that deep.
func (s *Space) UnwindFromWrite(written uint64, stack *Memory, limit int) []uint64 {
	return s.cutEndedCalls(stackSearch{space: s, arch: &AMD64, stack: stack, from: written, limit: limit - 1}.firstWholeChain())
}

// UnwindFromYield returns the calls of an amd64 thread whose latest call is to sched_yield, or nil. It searches the stack
// upwards from the given address. A spinning thread that yields a shared CPU is nearly always waiting in that call.
func (s *Space) UnwindFromYield(from uint64, stack *Memory, limit int) []uint64 {
	symbols, _, _ := s.Exports("libc.so", "sched_yield")
	yield := symbols["sched_yield"]
	search := stackSearch{space: s, arch: &AMD64, stack: stack, from: from}
	for w := range search.candidates(func(pc uint64) bool { return yield != 0 && s.callTarget(&AMD64, pc) == yield }) {
		w.registers.forget(AMD64.framePointer) // sched_yield does not save it
		chain, err := w.runAndSearch(limit - 1)
		if calls := s.cutEndedCalls(chain); (err == nil || errors.Is(err, errSearched)) && calls[0] == yield {
			return calls
		}
	}
	return nil
}

// cutEndedCalls removes the inner part of a chain if that is left over from a call that has ended. Going inwards,
// it finds the first call instruction that does not lead to the next function in the chain, and ends with its target.
func (s *Space) cutEndedCalls(calls []uint64) []uint64 {
	for i, call := range slices.Backward(calls) {
		if target := s.callTarget(&AMD64, call+1); target != 0 && (i == 0 || !s.leadsTo(target, calls[i-1])) {
			return append([]uint64{target}, calls[i:]...)
		}
	}
	return calls
}
