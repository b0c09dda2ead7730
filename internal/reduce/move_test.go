package reduce

import (
	"bytes"
	"slices"
	"testing"
)

var moveSizes = []int{0, 8, 56, 64, 72, 200, 4096, 2*cachedRun + 24}

func TestCopies(t *testing.T) {
	data, _ := inputs(Uint8)
	defer func(saved instructionSet) { best = saved }(best)
	for _, best = range append(instructionSets(), plainGo) {
		for name, copyTo := range map[string]func(dst, dst2, src []byte){
			"CopyStreaming":       func(dst, dst2, src []byte) { CopyStreaming(dst, src); copy(dst2, src) },
			"CopyTwice":           func(dst, dst2, src []byte) { CopyTwice(dst, dst2, src, false) },
			"CopyTwice streaming": func(dst, dst2, src []byte) { CopyTwice(dst, dst2, src, true) },
		} {
			for _, size := range moveSizes {
				for shift := range vectorBlock {
					dst, intact := guarded(make([]byte, size), shift)
					dst2, intact2 := guarded(make([]byte, size), shift*5%64)
					copyTo(dst, dst2, data[shift/2:])
					if want := data[shift/2:][:size]; !bytes.Equal(dst, want) || !bytes.Equal(dst2, want) || !intact() || !intact2() {
						t.Fatalf("%s with %s is wrong for %d bytes shifted by %d", name, best.name, size, shift)
					}
				}
			}
		}
	}
}

func TestApplyTwice(t *testing.T) {
	for _, set := range append(instructionSets(), plainGo) {
		for _, typ := range []Type{Float32, Float64, Complex64, Int16} {
			a, b := inputs(typ)
			for _, op := range []Op{Sum, Prod} {
				for shift, size := range moveSizes {
					want := make([]byte, size)
					plainGo.kernels.apply(op, typ, want, a, b)
					dst, intact := guarded(make([]byte, size), shift)
					dst2, intact2 := guarded(make([]byte, size), 3*shift)
					set.applyTwice(op, typ, dst, dst2, a, b)
					onA, onB := slices.Clone(a[:size]), slices.Clone(b[:size])
					set.applyTwice(op, typ, onB, onA, onA, onB)
					for i, got := range [][]byte{dst, dst2, onA, onB} {
						if firstDifference(typ, got, want) >= 0 || !intact() || !intact2() {
							t.Fatalf("%v of %v with %s: result %d is wrong for %d bytes", op, typ, set.name, i, size)
						}
					}
				}
			}
		}
	}
}

func TestShortOperandPanics(t *testing.T) {
	long, short := make([]byte, 128), make([]byte, 64, 128)
	for i, call := range []func(){
		func() { Apply(Sum, Float32, long, long, short) },
		func() { ApplyTwice(Sum, Float32, long, short, long, long) },
		func() { CopyStreaming(long, short) },
		func() { CopyTwice(long, short, long, true) },
	} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("call %d did not panic", i)
				}
			}()
			call()
		}()
	}
}

func TestCopy(t *testing.T) {
	data, _ := inputs(Uint8)
	for _, size := range []int{0, 100, wholeLinesFrom - 1, wholeLinesFrom, 3*wholeLinesFrom + 77} {
		for shift := 0; shift < 128; shift += 9 {
			for _, lengths := range [][2]int{{size, size}, {size, size + 200}, {size + 200, size}} {
				dst, intact := guarded(make([]byte, lengths[0]), shift)
				src := data[shift/2:][:lengths[1]]
				want := make([]byte, len(dst))
				copy(want, src)
				if n := Copy(dst, src); n != size || !bytes.Equal(dst, want) || !intact() {
					t.Fatalf("copying %d bytes into %d, shifted by %d, gives %d or the wrong bytes", len(src), len(dst), shift, n)
				}
			}
		}
	}
}
