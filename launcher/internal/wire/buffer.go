package wire

import "sync"

const (
	// readSize is all that a rank's pipe holds.
	readSize = 64 << 10
	// pooledSize has room for one read, after the start of a line.
	pooledSize = readSize + 8<<10
)

// pooled holds the memory of output that has been written. To allocate it for each message would take the agent and
// the launcher longer than to read and write it. It is used only for bytes that fill half of it, since credit counts the length of
// output and not its capacity.
var pooled = sync.Pool{New: func() any { return new([pooledSize]byte) }}

// AppendRead calls read once, and appends what that has read to data. Where it can, it moves data in front of a long read,
// instead of copying the read.
func AppendRead(data []byte, read func(into []byte) (n int)) []byte {
	buffer := pooled.Get().(*[pooledSize]byte)
	start := min(len(data), pooledSize-readSize)
	end := start + read(buffer[start:start+readSize])
	if start == len(data) && end >= pooledSize/2 {
		copy(buffer[:], data)
		return buffer[:end]
	}
	defer pooled.Put(buffer)
	return append(data, buffer[start:end]...)
}

// allocate returns memory for a message's bytes, which need not be zero.
func allocate(size int) []byte {
	if size >= pooledSize/2 && size <= pooledSize {
		return pooled.Get().(*[pooledSize]byte)[:size]
	}
	return make([]byte, size)
}

// Recycle lets later output use this one's memory, to which nothing may refer any longer. A Conn does this with
// each Output that it has sent.
func (o Output) Recycle() {
	if cap(o.Data) == pooledSize {
		pooled.Put((*[pooledSize]byte)(o.Data[:pooledSize]))
	}
}
