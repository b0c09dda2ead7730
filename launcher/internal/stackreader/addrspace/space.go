// Package addrspace unwinds the stacks of compiled code on amd64 and arm64, and names their functions.
//
// It builds no index of a file, since a library may have a million functions of which a stack has ten. Unwinding
// searches the index that is in the process's memory, naming passes once over the symbols, and only the results are cached.
package addrspace

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"hash/fnv"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
)

// headSize is how much of a file's start identifies it. That covers the build id, and nearly always the program headers.
const headSize = 2 << 10

// A Space is the address space of a process. It serves one read of the process's stacks, on one goroutine.
type Space struct {
	proc     string // the process's directory in /proc
	memory   *Memory
	mappings []mapping // sorted by address

	// MainStackStart and MainStackEnd bound the main thread's stack, as far as it has ever grown.
	MainStackStart, MainStackEnd uint64
}

type mapping struct {
	start, end uint64
	executable bool
	file       *file // nil for anonymous memory
}

// A file is a program or a library, as seen from one mapping of its code.
// Each mapping has its own, because a process may map one file several times, and as data too.
type file struct {
	space         *Space
	path          string
	inode         string
	headerAt      uint64 // an address at which the file's first byte is mapped
	start, offset uint64 // the mapping's address, and its offset in the file

	// load sets these.
	head   []byte
	header elf.Header64
	id     fileID // 0 unless the mapping holds the code of an ELF file
	bias   uint64 // turns an address in the file's own numbering into one in the process
	index  uint64 // the address of .eh_frame_hdr, or 0
}

// A fileID is the same in every process that loads a file, and changes when the file is rebuilt.
type fileID uint64

// Open reads the memory map of the process that has a live thread with this id.
func Open(id int) (*Space, error) {
	s := &Space{proc: "/proc/" + strconv.Itoa(id), memory: NewMemory(ProcessReader(id))}
	text, err := os.ReadFile(s.proc + "/maps")
	s.parseMaps(string(text))
	return s, err
}

// Memory returns an empty cache of the process's memory.
func (s *Space) Memory() *Memory { return s.memory.Fresh() }

func (s *Space) parseMaps(text string) {
	hex := func(digits string) uint64 {
		n, _ := strconv.ParseUint(digits, 16, 64)
		return n
	}
	headers := map[string]uint64{} // by path
	for line := range strings.Lines(text) {
		var fields [5]string // addresses, permissions, offset, device, inode
		for i := range fields {
			fields[i], line, _ = strings.Cut(line, " ")
		}
		low, high, _ := strings.Cut(fields[0], "-")
		m := mapping{start: hex(low), end: hex(high), executable: strings.Contains(fields[1], "x")}
		path, offset := strings.TrimSpace(line), hex(fields[2])
		if offset == 0 && (strings.HasPrefix(path, "/") || path == vdso) {
			headers[path] = m.start
		}
		if headerAt, ok := headers[path]; ok {
			m.file = &file{space: s, path: path, inode: fields[3] + " " + fields[4], headerAt: headerAt, start: m.start, offset: offset}
		}
		if path == "[stack]" {
			s.MainStackStart, s.MainStackEnd = m.start, m.end
		}
		s.mappings = append(s.mappings, m)
	}
}

// mappingAt returns the zero mapping for an address that is not mapped.
func (s *Space) mappingAt(address uint64) mapping {
	i, _ := slices.BinarySearchFunc(s.mappings, address, func(m mapping, address uint64) int {
		if m.end <= address {
			return -1
		}
		return 1
	})
	if i == len(s.mappings) || address < s.mappings[i].start {
		return mapping{}
	}
	return s.mappings[i]
}

// fileAt returns the ELF file whose code contains an address, or nil.
func (s *Space) fileAt(address uint64) *file {
	m := s.mappingAt(address)
	if m.file == nil || !m.executable {
		return nil
	}
	if err := m.file.load(); err != nil || m.file.id == 0 {
		return nil
	}
	return m.file
}

// load reads the file's headers from the process, unless it has done so already.
func (f *file) load() error {
	if f.head != nil {
		return nil
	}
	head := make([]byte, headSize)
	if _, err := f.space.memory.ReadAt(head, int64(f.headerAt)); err != nil {
		return err
	}
	f.head = head
	if !bytes.HasPrefix(head, []byte(elf.ELFMAG)) || elf.Class(head[elf.EI_CLASS]) != elf.ELFCLASS64 {
		return nil
	}
	_, _ = binary.Decode(head, binary.LittleEndian, &f.header) // head is longer than a header
	segments, err := f.programHeaders()
	if err != nil {
		return err
	}
	isCode := false
	for _, segment := range segments {
		switch elf.ProgType(segment.Type) {
		case elf.PT_LOAD:
			// Segments are in order, so the mapping belongs to the last executable one that starts in or before its first page.
			if elf.ProgFlag(segment.Flags)&elf.PF_X != 0 && segment.Off < f.offset+uint64(os.Getpagesize()) {
				isCode, f.bias = true, (f.start-f.offset)-(segment.Vaddr-segment.Off)
			}
		case elf.PT_GNU_EH_FRAME:
			f.index = segment.Vaddr
		}
	}
	if f.index != 0 {
		f.index += f.bias
	}
	if isCode {
		identity := fnv.New64a()
		_, _ = identity.Write(append([]byte(f.inode), head...))
		f.id = fileID(identity.Sum64() | 1)
	}
	return nil
}

// programHeaders opens the file only if the headers are not at its start, as when a tool such as patchelf has moved them.
func (f *file) programHeaders() ([]elf.Prog64, error) {
	if segments, err := readRecords[elf.Prog64](bytes.NewReader(f.head), f.header.Phoff, f.header.Phnum); err == nil {
		return segments, nil
	}
	c, err := f.open()
	if err != nil {
		return nil, err
	}
	defer c.close()
	return readRecords[elf.Prog64](c.reader, f.header.Phoff, f.header.Phnum)
}

// readRecords reads a table of headers. debug/elf cannot, because it refuses the part of a file that is in memory.
func readRecords[T elf.Prog64 | elf.Section64](from io.ReaderAt, offset uint64, count uint16) ([]T, error) {
	records := make([]T, count)
	if int64(offset) < 0 {
		return records, errors.New("an ELF header is damaged")
	}
	return records, binary.Read(io.NewSectionReader(from, int64(offset), int64(binary.Size(records))), binary.LittleEndian, records)
}
