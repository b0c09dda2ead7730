package reduce

import (
	"math"
	"strconv"
)

// Float16 holds the bits of an IEEE 754 half-precision number.
type Float16 uint16

// BFloat16 holds the upper 16 bits of a float32.
type BFloat16 uint16

const (
	signBit32  = 1 << 31
	infinity32 = 0xff << 23
	infinity16 = 0x1f << 10
	// rebias is the difference between the exponent biases of float32 and float16, in float32's position.
	rebias = (127 - 15) << 23
)

// NewFloat16 rounds x to the nearest Float16, with ties to even.
func NewFloat16(x float32) Float16 {
	bits := math.Float32bits(x)
	sign := Float16(bits & signBit32 >> 16)
	bits &^= signBit32
	switch size := math.Float32frombits(bits); {
	case bits > infinity32:
		return sign | infinity16 | 1<<9 | Float16(bits>>13&0x3ff)
	case size >= 0x1p16:
		return sign | infinity16
	case size < 0x1p-14:
		// Next to 0.5 a float32 counts in steps of 2⁻²⁴, as subnormal float16s do, so the sum does the rounding.
		return sign | Float16(math.Float32bits(size+0.5)-math.Float32bits(0.5))
	}
	return sign | Float16(roundOff(bits-rebias, 13))
}

// Float32 returns the value of h, exactly.
func (h Float16) Float32() float32 {
	sign, bits := uint32(h>>15)<<31, uint32(h&0x7fff)
	switch {
	case bits >= infinity16:
		bits = bits<<13 | infinity32
	case bits < 1<<10:
		bits = math.Float32bits(float32(bits) * 0x1p-24)
	default:
		bits = bits<<13 + rebias
	}
	return math.Float32frombits(sign | bits)
}

func (h Float16) String() string { return strconv.FormatFloat(float64(h.Float32()), 'g', -1, 32) }

// NewBFloat16 rounds x to the nearest BFloat16, with ties to even.
func NewBFloat16(x float32) BFloat16 {
	bits := math.Float32bits(x)
	if isNaN(x) {
		return BFloat16(bits>>16 | 1<<6)
	}
	return BFloat16(roundOff(bits, 16))
}

// Float32 returns the value of b, exactly.
func (b BFloat16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }

func (b BFloat16) String() string { return strconv.FormatFloat(float64(b.Float32()), 'g', -1, 32) }

// roundOff drops the low n bits, rounding to nearest with ties to even. A carry steps into the exponent, as it should.
func roundOff(bits uint32, n uint) uint32 {
	return (bits + 1<<(n-1) - 1 + bits>>n&1) >> n
}
