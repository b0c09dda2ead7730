package addrspace

import "encoding/binary"

// A cursor reads numbers in DWARF's encodings. After the end of the data or an unknown encoding, it sets failed and returns
// zeros.
type cursor struct {
	data   []byte
	at     uint64 // the address of data[0]
	failed bool
}

// The encodings of pointers, DW_EH_PE_*. The low four bits give the format. The high ones say what the value is relative
// to: its own address (pcrel), or the start of the index in .eh_frame_hdr (datarel).
const (
	formWord, formULEB, formUint16, formUint32, formUint64 = 0, 1, 2, 3, 4
	formSLEB, formInt16, formInt32, formInt64              = 9, 10, 11, 12
	formMask                                               = 0x0f
	relativeToItself, relativeToIndex                      = 0x10, 0x30
)

func (c *cursor) more() bool { return len(c.data) > 0 }

func (c *cursor) fail() { c.data, c.failed = nil, true }

func (c *cursor) take(n uint64) []byte {
	if n > uint64(len(c.data)) {
		c.fail()
		return nil
	}
	taken := c.data[:n]
	c.data, c.at = c.data[n:], c.at+n
	return taken
}

// fixed reads a little-endian number of size bytes.
func (c *cursor) fixed(size uint64) uint64 {
	var word [8]byte
	copy(word[:], c.take(size))
	return binary.LittleEndian.Uint64(word[:])
}

func (c *cursor) byte() byte { return byte(c.fixed(1)) }

// unsigned reads a ULEB128 number, which is encoded like Go's varint.
func (c *cursor) unsigned() uint64 {
	value, n := binary.Uvarint(c.data)
	if n <= 0 {
		c.fail()
		return 0
	}
	c.take(uint64(n))
	return value
}

// signed reads an SLEB128 number. Each byte holds seven bits, and the highest bit that was read is the sign.
func (c *cursor) signed() int64 {
	start := c.at
	value := c.unsigned()
	unused := 64 - min(7*(c.at-start), 64)
	return int64(value<<unused) >> unused
}

// block reads a length, and returns that many bytes.
func (c *cursor) block() []byte { return c.take(c.unsigned()) }

// pointer reads a value in a DW_EH_PE_* encoding. It adds the base only for relativeToItself, and leaves any other to the caller.
func (c *cursor) pointer(encoding byte) uint64 {
	var base uint64
	if encoding&0x70 == relativeToItself {
		base = c.at
	}
	switch encoding & formMask {
	case formWord, formUint64, formInt64:
		return base + c.fixed(8)
	case formULEB:
		return base + c.unsigned()
	case formSLEB:
		return base + uint64(c.signed())
	case formUint16:
		return base + c.fixed(2)
	case formInt16:
		return base + uint64(int16(c.fixed(2)))
	case formUint32:
		return base + c.fixed(4)
	case formInt32:
		return base + uint64(int32(c.fixed(4)))
	}
	c.fail()
	return 0
}
