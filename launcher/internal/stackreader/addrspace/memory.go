package addrspace

import (
	"encoding/binary"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

const (
	blockSize = 1 << 10
	// maxBytesRead is the most that one Memory reads. It ends any walk, wherever the pointers lead.
	maxBytesRead = 16 << 20
)

var errTooMuchRead = errors.New("it would take too much reading")

// A ProcessReader reads the memory of the process with this id, or of the process that has a thread with this id.
// It avoids /proc/PID/mem, through which a wild pointer could reach a device's registers.
type ProcessReader int

// ReadAt implements io.ReaderAt.
func (pid ProcessReader) ReadAt(p []byte, address int64) (int, error) {
	local := unix.Iovec{Base: &p[0]}
	local.SetLen(len(p))
	n, err := unix.ProcessVMReadv(int(pid), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(p)}}, 0)
	if err == nil && n < len(p) {
		err = unix.EFAULT
	}
	return max(n, 0), err
}

// A Memory caches a process's memory, so that each part stays as it was when it was first read.
// A read that fails gives zeros, and leaves an error for [Memory.Err].
type Memory struct {
	source io.ReaderAt
	blocks map[uint64][]byte
	err    error

	// copied is a range that was captured earlier. It is used in preference to the source.
	copied   []byte
	copiedAt uint64
}

// NewMemory returns an empty cache of the memory that source reads.
func NewMemory(source io.ReaderAt) *Memory {
	return &Memory{source: source, blocks: map[uint64][]byte{}}
}

// Fresh returns an empty cache of the same memory.
func (m *Memory) Fresh() *Memory { return NewMemory(m.source) }

// WithCopy is like Fresh, but the new cache has data at address, whatever the process has written there since.
func (m *Memory) WithCopy(address uint64, data []byte) *Memory {
	fresh := m.Fresh()
	fresh.copiedAt, fresh.copied = address, data
	return fresh
}

// Err returns the first error since it was last called.
func (m *Memory) Err() error {
	err := m.err
	m.err = nil
	return err
}

// ReadAt implements io.ReaderAt.
func (m *Memory) ReadAt(p []byte, address int64) (int, error) {
	for n := 0; n < len(p); {
		at := uint64(address) + uint64(n)
		if offset := at - m.copiedAt; offset < uint64(len(m.copied)) {
			n += copy(p[n:], m.copied[offset:])
			continue
		}
		block, err := m.block(at - at%blockSize)
		if err != nil {
			return n, err
		}
		n += copy(p[n:], block[at%blockSize:])
	}
	return len(p), nil
}

func (m *Memory) block(start uint64) ([]byte, error) {
	if block, ok := m.blocks[start]; ok {
		return block, nil
	}
	if len(m.blocks)*blockSize >= maxBytesRead {
		return nil, errTooMuchRead
	}
	block := make([]byte, blockSize)
	if _, err := m.source.ReadAt(block, int64(start)); err != nil {
		return nil, err
	}
	m.blocks[start] = block
	return block, nil
}

// Bytes returns size bytes. The caller must limit a size that comes from the process.
func (m *Memory) Bytes(address uint64, size int) []byte {
	data := make([]byte, size)
	if m.err == nil {
		_, m.err = m.ReadAt(data, int64(address))
	}
	return data
}

// Word returns a pointer or another number of 64 bits.
func (m *Memory) Word(address uint64) uint64 { return binary.LittleEndian.Uint64(m.Bytes(address, 8)) }

// Int returns a C int.
func (m *Memory) Int(address uint64) int {
	return int(int32(binary.LittleEndian.Uint32(m.Bytes(address, 4))))
}
