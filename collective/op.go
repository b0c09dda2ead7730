package collective

import "github.com/gorun-hpc/gorun/internal/reduce"

// Number is the set of element types that the operators work on. It includes [Float16] and [BFloat16].
type Number interface {
	Real | ~complex64 | ~complex128
}

// Real is the set of numbers that have an order.
type Real interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr | ~float32 | ~float64
}

// An Op says how a reduction combines two elements. For any other way, see [AllreduceFunc].
type Op uint8

// The operators. Integers wrap round. Min and Max propagate NaN and are not for complex numbers. The last three are for integers.
const (
	Sum  = Op(reduce.Sum)
	Prod = Op(reduce.Prod)
	Min  = Op(reduce.Min)
	Max  = Op(reduce.Max)
	And  = Op(reduce.And)
	Or   = Op(reduce.Or)
	Xor  = Op(reduce.Xor)
)

// String returns the operator's name.
func (op Op) String() string { return reduce.Op(op).String() }

// Float16 holds the bits of an IEEE 754 half-precision number. Its method Float32 returns the value.
// Reductions compute in float32 and round after each step.
type Float16 = reduce.Float16

// BFloat16 is like [Float16] for the format that keeps the upper half of a float32.
type BFloat16 = reduce.BFloat16

// NewFloat16 returns the Float16 nearest to x.
func NewFloat16(x float32) Float16 { return reduce.NewFloat16(x) }

// NewBFloat16 returns the BFloat16 nearest to x.
func NewBFloat16(x float32) BFloat16 { return reduce.NewBFloat16(x) }

// Located is a value and where it was found, such as a rank or a position.
type Located[T Real] struct {
	Value T
	Index int
}

// MinLoc is a function for [AllreduceFunc], [ReduceFunc] and [ScanFunc] that keeps the least value. NaN wins, and ties go to the lower index.
func MinLoc[T Real](dst, a, b []Located[T]) {
	reduce.Apply(reduce.MinLoc, reduce.TypeOf[T](), reduce.Bytes(dst), reduce.Bytes(a), reduce.Bytes(b))
}

// MaxLoc is like [MinLoc] but keeps the greatest value.
func MaxLoc[T Real](dst, a, b []Located[T]) {
	reduce.Apply(reduce.MaxLoc, reduce.TypeOf[T](), reduce.Bytes(dst), reduce.Bytes(a), reduce.Bytes(b))
}
