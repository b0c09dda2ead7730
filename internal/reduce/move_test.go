package reduce

import (
	"bytes"
	"slices"
	"testing"
)

var moveSizes = []int{0, 8, 56, 64, 72, 200, 4096, 2*cachedRun + 24}

func TestCopyStreaming(t *testing.T) {
	data, _ := inputs(Uint8)
	defer func(saved instructionSet) { best = saved }(best)
	for _, best = range append(instructionSets(), plainGo) {
		for _, size := range moveSizes {
			for shift := range vectorBlock {
				dst, intact := guarded(make([]byte, size), shift)
				CopyStreaming(dst, data[shift/2:])
				if !bytes.Equal(dst, data[shift/2:][:size]) || !intact() {
					t.Fatalf("%s is wrong for %d bytes shifted by %d", best.name, size, shift)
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
