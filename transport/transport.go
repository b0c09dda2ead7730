// Package transport defines how bytes move between two ranks. Its subpackages do the moving: shm within a host, tcp and ucx
// between hosts, and cudaipc between GPUs.
//
// They exist for package collective, which is what programs should use. Their API may change in any release.
package transport

// A Header starts every frame. A transport reads only Length, and carries the other fields unchanged.
// Its layout in memory is its layout on the wire, which is little-endian on every supported machine.
type Header struct {
	Length  uint64 // bytes of payload that follow
	Kind    uint32
	Context uint32
	Tag     int32
	Serial  uint32
	Label   [2]uint64
}

// A Frame is a header and its payload on their way out.
type Frame struct {
	Header
	Payload []byte // Length bytes
	Sent    int    // the transport's own record of how far it has come; 0 in a new frame
}

// A Conn carries frames to and from one peer, in order. No method blocks, and only one may run at a time.
// An error is permanent, and is returned only after everything that arrived before it has been read.
type Conn interface {
	// Send takes as much of f as there is room for, and reports whether it took any and whether it has all.
	// Until then the caller keeps the payload unchanged and offers no other frame.
	Send(f *Frame) (moved, done bool)
	// Next fills in the next frame's header, if one has arrived. The last frame's payload must have been read.
	Next(h *Header) (bool, error)
	// Read copies what has arrived of the current payload. p must be no longer than what remains of it.
	Read(p []byte) (int, error)
	// Ready reports, with no system call, whether Next or Read is known to have something to return.
	Ready() bool
}

// A Placer is a connection whose network card can write a payload directly into the receiver's buffer.
type Placer interface {
	// Place is like Read, but p must have room for the whole rest of the payload, and every call must pass the same p until
	// it is full or the network is abandoned. moved reports whether the transfer has made progress.
	Place(p []byte) (n int, moved bool, err error)
}
