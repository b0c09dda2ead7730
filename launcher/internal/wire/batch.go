package wire

import (
	"encoding/binary"
	"io"
	"sync"
)

const (
	// A batch is written once it has this many bytes. A launcher's has room for a Setup. An agent's takes the output of
	// many ranks, since each write may have to wake the reader.
	launcherBatchSize, agentBatchSize = 32 << 10, 1 << 20
	// longPart is the least that a batch refers to, instead of copying it.
	longPart = 32 << 10
)

// A PartsWriter is a stream that can write several slices in one system call. It may change the list, but not the bytes.
type PartsWriter interface {
	WriteParts(parts [][]byte) error
}

// batches holds the memory of what is being sent, so that no idle link keeps any.
var batches = sync.Pool{New: func() any { return new(batch) }}

// A batch gathers bytes, so that a stream gets them in few writes.
type batch struct {
	parts     [][]byte
	partsSize int
	short     []byte // copies of all that is not a long part
	inParts   int    // how much of short is among the parts. The rest follows them
}

func (b *batch) size() int { return b.partsSize + len(b.short) - b.inParts }

func (b *batch) addNumber(n int) { b.short = binary.AppendUvarint(b.short, uint64(n)) }

// add adds bytes, which must not change until the batch has been written.
func (b *batch) add(data []byte) {
	if len(data) < longPart {
		b.short = append(b.short, data...)
		return
	}
	b.partsSize = b.size() + len(data)
	b.closePart()
	b.parts = append(b.parts, data)
}

func (b *batch) closePart() {
	if len(b.short) > b.inParts {
		b.parts, b.inParts = append(b.parts, b.short[b.inParts:]), len(b.short)
	}
}

// flush writes the batch and empties it.
func (b *batch) flush(to io.Writer) error {
	b.closePart()
	err := writeParts(to, b.parts)
	clear(b.parts)
	*b = batch{parts: b.parts[:0], short: b.short[:0]}
	return err
}

func writeParts(to io.Writer, parts [][]byte) error {
	if w, ok := to.(PartsWriter); ok && len(parts) > 1 {
		return w.WriteParts(parts)
	}
	for _, part := range parts {
		if _, err := to.Write(part); err != nil {
			return err
		}
	}
	return nil
}
