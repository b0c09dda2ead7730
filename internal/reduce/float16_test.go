package reduce

import (
	"math"
	"testing"
)

// checkFormat tries every value of a 16-bit float, the points halfway to the next, and the float32s beside those.
func checkFormat[T ~uint16](t *testing.T, fractionBits, bias int, narrow func(float32) T, widen func(T) float32) {
	value := func(bits T) float64 {
		exponent, fraction := int(bits)>>fractionBits, int(bits)&(1<<fractionBits-1)
		if exponent > 0 {
			fraction += 1 << fractionBits
		}
		return math.Ldexp(float64(fraction), max(exponent, 1)-bias-fractionBits)
	}
	want := func(x float32, bits T) {
		if got, negated := narrow(x), narrow(-x); got != bits || negated != bits|0x8000 {
			t.Fatalf("±%g narrows to %#x and %#x, want %#x", x, uint16(got), uint16(negated), uint16(bits))
		}
	}
	infinity, inf := T(0x8000-1<<fractionBits), float32(math.Inf(1))
	for bits := range infinity {
		exact, halfway := float32(value(bits)), float32((value(bits)+value(bits+1))/2)
		if widen(bits) != exact || math.Float32bits(widen(bits|0x8000)) != math.Float32bits(-exact) {
			t.Fatalf("%#x widens to %g, want %g", uint16(bits), widen(bits), exact)
		}
		want(exact, bits)
		want(math.Nextafter32(halfway, 0), bits)
		want(halfway, bits+bits&1)
		want(math.Nextafter32(halfway, inf), bits+1)
	}
	want(inf, infinity)
	want(math.MaxFloat32, infinity)
	if widen(infinity) != inf {
		t.Errorf("infinity widens to %g", widen(infinity))
	}
	for _, nan := range []uint32{0x7f800001, 0x7fc00000, 0xffffffff} {
		if got := widen(narrow(math.Float32frombits(nan))); !isNaN(got) {
			t.Errorf("the NaN %#x becomes %g", nan, got)
		}
	}
}

func TestFloat16(t *testing.T)  { checkFormat(t, 10, 15, NewFloat16, Float16.Float32) }
func TestBFloat16(t *testing.T) { checkFormat(t, 7, 127, NewBFloat16, BFloat16.Float32) }
