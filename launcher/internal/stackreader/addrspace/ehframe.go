package addrspace

import (
	"bytes"
	"cmp"
	"sort"
)

const (
	maxRecord = 256 << 10
	// maxUnindexed is the most records that are searched one by one.
	maxUnindexed = 1 << 18
)

var rowCache cache[fileAddress, *row]

// An entry is what .eh_frame says about one function: its own record (the FDE), joined with the record that it shares with
// other functions (the CIE).
type entry struct {
	start, size                       uint64
	codeScale                         uint64
	dataScale                         int64
	returnColumn                      uint64
	encoding                          byte
	signal                            bool
	initialInstructions, instructions []byte
}

// rowAt returns the row of the unwind table for an address, or nil if there is none.
func (s *Space) rowAt(address uint64) *row {
	f := s.fileAt(address)
	if f == nil {
		return nil
	}
	key := fileAddress{f.id, address - f.bias}
	if r, ok := rowCache.get(key); ok {
		return r
	}
	e, err := f.entryFor(address)
	if cmp.Or(s.memory.Err(), err) != nil { // A failed read says nothing about the file, so it is not cached.
		return nil
	}
	var r *row
	if e.covers(address) {
		r = e.rowAt(address)
	}
	return rowCache.putIfAbsent(key, r)
}

// functionAt returns the start and size of the function that contains an address, or zeros if it has no unwind table.
func (s *Space) functionAt(address uint64) (start, size uint64) {
	if r := s.rowAt(address); r != nil {
		return address - r.functionOffset, r.functionSize
	}
	return 0, 0
}

func (e entry) covers(address uint64) bool { return address-e.start < e.size }

// entryFor returns the only entry that may cover an address. If there is none, it returns the zero entry.
func (f *file) entryFor(address uint64) (entry, error) {
	if f.index == 0 {
		return f.searchEntries(address)
	}
	memory := f.space.memory
	header := cursor{data: memory.Bytes(f.index, 20), at: f.index}
	version, sectionEncoding, countEncoding, tableEncoding := header.byte(), header.byte(), header.byte(), header.byte()
	header.pointer(sectionEncoding)
	count := int(int32(header.pointer(countEncoding)))
	if header.failed || version != 1 || tableEncoding != relativeToIndex|formInt32 {
		return f.searchEntries(address)
	}
	const pairSize = 8 // The index has pairs of offsets: a function's start, and its FDE.
	field := func(i int, offset uint64) uint64 {
		return f.index + uint64(memory.Int(header.at+uint64(i)*pairSize+offset))
	}
	after := sort.Search(count, func(i int) bool { return field(i, 0) > address })
	if after <= 0 {
		return entry{}, nil
	}
	return f.space.entryAt(field(after-1, 4)), nil
}

// searchEntries reads the entries one by one. It is for files that have no index, such as static programs.
func (f *file) searchEntries(address uint64) (entry, error) {
	section, err := f.section(".eh_frame")
	at := section.Addr + f.bias
	end := at + section.Size
	for n := 0; at < end && n < maxUnindexed; n++ {
		length := f.space.memory.Int(at)
		if length <= 0 {
			break
		}
		if e := f.space.entryAt(at); e.covers(address) {
			return e, nil
		}
		at += 4 + uint64(length)
	}
	return entry{}, err
}

func (s *Space) recordAt(address uint64) cursor {
	length := s.memory.Int(address)
	if length <= 0 || length > maxRecord {
		return cursor{failed: true}
	}
	return cursor{data: s.memory.Bytes(address+4, length), at: address + 4}
}

// entryAt returns the zero entry unless a valid FDE is at the address.
func (s *Space) entryAt(address uint64) entry {
	fde := s.recordAt(address)
	distance := fde.fixed(4)
	if distance == 0 {
		return entry{}
	}
	cie := s.recordAt(address + 4 - distance)
	cie.take(5) // the CIE's id and version
	augmentation, _, _ := bytes.Cut(cie.data, []byte{0})
	cie.take(uint64(len(augmentation)) + 1)
	e := entry{codeScale: cie.unsigned(), dataScale: cie.signed(), returnColumn: cie.unsigned()}
	augmented := bytes.HasPrefix(augmentation, []byte("z"))
	if augmented {
		e.augment(augmentation, cursor{data: cie.block()})
	}
	e.start, e.size = fde.pointer(e.encoding), fde.pointer(e.encoding&formMask)
	if augmented {
		fde.block()
	}
	e.initialInstructions, e.instructions = cie.data, fde.data
	if fde.failed || cie.failed {
		return entry{}
	}
	return e
}

func (e *entry) augment(letters []byte, data cursor) {
	for _, letter := range letters {
		switch letter {
		case 'R':
			e.encoding = data.byte()
		case 'P': // P and L are for handling exceptions, and are skipped.
			data.pointer(data.byte())
		case 'L':
			data.byte()
		case 'S':
			e.signal = true
		}
	}
}
