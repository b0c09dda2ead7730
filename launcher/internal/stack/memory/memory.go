// Package memory reads another process's memory while it runs.
package memory

import (
	"encoding/binary"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

const (
	blockSize = 1 << 10
	// maxBytesRead is the most that one View reads. It ends any walk, wherever the pointers lead.
	maxBytesRead = 16 << 20
)

var errTooMuchRead = errors.New("it would take too much reading")

// Process reads the memory of the process with this id, or of the process that has a thread with this id.
// It avoids /proc/PID/mem, through which a wild pointer could reach a device's registers.
type Process int

// ReadAt implements io.ReaderAt.
func (pid Process) ReadAt(p []byte, address int64) (int, error) {
	local := unix.Iovec{Base: &p[0]}
	local.SetLen(len(p))
	n, err := unix.ProcessVMReadv(int(pid), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(p)}}, 0)
	if err == nil && n < len(p) {
		err = unix.EFAULT
	}
	return max(n, 0), err
}

// A View caches a process's memory, so that each part stays as it was when it was first read.
// A read that fails gives zeros, and leaves an error for [View.Err].
type View struct {
	source io.ReaderAt
	blocks map[uint64][]byte
	err    error

	// copied is a range that was captured earlier. It is used in preference to the source.
	copied   []byte
	copiedAt uint64
}

// New returns an empty view of the memory that source reads.
func New(source io.ReaderAt) *View { return &View{source: source, blocks: map[uint64][]byte{}} }

// Fresh returns an empty view of the same process.
func (v *View) Fresh() *View { return New(v.source) }

// WithCopy is like Fresh, but the new view has data at address, whatever the process has written there since.
func (v *View) WithCopy(address uint64, data []byte) *View {
	fresh := v.Fresh()
	fresh.copiedAt, fresh.copied = address, data
	return fresh
}

// Err returns the first error since it was last called.
func (v *View) Err() error {
	err := v.err
	v.err = nil
	return err
}

// ReadAt implements io.ReaderAt.
func (v *View) ReadAt(p []byte, address int64) (int, error) {
	for n := 0; n < len(p); {
		at := uint64(address) + uint64(n)
		if offset := at - v.copiedAt; offset < uint64(len(v.copied)) {
			n += copy(p[n:], v.copied[offset:])
			continue
		}
		block, err := v.block(at - at%blockSize)
		if err != nil {
			return n, err
		}
		n += copy(p[n:], block[at%blockSize:])
	}
	return len(p), nil
}

func (v *View) block(start uint64) ([]byte, error) {
	if block, ok := v.blocks[start]; ok {
		return block, nil
	}
	if len(v.blocks)*blockSize >= maxBytesRead {
		return nil, errTooMuchRead
	}
	block := make([]byte, blockSize)
	if _, err := v.source.ReadAt(block, int64(start)); err != nil {
		return nil, err
	}
	v.blocks[start] = block
	return block, nil
}

// Bytes returns size bytes. The caller must limit a size that comes from the process.
func (v *View) Bytes(address uint64, size int) []byte {
	data := make([]byte, size)
	if v.err == nil {
		_, v.err = v.ReadAt(data, int64(address))
	}
	return data
}

// Word returns a pointer or another number of 64 bits.
func (v *View) Word(address uint64) uint64 { return binary.LittleEndian.Uint64(v.Bytes(address, 8)) }

// Int returns a C int.
func (v *View) Int(address uint64) int {
	return int(int32(binary.LittleEndian.Uint32(v.Bytes(address, 4))))
}
