package addrspace

import (
	"errors"
	"math/bits"
)

// registerCount covers the general registers of both architectures, in DWARF's numbering.
const registerCount = 32

var errUnknownRegister = errors.New("the rest needs a register that the kernel does not show without stopping the thread")

// An Arch describes the registers of a processor architecture.
type Arch struct {
	// SampleMask selects the general registers and the program counter, in the numbering of perf_event_open.
	SampleMask uint64

	stackPointer, framePointer uint64 // in DWARF's numbering
	// sampleOrder has the DWARF number of each register in a sample.
	sampleOrder []uint64
	sampledPC   int // the index of the program counter in a sample
}

// The supported architectures.
var (
	AMD64 = Arch{
		SampleMask: 0xff01ff, stackPointer: 7, framePointer: 6, sampledPC: 8,
		sampleOrder: []uint64{0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15},
	}
	ARM64 = Arch{
		SampleMask: 1<<33 - 1, stackPointer: 31, framePointer: 29, sampledPC: 32,
		sampleOrder: []uint64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31},
	}
)

// Registers holds those of a thread's registers whose values are known.
type Registers struct {
	arch   *Arch
	pc     uint64
	values [registerCount]uint64
	known  uint32 // a bit for each of values
}

// SampleSize returns the number of registers that SampleMask selects.
func (a *Arch) SampleSize() int { return bits.OnesCount64(a.SampleMask) }

// FromSample returns the registers in a perf sample, which has SampleSize values.
func (a *Arch) FromSample(values []uint64) Registers {
	r := Registers{arch: a, pc: values[a.sampledPC]}
	for i, number := range a.sampleOrder {
		r.set(number, values[i])
	}
	return r
}

// FromPointers returns registers of which only the stack pointer and the program counter are known.
// Those are the two that /proc shows of a thread that is not running.
func (a *Arch) FromPointers(stackPointer, pc uint64) Registers {
	r := Registers{arch: a, pc: pc}
	r.set(a.stackPointer, stackPointer)
	return r
}

// fromFrameRecord returns the caller's registers, given the address at which a function has saved the caller's
// frame pointer and, in the next word, its own return address.
func (a *Arch) fromFrameRecord(record, framePointer, returnAddress uint64) Registers {
	r := a.FromPointers(record+16, returnAddress&addressMask)
	r.set(a.framePointer, framePointer)
	if a == &ARM64 { // The record may be anywhere in its frame, so the stack pointer is only a lower bound.
		r.forget(a.stackPointer)
	}
	return r
}

// StackPointer returns the value of the stack pointer.
func (r *Registers) StackPointer() uint64 { return r.values[r.arch.stackPointer] }

func (r *Registers) set(number, value uint64) {
	r.values[number] = value
	r.known |= 1 << number
}

func (r *Registers) forget(number uint64) { r.known &^= 1 << number }

func (r *Registers) has(number uint64) bool {
	return number < registerCount && r.known&(1<<number) != 0
}

func (r *Registers) get(number uint64) (uint64, error) {
	if !r.has(number) {
		return 0, errUnknownRegister
	}
	return r.values[number], nil
}
