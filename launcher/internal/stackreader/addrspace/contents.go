package addrspace

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
)

const (
	// vdso is the kernel's own library. It has no file, but all of it is in memory.
	vdso     = "[vdso]"
	vdsoSize = 1 << 20
	// maxName is the most bytes of a mangled name that are read.
	maxName = 4 << 10
)

var errReplaced = errors.New("the file has been replaced or removed since it was loaded")

// contents is an open ELF file. Unlike the process's memory, it has the section headers and the full symbol table.
type contents struct {
	reader   io.ReaderAt
	sections []elf.Section64
	close    func()
	// err is the first read error. If it is set, what has been read says nothing about the file and must not be cached.
	err error
}

// open opens the file that the process has loaded. It returns errReplaced if no path leads to that file any more.
// A path is accepted only if the file there begins with the same bytes as the one in the process's memory.
func (f *file) open() (*contents, error) {
	if f.path == vdso {
		return f.readSections(io.NewSectionReader(f.space.memory, int64(f.headerAt), vdsoSize), func() {}), nil
	}
	var failure error
	// In the memory map, a path is relative to a container's root but not to a chroot's. A deleted program is still at exe.
	for _, path := range []string{f.space.proc + "/root" + f.path, f.path, f.space.proc + "/exe"} {
		opened, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // A FIFO may have taken the file's place.
		if err == nil {
			head := make([]byte, headSize)
			_, err = opened.ReadAt(head, 0)
			if bytes.Equal(head, f.head) {
				return f.readSections(opened, func() { _ = opened.Close() }), nil
			}
			_ = opened.Close()
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, io.EOF) {
			failure = cmp.Or(failure, err)
		}
	}
	return nil, cmp.Or(failure, errReplaced)
}

func (f *file) readSections(reader io.ReaderAt, closeFile func()) *contents {
	c := &contents{reader: reader, close: closeFile}
	c.sections, c.err = readRecords[elf.Section64](reader, f.header.Shoff, f.header.Shnum)
	return c
}

// read fills the buffer from an offset, and reports whether it and all earlier reads succeeded.
func (c *contents) read(buffer []byte, offset uint64) bool {
	if c.err == nil && len(buffer) > 0 {
		_, c.err = c.reader.ReadAt(buffer, int64(offset))
	}
	return c.err == nil
}

// stringAt returns a string from a string table.
func (c *contents) stringAt(table elf.Section64, offset uint32) string {
	buffer := make([]byte, min(maxName, table.Size-min(uint64(offset), table.Size)))
	c.read(buffer, table.Off+uint64(offset))
	text, _, _ := bytes.Cut(buffer, []byte{0})
	return string(text)
}

// section finds a section by name. It returns an empty one if the file has none.
func (f *file) section(name string) (elf.Section64, error) {
	c, err := f.open()
	if err != nil {
		return elf.Section64{}, err
	}
	defer c.close()
	names := int(f.header.Shstrndx)
	for _, section := range c.sections {
		if names < len(c.sections) && c.stringAt(c.sections[names], section.Name) == name {
			return section, nil
		}
	}
	return elf.Section64{}, c.err
}
