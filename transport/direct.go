package transport

// A Placer is a connection whose device can write a payload by itself.
type Placer interface {
	// Place is Read for all that remains of a payload, where p stays the same until it is full or the network is abandoned.
	// It also reports whether the transfer has come any further.
	Place(p []byte) (n int, moved bool, err error)
}

// A Registrar is a network that must register memory with its device, and gains by doing so only once.
type Registrar interface {
	// Keep promises that memory has the same pages until Release.
	Keep(memory []byte)
	// Release comes before they are freed. It ignores memory that was not kept, and works after Close too.
	Release(memory []byte)
}
