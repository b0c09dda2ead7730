package reduce

import "unsafe"

// A mover is a vector routine that writes size bytes to dst, and in some cases to dst2 too. It copies a, or adds a and b.
// size is a multiple of vectorBlock.
type mover func(dst, dst2, a, b unsafe.Pointer, size int)

// A moverSet holds one instruction set's movers, which may be nil. stream needs dst aligned to vectorBlock.
type moverSet struct {
	stream                           mover
	sumTwiceFloat32, sumTwiceFloat64 mover
}

// cachedRun is how many bytes ApplyTwice reduces before it copies them, when it has no mover. They stay in the L1 cache.
const cachedRun = 8 << 10

// CopyStreaming fills dst from src, which must not be shorter or overlap it, with stores that bypass the cache.
// They are complete when it returns.
func CopyStreaming(dst, src []byte) {
	checkLengths(dst, src, src)
	// If dst is on a stack that moves after this test, it stays aligned, because stacks are aligned to far more than this.
	done := copy(dst[:min(int(-uintptr(address(dst))%vectorBlock), len(dst))], src)
	done += best.movers.stream.run(dst[done:], dst[done:], src[done:], src[done:])
	copy(dst[done:], src[done:])
}

// ApplyTwice is Apply to two destinations in one pass. Each may be a or b.
func ApplyTwice(op Op, t Type, dst, dst2, a, b []byte) { best.applyTwice(op, t, dst, dst2, a, b) }

func (set *instructionSet) applyTwice(op Op, t Type, dst, dst2, a, b []byte) {
	checkLengths(dst, a, b)
	checkLengths(dst, dst2, dst2)
	var fast mover
	switch {
	case op == Sum && (t == Float32 || t == Complex64):
		fast = set.movers.sumTwiceFloat32
	case op == Sum && (t == Float64 || t == Complex128):
		fast = set.movers.sumTwiceFloat64
	}
	for done := fast.run(dst, dst2, a, b); done < len(dst); done += cachedRun {
		part := dst[done:min(done+cachedRun, len(dst))]
		set.kernels.apply(op, t, part, a[done:], b[done:])
		copy(dst2[done:], part)
	}
}

// run moves as many whole blocks as dst has, and returns their size. A nil mover moves nothing.
func (m mover) run(dst, dst2, a, b []byte) (done int) {
	for m != nil && len(dst)-done >= vectorBlock {
		n := min((len(dst)-done)&^(vectorBlock-1), vectorRun)
		m(address(dst[done:]), address(dst2[done:]), address(a[done:]), address(b[done:]), n)
		done += n
	}
	return done
}
