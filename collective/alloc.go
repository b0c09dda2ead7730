package collective

import (
	"unsafe"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// Alloc returns n zeroed elements in memory that the ranks of this host can read with no copy. Any part of it may be
// given to any call. A large [Reduce] or [Allreduce] is fastest when dst and src come from Alloc on every rank of the host.
//
// Alloc is not collective. The memory is outside Go's heap, and only [Free] or the end of the process releases it.
func Alloc[T any](c *Comm, n int) ([]T, error) {
	var element T
	var memory []byte
	_, err := call.TypeOf[T]()
	if err == nil {
		memory, err = c.core().Alloc(n, int(unsafe.Sizeof(element)))
	}
	if err != nil {
		return nil, c.core().ExplainAs("Alloc", err)
	}
	return elements[T](memory), nil
}

// Free releases a slice from [Alloc], which nothing may use afterwards. c may be any of this rank's communicators, even a closed one.
func Free[T any](c *Comm, buf []T) error {
	return c.core().ExplainAs("Free", c.core().Free(reduce.Bytes(buf[:cap(buf)])))
}
