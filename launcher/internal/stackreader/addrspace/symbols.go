package addrspace

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

const (
	maxSymbols = 16 << 20
	// maxExportedNames is the most bytes of names that a search by name reads. An interpreter has 50 kB.
	maxExportedNames = 16 << 20
	maxAliases       = 16
)

var (
	functionCache cache[fileAddress, string]
	exportCache   cache[export, uint64]
	// fileLocks let one goroutine read a file while those for other ranks wait, and then find its results in the cache.
	fileLocks cache[fileID, *sync.Mutex]
)

type export struct {
	file fileID
	name string
}

// Locate returns the frame for each address of code. Its File is empty for code that was generated at run time.
// Pass all of them in one call, because each call reads the symbols of each file once.
func (s *Space) Locate(addresses []uint64) map[uint64]stack.Frame {
	located, inFile := map[uint64]stack.Frame{}, map[*file][]uint64{}
	for _, address := range slices.Compact(slices.Sorted(slices.Values(addresses))) {
		if f := s.fileAt(address); f != nil {
			inFile[f] = append(inFile[f], address-f.bias)
		} else {
			located[address] = stack.Frame{Address: address}
		}
	}
	for f, fileAddresses := range inFile {
		names := f.functionsAt(fileAddresses)
		for _, address := range fileAddresses {
			located[address+f.bias] = stack.Frame{Function: names[address], File: f.path, Address: address}
		}
	}
	return located
}

func (f *file) lock() (done func()) {
	turn := fileLocks.putIfAbsent(f.id, new(sync.Mutex))
	turn.Lock()
	return turn.Unlock
}

// functionsAt returns the name of the function at each address. The addresses must be sorted.
func (f *file) functionsAt(addresses []uint64) map[uint64]string {
	defer f.lock()()
	names := map[uint64]string{}
	var unknown []uint64
	for _, address := range addresses {
		var known bool
		if names[address], known = functionCache.get(fileAddress{f.id, address}); !known {
			unknown = append(unknown, address)
		}
	}
	if unknown == nil {
		return names
	}
	c, err := f.open()
	if err != nil {
		return names
	}
	defer c.close()
	table, stringTable := c.symbolTable(elf.SHT_SYMTAB, elf.SHT_DYNSYM)
	aliases := make([][]string, len(unknown))
	c.eachSymbol(table, func(symbol elf.Sym64) {
		if elf.ST_TYPE(symbol.Info) != elf.STT_FUNC {
			return
		}
		for i, _ := slices.BinarySearch(unknown, symbol.Value); i < len(unknown) && unknown[i]-symbol.Value < symbol.Size; i++ {
			if len(aliases[i]) < maxAliases {
				aliases[i] = append(aliases[i], c.stringAt(stringTable, symbol.Name))
			}
		}
	})
	if c.err != nil {
		return names
	}
	for i, address := range unknown {
		names[address] = functionCache.putIfAbsent(fileAddress{f.id, address}, sourceName(preferredAlias(aliases[i])))
	}
	return names
}

// Exports looks up dynamic symbols, first in the program and then in the libraries whose file names start with library. It
// returns the addresses of those that it finds, and the path of the file that defines the last of the names.
func (s *Space) Exports(library string, names ...string) (addresses map[string]uint64, lastFile string, err error) {
	program, _ := os.Readlink(s.proc + "/exe")
	addresses = map[string]uint64{}
	for _, wanted := range []func(path string) bool{
		func(path string) bool { return path == program },
		func(path string) bool { return strings.HasPrefix(filepath.Base(path), library) },
	} {
		for _, m := range s.mappings {
			if m.file == nil || !m.executable || !wanted(m.file.path) {
				continue
			}
			found, err := m.file.exported(names)
			if err != nil && !errors.Is(err, errReplaced) {
				return nil, "", err
			}
			for name, address := range found {
				if address != 0 && addresses[name] == 0 {
					addresses[name] = address + m.file.bias
					if name == names[len(names)-1] {
						lastFile = m.file.path
					}
				}
			}
		}
	}
	return addresses, lastFile, nil
}

// exported returns the addresses of dynamic symbols, in the file's own numbering. A name that it does not define gets 0.
func (f *file) exported(names []string) (map[string]uint64, error) {
	if err := f.load(); err != nil || f.id == 0 {
		return nil, err
	}
	defer f.lock()()
	found := map[string]uint64{}
	for _, name := range names {
		if address, ok := exportCache.get(export{f.id, name}); ok {
			found[name] = address
		}
	}
	if len(found) == len(names) {
		return found, nil
	}
	c, err := f.open()
	if err != nil {
		return nil, f.unreadable(err)
	}
	defer c.close()
	table, section := c.symbolTable(elf.SHT_DYNSYM)
	stringTable := make([]byte, min(section.Size, maxExportedNames))
	c.read(stringTable, section.Off)
	c.eachSymbol(table, func(symbol elf.Sym64) {
		name, _, _ := bytes.Cut(stringTable[min(int(symbol.Name), len(stringTable)):], []byte{0})
		if i := slices.IndexFunc(names, func(wanted string) bool { return wanted == string(name) }); i >= 0 {
			found[names[i]] = symbol.Value
		}
	})
	if c.err != nil {
		return nil, f.unreadable(c.err)
	}
	for _, name := range names {
		exportCache.putIfAbsent(export{f.id, name}, found[name])
	}
	return found, nil
}

// unreadable hides the cause's type, so that an error about a file is not taken for one about the process.
func (f *file) unreadable(cause error) error {
	if errors.Is(cause, errReplaced) {
		return cause
	}
	return fmt.Errorf("%s cannot be read: %s", f.path, cause.Error())
}

// symbolTable returns the first of these kinds of symbol table that the file has, and its string table. Both are empty if it
// has none.
func (c *contents) symbolTable(kinds ...elf.SectionType) (table, stringTable elf.Section64) {
	for _, kind := range kinds {
		for _, section := range c.sections {
			if elf.SectionType(section.Type) == kind && int(section.Link) < len(c.sections) {
				return section, c.sections[section.Link]
			}
		}
	}
	return table, stringTable
}

// eachSymbol visits the defined symbols. It reads them through a small buffer, whereas debug/elf would hold them all in memory.
func (c *contents) eachSymbol(table elf.Section64, visit func(elf.Sym64)) {
	buffer, order := make([]byte, 2048*elf.Sym64Size), binary.LittleEndian
	size := min(table.Size, maxSymbols*elf.Sym64Size)
	for done := uint64(0); done < size; done += uint64(len(buffer)) {
		entries := buffer[:min(size-done, uint64(len(buffer)))]
		if !c.read(entries, table.Off+done) {
			return
		}
		for entry := range slices.Chunk(entries, elf.Sym64Size) {
			if len(entry) == elf.Sym64Size && elf.SectionIndex(order.Uint16(entry[6:])) != elf.SHN_UNDEF {
				visit(elf.Sym64{Name: order.Uint32(entry), Info: entry[4], Value: order.Uint64(entry[8:]), Size: order.Uint64(entry[16:])})
			}
		}
	}
}
