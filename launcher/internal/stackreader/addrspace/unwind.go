package addrspace

import (
	"errors"
	"fmt"
)

// addressMask removes the signature that arm64 may put on a return address.
const addressMask = 1<<48 - 1

var (
	errOutermost = errors.New("no caller")
	errNoTable   = errors.New("the code has neither an unwind table nor a frame pointer")
	errDamaged   = errors.New("its stack has changed or is damaged")
)

// A depthError says that a stack has more calls than this limit.
type depthError int

func (limit depthError) Error() string {
	return fmt.Sprintf("it is more than %d calls deep", int(limit))
}

// A walk follows one stack outwards, a frame at a time.
type walk struct {
	space     *Space
	stack     *Memory
	registers Registers
	// afterCall says that the pc is a return address, which may lie just past the end of the calling function.
	afterCall bool

	lastStackPointer uint64 // of the last frame that was found
	reachedStart     bool   // an unwind table has said that the last frame has no caller
}

// Unwind returns an address within each of a thread's calls, the innermost first, and at most limit of them.
// The error says why some calls may be missing.
func (s *Space) Unwind(registers Registers, stack *Memory, limit int) ([]uint64, error) {
	w := walk{space: s, stack: stack, registers: registers}
	return w.runAndSearch(limit)
}

// runAndSearch is like run, but searches the stack for the callers where run cannot go on.
func (w *walk) runAndSearch(limit int) ([]uint64, error) {
	calls, err := w.run(limit)
	if err == nil || len(calls) == limit {
		return calls, err
	}
	search := stackSearch{space: w.space, arch: w.registers.arch, stack: w.stack, from: w.lastStackPointer, limit: limit - len(calls)}
	callers, doubt := search.callersOf(calls[len(calls)-1])
	if callers == nil {
		return calls, err
	}
	if errors.As(doubt, new(depthError)) {
		doubt = depthError(limit)
	}
	return append(calls, callers...), doubt
}

func (w *walk) run(limit int) ([]uint64, error) {
	var calls []uint64
	for len(calls) < limit {
		address := w.registers.pc
		if w.afterCall && !w.space.isSignalTrampoline(address-1) {
			address--
		}
		calls = append(calls, address)
		before := w.registers
		w.lastStackPointer = before.StackPointer()
		err := w.stepToCaller(address)
		switch {
		case w.stack.Err() != nil:
			return calls, errDamaged
		case errors.Is(err, errOutermost) || err == nil && w.registers.pc == 0:
			return calls, nil
		case err != nil:
			return calls, err
		case w.registers == before || w.space.mappingAt(w.registers.pc).end == 0:
			return calls, errDamaged
		}
	}
	return calls, depthError(limit)
}

// isSignalTrampoline recognises the code that a signal handler returns to. No call precedes that return address.
func (s *Space) isSignalTrampoline(address uint64) bool {
	r := s.rowAt(address)
	return r != nil && r.signal
}

// stepToCaller replaces the registers with those of the caller of the function at address.
func (w *walk) stepToCaller(address uint64) error {
	r := w.space.rowAt(address)
	switch {
	case r != nil && r.rules[r.returnColumn].undefined:
		w.reachedStart = true
		return errOutermost
	case r == nil || !w.registers.has(w.registers.arch.stackPointer):
		return w.followFramePointer()
	}
	frame, err := w.value(r.cfa, 0)
	if err != nil {
		return err
	}
	caller := w.registers
	caller.set(caller.arch.stackPointer, frame)
	for number, rule := range r.rules {
		if value, err := w.value(rule, frame); err == nil {
			caller.set(number, value)
		} else {
			caller.forget(number)
		}
	}
	pc, err := caller.get(r.returnColumn)
	caller.pc = pc & addressMask
	w.registers, w.afterCall = caller, !r.signal
	return err
}

func (w *walk) value(r rule, frame uint64) (value uint64, err error) {
	switch {
	case r.undefined:
		err = errUnknownRegister
	case r.expression != "":
		value, err = w.evaluate(r.expression, frame)
	case r.register == cfaBase:
		value = frame
	default:
		value, err = w.registers.get(r.register)
	}
	value += uint64(r.offset)
	if err == nil && r.stored {
		value = w.stack.Word(value)
	}
	return value, err
}

// followFramePointer steps through code that has no unwind table, such as Go's or a just-in-time compiler's.
// A frame pointer of 0 does not prove that the stack ends, because such code may use the register for anything.
func (w *walk) followFramePointer() error {
	arch, stackPointer := w.registers.arch, w.registers.StackPointer()
	record, err := w.registers.get(arch.framePointer)
	if err != nil {
		return err
	}
	if record < stackPointer || record >= w.space.mappingAt(stackPointer).end {
		return errNoTable
	}
	caller := arch.fromFrameRecord(record, w.stack.Word(record), w.stack.Word(record+8))
	if !w.space.mappingAt(caller.pc).executable {
		return errNoTable
	}
	w.registers, w.afterCall = caller, true
	return nil
}
