// Package reduce combines buffers element by element, with the widest vector instructions that the CPU has.
//
// Every implementation gives the same bits as the plain Go one, except that a NaN result may be any NaN.
// The build tags purego and noasm leave the assembly out.
package reduce

import "unsafe"

// A kernel sets the size bytes at dst to a op b.
type kernel func(dst, a, b unsafe.Pointer, size int)

// A kernelSet holds one instruction set's kernels, with nil where it has none.
type kernelSet [opCount][typeCount]kernel

const (
	// vectorBlock divides every size that a vector kernel is given. The portable kernel takes the rest.
	vectorBlock = 64
	// vectorRun bounds one call of a vector kernel, because the runtime cannot preempt assembly.
	vectorRun = 1 << 20
)

// best is the widest instruction set that this CPU has.
var best = append(instructionSets(), plainGo)[0]

// Supports reports whether op is defined on elements of type t.
func Supports(op Op, t Type) bool {
	return op < opCount && t < typeCount && portable[op][t] != nil
}

// Apply sets dst[i] to a[i] op b[i] for each element of dst. It panics if a or b is shorter than dst, or unless
// Supports(op, t). dst may be a or b but must not otherwise overlap them. The buffers need no alignment and do not escape.
func Apply(op Op, t Type, dst, a, b []byte) {
	best.kernels.apply(op, t, dst, a, b)
}

func (set *kernelSet) apply(op Op, t Type, dst, a, b []byte) {
	checkLengths(dst, a, b)
	if fast := set[op][t]; fast != nil {
		for len(dst) >= vectorBlock {
			n := min(len(dst)&^(vectorBlock-1), vectorRun)
			fast(address(dst), address(a), address(b), n)
			dst, a, b = dst[n:], a[n:], b[n:]
		}
	}
	if len(dst) > 0 {
		portable[op][t](address(dst), address(a), address(b), len(dst))
	}
}

// checkLengths makes the bounds checks that assembly lacks.
func checkLengths(dst, a, b []byte) {
	if len(a) < len(dst) || len(b) < len(dst) {
		panic("reduce: a buffer is shorter than the destination")
	}
}

// address hides buf from escape analysis, which cannot see that no kernel keeps its arguments.
//
//go:nosplit
func address(buf []byte) unsafe.Pointer {
	hidden := uintptr(unsafe.Pointer(unsafe.SliceData(buf)))
	return *(*unsafe.Pointer)(unsafe.Pointer(&hidden))
}

// Bytes returns the memory of s, whose elements must hold no pointers.
func Bytes[T any](s []T) []byte {
	var element T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(element)))
}

// An instructionSet is a family of vector routines that this CPU can run.
type instructionSet struct {
	name    string
	kernels *kernelSet
	movers  moverSet
}

// plainGo has no vector routines, so the portable ones do all the work.
var plainGo = instructionSet{name: "Go", kernels: new(kernelSet)}
