package reduce

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// lane returns the size of the numbers that make up an element, and how to read one that is a float.
func lane(t Type) (size int, float func([]byte) float64) {
	switch t {
	case Half:
		return 2, func(b []byte) float64 { return float64(Float16(binary.LittleEndian.Uint16(b)).Float32()) }
	case Brain:
		return 2, func(b []byte) float64 { return float64(BFloat16(binary.LittleEndian.Uint16(b)).Float32()) }
	case Float32, Complex64:
		return 4, func(b []byte) float64 { return float64(math.Float32frombits(binary.LittleEndian.Uint32(b))) }
	case Float64, Complex128:
		return 8, func(b []byte) float64 { return math.Float64frombits(binary.LittleEndian.Uint64(b)) }
	}
	return t.Size(), nil
}

// edges returns lanes at which arithmetic changes its ways: zeros, extremes, subnormals, infinities and NaNs.
func edges(t Type) []uint64 {
	size, _ := lane(t)
	sign := uint64(1) << (8*size - 1)
	values := []uint64{0, 1, 2, sign - 1, sign >> 1}
	fractions := map[Type]int{Half: 10, Brain: 7, Float32: 23, Complex64: 23, Float64: 52, Complex128: 52}
	if fraction, ok := fractions[t]; ok {
		normal := uint64(1) << fraction
		infinity := sign - normal
		one := infinity >> 1 &^ (normal - 1)
		values = append(values, normal-1, normal, one, one+1, one-normal, infinity-1, infinity, infinity+1, infinity+normal/2)
	}
	for _, v := range values {
		values = append(values, v|sign)
	}
	return values
}

// inputs returns every pair of edges followed by random pairs, half of them close together so that sums round.
func inputs(t Type) (a, b []byte) {
	size, _ := lane(t)
	add := func(x, y uint64) {
		a = append(a, binary.LittleEndian.AppendUint64(nil, x)[:size]...)
		b = append(b, binary.LittleEndian.AppendUint64(nil, y)[:size]...)
	}
	for _, x := range edges(t) {
		for _, y := range edges(t) {
			add(x, y)
		}
	}
	random := rand.New(rand.NewPCG(1, uint64(t)))
	for len(a) < 32<<10 {
		x := random.Uint64()
		add(x, random.Uint64())
		add(x, x^random.Uint64N(1<<(8*size-4)))
	}
	return a, b
}

// firstDifference returns the offset of the first lane that differs, NaNs being alike, or -1.
func firstDifference(t Type, got, want []byte) int {
	if bytes.Equal(got, want) {
		return -1
	}
	size, float := lane(t)
	for i := 0; i < len(got); i += size {
		g, w := got[i:i+size], want[i:i+size]
		if !bytes.Equal(g, w) && (float == nil || !math.IsNaN(float(g)) || !math.IsNaN(float(w))) {
			return i
		}
	}
	return -1
}

const guard = 0xa5

// guarded copies data to the given misalignment, between guard cells.
func guarded(data []byte, shift int) (inner []byte, intact func() bool) {
	before, after := bytes.Repeat([]byte{guard}, 128+shift), bytes.Repeat([]byte{guard}, 128)
	all := slices.Concat(before, data, after)
	return all[len(before):][:len(data)], func() bool { return bytes.HasPrefix(all, before) && bytes.HasSuffix(all, after) }
}

func checkKernel(t *testing.T, set *kernelSet, op Op, typ Type, a, b []byte) {
	t.Helper()
	want := make([]byte, len(a))
	plainGo.kernels.apply(op, typ, want, a, b)
	for i, size := range []int{0, 16, 48, 64, 80, 128, 192, 272, 1008, len(a) &^ 15, len(a)&^63 - typ.Size()} {
		for place, name := range []string{"apart", "onto a", "onto b"} {
			var buffers [3][]byte
			var intact [3]func() bool
			for j, data := range [][]byte{make([]byte, size), a[:size], b[:size]} {
				buffers[j], intact[j] = guarded(data, (i*7+place*3+j*13*i)%64)
			}
			got := buffers[place]
			set.apply(op, typ, got, buffers[1], buffers[2])
			if at := firstDifference(typ, got, want[:size]); at >= 0 {
				n, _ := lane(typ)
				t.Fatalf("%v of %v, %d bytes %s: at byte %d, %x and %x give %x, want %x",
					op, typ, size, name, at, a[at:at+n], b[at:at+n], got[at:at+n], want[at:at+n])
			}
			if !intact[0]() || !intact[1]() || !intact[2]() ||
				place != 1 && !bytes.Equal(buffers[1], a[:size]) || place != 2 && !bytes.Equal(buffers[2], b[:size]) {
				t.Fatalf("%v of %v, %d bytes %s: wrote outside the destination", op, typ, size, name)
			}
		}
	}
}

func TestVectorKernelsMatchPortable(t *testing.T) {
	for _, set := range instructionSets() {
		for typ := Int; typ < typeCount; typ++ {
			t.Run(set.name+"/"+typ.String(), func(t *testing.T) {
				a, b := inputs(typ)
				for op := range opCount {
					if set.kernels[op][typ] != nil && op != MinLoc && op != MaxLoc {
						checkKernel(t, set.kernels, op, typ, a, b)
					}
				}
			})
		}
	}
}

// checkLocated tries every pair of edges with lower, equal and higher indexes. It compares fields, because padding may differ.
func checkLocated[T Real](t *testing.T) {
	var a, b []Located[T]
	typ, indexes := TypeOf[T](), []int{math.MinInt, -1, 3, 1 << 32}
	for _, x := range edges(typ) {
		for _, y := range edges(typ) {
			var values [2]T
			copy(Bytes(values[:1]), binary.LittleEndian.AppendUint64(nil, x))
			copy(Bytes(values[1:]), binary.LittleEndian.AppendUint64(nil, y))
			for i := range len(indexes) * len(indexes) {
				a, b = append(a, Located[T]{values[0], indexes[i/len(indexes)]}), append(b, Located[T]{values[1], indexes[i%len(indexes)]})
			}
		}
	}
	for _, set := range instructionSets() {
		for _, op := range []Op{MinLoc, MaxLoc} {
			got, want := slices.Clone(a), make([]Located[T], len(a))
			plainGo.kernels.apply(op, typ, Bytes(want), Bytes(a), Bytes(b))
			set.kernels.apply(op, typ, Bytes(got), Bytes(got), Bytes(b))
			for i := range got {
				if got[i].Index != want[i].Index || !bytes.Equal(Bytes(got[i:])[:typ.Size()], Bytes(want[i:])[:typ.Size()]) {
					t.Fatalf("%s: %v of %v %v and %v is %v, want %v", set.name, op, typ, a[i], b[i], got[i], want[i])
				}
			}
		}
	}
}

func TestLocatedKernelsMatchPortable(t *testing.T) {
	checkLocated[float32](t)
	checkLocated[float64](t)
	checkLocated[int32](t)
	checkLocated[int64](t)
	checkLocated[int](t)
}

func apply[T any](op Op, t Type, a, b []T) []T {
	dst := make([]T, len(a))
	Apply(op, t, Bytes(dst), Bytes(a), Bytes(b))
	return dst
}

// wantResult checks one pair, as text so that NaNs and signed zeros count, in a buffer long enough to have a vector part and a tail.
func wantResult[T Number](t *testing.T, op Op, a, b, want T) {
	t.Helper()
	as, bs := slices.Repeat([]T{a}, 67), slices.Repeat([]T{b}, 67)
	for _, got := range append(apply(op, TypeOf[T](), as, bs), apply(op, TypeOf[T](), bs, as)...) {
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("%v of %T %v and %v is %v, want %v", op, a, a, b, got, want)
		}
	}
}

func checkFloats[T Number](t *testing.T, of func(float32) T) {
	nan, zero, minusZero := of(float32(math.NaN())), of(0), of(float32(math.Copysign(0, -1)))
	wantResult(t, Sum, of(1.5), of(-4), of(-2.5))
	wantResult(t, Prod, of(1.5), of(-4), of(-6))
	wantResult(t, Min, of(1.5), of(-4), of(-4))
	wantResult(t, Max, of(1.5), of(-4), of(1.5))
	wantResult(t, Min, zero, minusZero, minusZero)
	wantResult(t, Max, zero, minusZero, zero)
	wantResult(t, Max, minusZero, minusZero, minusZero)
	for _, op := range []Op{Sum, Prod, Min, Max} {
		wantResult(t, op, nan, of(1), nan)
	}
}

func TestOperators(t *testing.T) {
	checkFloats(t, func(x float32) float32 { return x })
	checkFloats(t, func(x float32) float64 { return float64(x) })
	checkFloats(t, NewFloat16)
	checkFloats(t, NewBFloat16)
	wantResult[int8](t, Sum, 100, 100, -56)
	wantResult[int](t, Prod, -3, 1<<40, -3<<40)
	wantResult[int16](t, Min, -1, 1, -1)
	wantResult[uint16](t, Min, 0xffff, 1, 1)
	wantResult[uint64](t, Max, 1<<63, 1, 1<<63)
	wantResult[uint8](t, And, 0b1100, 0b1010, 0b1000)
	wantResult[int32](t, Or, 0b1100, 0b1010, 0b1110)
	wantResult[uintptr](t, Xor, 0b1100, 0b1010, 0b0110)
	wantResult[complex64](t, Sum, 1+2i, 3+4i, 4+6i)
	wantResult[complex64](t, Prod, 1+2i, 3+4i, -5+10i)
	// A fused multiply-add would leave 2⁻⁶⁰ in the real part.
	const x = 1 + 0x1p-30
	wantResult(t, Prod, complex(x, x), complex(x, x), complex(0, 2+0x1p-28))
}

func TestLocated(t *testing.T) {
	type at = Located[float32]
	nan := float32(math.NaN())
	a := []at{{1, 5}, {2, 5}, {3, 5}, {nan, 5}, {nan, 5}}
	b := []at{{2, 4}, {1, 6}, {3, 4}, {9, 4}, {nan, 4}}
	for op, want := range map[Op]string{
		MinLoc: "[{1 5} {1 6} {3 4} {NaN 5} {NaN 4}]",
		MaxLoc: "[{2 4} {2 5} {3 4} {NaN 5} {NaN 4}]",
	} {
		for _, got := range [][]at{apply(op, Float32, a, b), apply(op, Float32, b, a)} {
			if fmt.Sprint(got) != want {
				t.Errorf("%v gives %v, want %s", op, got, want)
			}
		}
	}
	halves := apply(MinLoc, Half, []Located[Float16]{{NewFloat16(1), 0}}, []Located[Float16]{{NewFloat16(-1), 1}})
	if halves[0].Index != 1 {
		t.Errorf("MinLoc of float16 1 and -1 gives %v", halves)
	}
}

func TestLongBuffer(t *testing.T) {
	a := make([]int32, 2*vectorRun/4+19)
	for i := range a {
		a[i] = int32(i)
	}
	for i, got := range apply(Sum, Int32, a, a) {
		if got != int32(2*i) {
			t.Fatalf("element %d is %d", i, got)
		}
	}
}

func TestSupports(t *testing.T) {
	for typ := range typeCount + 1 {
		for op := range opCount + 1 {
			number := typ != Opaque && typ < typeCount
			ordered := number && typ != Complex64 && typ != Complex128
			integer := typ >= Int && typ <= Uintptr
			want := map[Op]bool{
				Sum: number, Prod: number, Min: ordered, Max: ordered, MinLoc: ordered, MaxLoc: ordered,
				And: integer, Or: integer, Xor: integer,
			}[op]
			if Supports(op, typ) != want {
				t.Errorf("Supports(%v, %v) is %v", op, typ, !want)
			}
		}
	}
}

func TestTypeOf(t *testing.T) {
	type metres float64
	type port uint16
	got := []Type{TypeOf[metres](), TypeOf[port](), TypeOf[Float16](), TypeOf[BFloat16](), TypeOf[int](), TypeOf[bool](), TypeOf[[2]int]()}
	if want := []Type{Float64, Uint16, Half, Brain, Int, Opaque, Opaque}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestStackBuffersStayOnTheStack(t *testing.T) {
	if n := testing.AllocsPerRun(10, func() {
		var a, b [40]Float16
		Apply(Sum, TypeOf[Float16](), Bytes(a[:]), Bytes(a[:]), Bytes(b[:]))
	}); n != 0 {
		t.Errorf("a call allocates %v times", n)
	}
}

func BenchmarkSum(b *testing.B) {
	for _, set := range append(instructionSets(), plainGo) {
		for _, typ := range []Type{Float32, Half, Brain} {
			for _, size := range []int{8, 8 << 10, 1 << 20} {
				b.Run(fmt.Sprintf("%s/%v/%d", set.name, typ, size), func(b *testing.B) {
					dst, x, y := make([]byte, size), bytes.Repeat([]byte{0x3c}, size), bytes.Repeat([]byte{0x3d}, size)
					b.SetBytes(int64(size))
					for b.Loop() {
						set.kernels.apply(Sum, typ, dst, x, y)
					}
				})
			}
		}
	}
}
