package python

import (
	"errors"

	"github.com/gorun-hpc/gorun/launcher/internal/stackreader/addrspace"
)

// These offsets and values are the same in all supported versions.
const (
	objectType, objectLength = 8, 16
	bytesData, stringState   = 32, 32
	// From 3.12 on, a frame whose owner is at least firstInternalOwner is the interpreter's own, and is not a call.
	firstInternalOwner = 3
	// From 3.13 on, this bit of the main thread's eval_breaker says that a signal is pending.
	signalPendingBit = 2
)

// A layout has the offsets of the fields that are read. testdata/layout.c says which field of CPython's each is.
type layout struct {
	Minor int

	FirstInterpreter, NextInterpreter, FirstThread uint64
	GIL, GILHolder, GILLocked                      uint64
	NextThread, ThreadID, Frame, CurrentFrame      uint64
	Caller, Code, Instruction, Status              uint64
	File, Name, FirstLine, Lines, Bytecode         uint64
	Locals, LocalNames                             uint64
	ASCIIData, WideData, SignalPending             uint64
}

// layoutOf returns the layout of Python 3.minor. From 3.13 on, the interpreter publishes its offsets in a table, so the numbers
// here are positions in that table.
func layoutOf(minor int, mem *addrspace.Memory, runtime uint64) (layout, error) {
	switch minor {
	case 10:
		return layout{
			Minor: 10, FirstInterpreter: 32, FirstThread: 8, GILHolder: 360, GILLocked: 368,
			NextThread: 8, ThreadID: 176, Frame: 24, Caller: 24, Code: 32, Instruction: 96, Status: 108,
			File: 104, Name: 112, FirstLine: 40, Lines: 120, ASCIIData: 48, WideData: 72, SignalPending: 344,
			Locals: 352, LocalNames: 72,
		}, nil
	case 11:
		return layout{
			Minor: 11, FirstInterpreter: 40, FirstThread: 16, GILHolder: 368, GILLocked: 376,
			NextThread: 8, ThreadID: 160, Frame: 56, CurrentFrame: 8, Caller: 48, Code: 32, Instruction: 56, Status: 69,
			File: 112, Name: 120, FirstLine: 72, Lines: 136, Bytecode: 184, ASCIIData: 48, WideData: 72, SignalPending: 352,
			Locals: 72, LocalNames: 96,
		}, nil
	case 12:
		return layout{
			Minor: 12, FirstInterpreter: 40, FirstThread: 72, GIL: 384, GILHolder: 8, GILLocked: 16,
			NextThread: 8, ThreadID: 144, Frame: 56, Caller: 8, Instruction: 56, Status: 70,
			File: 112, Name: 120, FirstLine: 68, Lines: 136, Bytecode: 192, ASCIIData: 40, WideData: 56, SignalPending: 2008,
			Locals: 72, LocalNames: 96,
		}, nil
	case 13:
		return layout{
			Minor: 13, FirstInterpreter: 40, NextInterpreter: 64, FirstThread: 72, GILHolder: 144, GILLocked: 136,
			NextThread: 168, ThreadID: 200, Frame: 184, Caller: 232, Code: 240, Instruction: 248, Status: 264,
			File: 280, Name: 288, FirstLine: 312, Lines: 304, Bytecode: 344, ASCIIData: 560,
			Locals: 256, LocalNames: 328,
		}.resolveDebugOffsets(mem, runtime)
	case 14:
		return layout{
			Minor: 14, FirstInterpreter: 40, NextInterpreter: 64, FirstThread: 72, GILHolder: 152, GILLocked: 144,
			NextThread: 192, ThreadID: 224, Frame: 208, Caller: 256, Code: 264, Instruction: 272, Status: 288,
			File: 320, Name: 328, FirstLine: 352, Lines: 344, Bytecode: 384, ASCIIData: 640,
			Locals: 280, LocalNames: 368,
		}.resolveDebugOffsets(mem, runtime)
	}
	return layout{}, errors.New("gorun reads Python 3.10 to 3.14")
}

// resolveDebugOffsets replaces each position in _Py_DebugOffsets, the table at the start of _PyRuntime, with the offset that is
// stored there.
func (l layout) resolveDebugOffsets(mem *addrspace.Memory, runtime uint64) (layout, error) {
	const cookie, freeThreaded = "xdebugpy", 16
	if string(mem.Bytes(runtime, len(cookie))) != cookie {
		return l, errors.New("its interpreter has not started, or is of an unknown kind")
	}
	if mem.Word(runtime+freeThreaded) != 0 {
		return l, errors.New("gorun does not read free-threaded builds")
	}
	for _, field := range []*uint64{
		&l.FirstInterpreter, &l.NextInterpreter, &l.FirstThread, &l.GILHolder, &l.GILLocked,
		&l.NextThread, &l.ThreadID, &l.Frame, &l.Caller, &l.Code, &l.Instruction, &l.Status,
		&l.File, &l.Name, &l.FirstLine, &l.Lines, &l.Bytecode, &l.ASCIIData, &l.Locals, &l.LocalNames,
	} {
		*field = mem.Word(runtime + *field)
	}
	l.WideData, l.SignalPending = l.ASCIIData+16, 24 // these are not in the table
	return l, mem.Err()
}
