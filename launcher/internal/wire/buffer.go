package wire

import (
	"slices"
	"sync"
)

// pooledSize has room for all that a rank's pipe holds, after the start of a line.
const pooledSize = 72 << 10

// pooled holds the memory of output that has been written. To allocate it for each message would take the agent and
// the launcher longer than to read and write it.
var pooled = sync.Pool{New: func() any { return new([pooledSize]byte) }}

// Grow is like slices.Grow, but prefers memory that [Output.Recycle] has given back. It does so only if the bytes will
// fill half of that memory, since credit counts the length of output and not its capacity.
func Grow(data []byte, n int) []byte {
	if size := len(data) + n; size > cap(data) && size >= pooledSize/2 && size <= pooledSize {
		return append(pooled.Get().(*[pooledSize]byte)[:0], data...)
	}
	return slices.Grow(data, n)
}

// Recycle lets later output use this one's memory, to which nothing may refer any longer. A Conn does this with
// each Output that it has sent.
func (o Output) Recycle() {
	if cap(o.Data) == pooledSize {
		pooled.Put((*[pooledSize]byte)(o.Data[:pooledSize]))
	}
}
