package reduce

import "unsafe"

// A mover is a vector routine that writes size bytes to dst, and in some cases to dst2 too. It copies a, or adds a and b.
// size is a multiple of vectorBlock.
type mover func(dst, dst2, a, b unsafe.Pointer, size int)

// A moverSet holds one instruction set's movers, which may be nil. Those that bypass the cache need dst aligned to vectorBlock.
type moverSet struct {
	wholeLines                       mover // a plain copy that does not first fetch the cache lines which it overwrites
	stream, copyTwice, streamTwice   mover
	sumTwiceFloat32, sumTwiceFloat64 mover
}

// cachedRun is how many bytes ApplyTwice reduces before it copies them, when it has no mover. They stay in the L1 cache.
const cachedRun = 8 << 10

// wholeLinesFrom is the size from which the string instruction repays the time that it takes to start.
const wholeLinesFrom = 4 << 10

// Copy is like the built-in, for buffers that do not overlap. It is for memory that CPUs share. An ordinary store first
// fetches its cache line from the CPU that has last read it, and avoiding that makes a long copy up to twice as fast.
func Copy(dst, src []byte) int {
	if len(src) < wholeLinesFrom {
		return copy(dst, src)
	}
	return copyLong(dst, src)
}

func copyLong(dst, src []byte) int {
	n, ahead := min(len(dst), len(src)), (uintptr(address(dst))-uintptr(address(src)))%4096
	// The instruction is known to be very slow on some of AMD's CPUs when dst is just ahead of src within a page.
	if n < wholeLinesFrom || best.movers.wholeLines == nil || 0 < ahead && ahead < 32 {
		return copy(dst, src)
	}
	stream(best.movers.wholeLines, dst[:n], nil, src)
	return n
}

// CopyStreaming fills dst from src, which must not be shorter or overlap it, with stores that bypass the cache.
// They are complete when it returns.
func CopyStreaming(dst, src []byte) { stream(best.movers.stream, dst, nil, src) }

// CopyTwice copies src to two destinations in one pass. With streaming, the stores to dst bypass the cache.
func CopyTwice(dst, dst2, src []byte, streaming bool) {
	checkLengths(dst, dst2, src)
	if streaming {
		stream(best.movers.streamTwice, dst, dst2, src)
	} else {
		move(best.movers.copyTwice, dst, dst2, src)
	}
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

// move copies src to dst, and to dst2 unless that is nil.
func move(fast mover, dst, dst2, src []byte) {
	checkLengths(dst, src, src)
	if dst2 == nil {
		done := fast.run(dst, dst, src, src)
		copy(dst[done:], src[done:])
		return
	}
	done := fast.run(dst, dst2, src, src)
	copy(dst[done:], src[done:])
	copy(dst2[done:], src[done:len(dst)])
}

// stream is move for a mover that needs dst aligned.
func stream(fast mover, dst, dst2, src []byte) {
	// If dst is on a stack that moves after this test, it stays aligned, because stacks are aligned to far more than this.
	head := min(int(-uintptr(address(dst))%vectorBlock), len(dst))
	move(nil, dst[:head], dst2, src)
	if dst2 != nil {
		dst2 = dst2[head:]
	}
	move(fast, dst[head:], dst2, src[head:])
}
