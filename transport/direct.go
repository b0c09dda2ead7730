package transport

// A Placer is a connection whose network card can write a payload directly into the receiver's buffer.
type Placer interface {
	// Place is like Read, but p must have room for the whole rest of the payload, and every call must pass the same p until
	// it is full or the network is abandoned. moved reports whether the transfer has made progress.
	Place(p []byte) (n int, moved bool, err error)
}

// A Registrar is a network that must register memory with its card, and is faster if it registers a buffer only once.
type Registrar interface {
	// Keep promises that memory stays backed by the same pages until Release.
	Keep(memory []byte)
	// Release must be called before the memory is freed. It ignores memory that was not kept, and also works after Close.
	Release(memory []byte)
}
