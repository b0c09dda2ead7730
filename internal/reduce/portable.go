package reduce

import "unsafe"

// portable holds the plain Go kernels, which are the specification of the others.
var portable = portableKernels()

func portableKernels() *kernelSet {
	set := new(kernelSet)
	addInteger[int](set)
	addInteger[int8](set)
	addInteger[int16](set)
	addInteger[int32](set)
	addInteger[int64](set)
	addInteger[uint](set)
	addInteger[uint8](set)
	addInteger[uint16](set)
	addInteger[uint32](set)
	addInteger[uint64](set)
	addInteger[uintptr](set)
	addReal[float32](set)
	addReal[float64](set)
	addNarrow(set, NewFloat16, Float16.Float32)
	addNarrow(set, NewBFloat16, BFloat16.Float32)
	set[Sum][Complex64], set[Prod][Complex64] = sum[complex64], product[complex64]
	set[Sum][Complex128], set[Prod][Complex128] = sum[complex128], productComplex128
	return set
}

func addReal[T Real](set *kernelSet) {
	t := TypeOf[T]()
	set[Sum][t], set[Prod][t], set[Min][t], set[Max][t] = sum[T], product[T], minimum[T], maximum[T]
	addLocated(set, func(x T) T { return x })
}

func addInteger[T Integer](set *kernelSet) {
	addReal[T](set)
	t := TypeOf[T]()
	set[And][t], set[Or][t], set[Xor][t] = and[T], or[T], xor[T]
}

// addNarrow adds the kernels of a 16-bit float, which compute in float32 and round once.
func addNarrow[T ~uint16](set *kernelSet, narrow func(float32) T, widen func(T) float32) {
	through := func(op func(x, y float32) float32) kernel {
		return func(dst, a, b unsafe.Pointer, size int) {
			d, x, y := operands[T](dst, a, b, size)
			for i := range d {
				d[i] = narrow(op(widen(x[i]), widen(y[i])))
			}
		}
	}
	t := TypeOf[T]()
	set[Sum][t] = through(func(x, y float32) float32 { return x + y })
	set[Prod][t] = through(func(x, y float32) float32 { return x * y })
	set[Min][t] = through(func(x, y float32) float32 { return min(x, y) })
	set[Max][t] = through(func(x, y float32) float32 { return max(x, y) })
	addLocated(set, widen)
}

// addLocated adds MinLoc and MaxLoc for values that compare as their keys do.
func addLocated[T, Key Real](set *kernelSet, key func(T) Key) {
	extreme := func(least bool) kernel {
		return func(dst, a, b unsafe.Pointer, size int) {
			d, x, y := operands[Located[T]](dst, a, b, size)
			for i := range d {
				p, q := key(x[i].Value), key(y[i].Value)
				first := x[i].Index <= y[i].Index
				switch {
				case isNaN(p) != isNaN(q):
					first = isNaN(p)
				case p < q || p > q:
					first = (p < q) == least
				}
				if first {
					d[i] = x[i]
				} else {
					d[i] = y[i]
				}
			}
		}
	}
	t := TypeOf[T]()
	set[MinLoc][t], set[MaxLoc][t] = extreme(true), extreme(false)
}

func isNaN[T Real](x T) bool { return x != x }

func operands[T any](dst, a, b unsafe.Pointer, size int) (d, x, y []T) {
	n := size / int(unsafe.Sizeof(d[0]))
	return unsafe.Slice((*T)(dst), n), unsafe.Slice((*T)(a), n), unsafe.Slice((*T)(b), n)
}

func sum[T Number](dst, a, b unsafe.Pointer, size int) {
	d, x, y := operands[T](dst, a, b, size)
	for i := range d {
		d[i] = x[i] + y[i]
	}
}

func product[T Number](dst, a, b unsafe.Pointer, size int) {
	d, x, y := operands[T](dst, a, b, size)
	for i := range d {
		d[i] = x[i] * y[i]
	}
}

// productComplex128 rounds each partial product, or arm64 would fuse them and give other bits than amd64.
func productComplex128(dst, a, b unsafe.Pointer, size int) {
	d, x, y := operands[complex128](dst, a, b, size)
	for i := range d {
		p, q := x[i], y[i]
		d[i] = complex(float64(real(p)*real(q))-float64(imag(p)*imag(q)), float64(real(p)*imag(q))+float64(imag(p)*real(q)))
	}
}

func minimum[T Real](dst, a, b unsafe.Pointer, size int) {
	d, x, y := operands[T](dst, a, b, size)
	for i := range d {
		d[i] = min(x[i], y[i])
	}
}

func maximum[T Real](dst, a, b unsafe.Pointer, size int) {
	d, x, y := operands[T](dst, a, b, size)
	for i := range d {
		d[i] = max(x[i], y[i])
	}
}

func and[T Integer](dst, a, b unsafe.Pointer, size int) {
	d, x, y := operands[T](dst, a, b, size)
	for i := range d {
		d[i] = x[i] & y[i]
	}
}

func or[T Integer](dst, a, b unsafe.Pointer, size int) {
	d, x, y := operands[T](dst, a, b, size)
	for i := range d {
		d[i] = x[i] | y[i]
	}
}

func xor[T Integer](dst, a, b unsafe.Pointer, size int) {
	d, x, y := operands[T](dst, a, b, size)
	for i := range d {
		d[i] = x[i] ^ y[i]
	}
}
