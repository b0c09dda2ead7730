package reduce

import (
	"fmt"
	"reflect"
)

// Integer is the set of element types that the bit operators accept.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

// Real is the set of element types that have an order. It holds Float16 and BFloat16, as ~uint16.
type Real interface {
	Integer | ~float32 | ~float64
}

// Number is the set of element types that can be reduced.
type Number interface {
	Real | ~complex64 | ~complex128
}

// A Type identifies an element type. Ranks and agents exchange its values, so renumbering them needs a new
// bootstrap.Version.
type Type uint8

// The element types. Opaque stands for every type that is not a number.
const (
	Opaque Type = iota
	Int
	Int8
	Int16
	Int32
	Int64
	Uint
	Uint8
	Uint16
	Uint32
	Uint64
	Uintptr
	Float32
	Float64
	Complex64
	Complex128
	Half  // Float16
	Brain // BFloat16
	typeCount
)

var types = [typeCount]struct {
	name string
	size int
}{
	Opaque: {"bytes", 1},
	Int:    {"int", 8}, Int8: {"int8", 1}, Int16: {"int16", 2}, Int32: {"int32", 4}, Int64: {"int64", 8},
	Uint: {"uint", 8}, Uint8: {"uint8", 1}, Uint16: {"uint16", 2}, Uint32: {"uint32", 4}, Uint64: {"uint64", 8},
	Uintptr: {"uintptr", 8},
	Float32: {"float32", 4}, Float64: {"float64", 8},
	Complex64: {"complex64", 8}, Complex128: {"complex128", 16},
	Half: {"float16", 2}, Brain: {"bfloat16", 2},
}

var typeOfKind = [32]Type{
	reflect.Int: Int, reflect.Int8: Int8, reflect.Int16: Int16, reflect.Int32: Int32, reflect.Int64: Int64,
	reflect.Uint: Uint, reflect.Uint8: Uint8, reflect.Uint16: Uint16, reflect.Uint32: Uint32, reflect.Uint64: Uint64,
	reflect.Uintptr: Uintptr,
	reflect.Float32: Float32, reflect.Float64: Float64,
	reflect.Complex64: Complex64, reflect.Complex128: Complex128,
}

// TypeOf returns the code of T, or of its underlying type if T is named. It does not allocate.
func TypeOf[T any]() Type {
	t := typeOfKind[reflect.TypeFor[T]().Kind()]
	if t == Uint16 {
		switch any((*T)(nil)).(type) {
		case *Float16:
			return Half
		case *BFloat16:
			return Brain
		}
	}
	return t
}

// Size returns the bytes in one value of type t, which is 1 for Opaque.
func (t Type) Size() int { return types[t].size }

func (t Type) String() string {
	if t >= typeCount {
		return fmt.Sprintf("type %d", uint8(t))
	}
	return types[t].name
}

// An Op identifies an operator. As for Type, renumbering its values needs a new bootstrap.Version.
type Op uint8

// The operators. None marks a call that reduces nothing and Custom a user's function; neither has a kernel.
const (
	None Op = iota
	Sum     // integers wrap around
	Prod
	Min // NaN wins, and -0 is below +0
	Max
	And
	Or
	Xor
	MinLoc // on Located elements; NaN wins, and ties (+0 and -0 too) go to the lower index
	MaxLoc
	Custom
	opCount
)

var opNames = [opCount]string{"none", "Sum", "Prod", "Min", "Max", "And", "Or", "Xor", "MinLoc", "MaxLoc", "a custom function"}

func (op Op) String() string {
	if op >= opCount {
		return fmt.Sprintf("operator %d", uint8(op))
	}
	return opNames[op]
}

// Located is the element of MinLoc and MaxLoc. Any struct with this layout will do.
type Located[T Real] struct {
	Value T
	Index int
}
