package shm

// Relax tells the CPU that this is a spin loop, which leaves more of the core to its other thread.
func Relax()

// prefetchForWrite starts to bring a cell to this CPU's cache, and does not wait for it.
//
//go:noescape
func prefetchForWrite(c *cell)
