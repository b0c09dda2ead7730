package shm

// Relax tells the CPU that this is a spin loop, which leaves more of the core to its other thread.
func Relax()
