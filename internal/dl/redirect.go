package dl

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// Redirect makes the library call a Go function wherever it calls the named function of another library. The rest of
// the process is not affected. No code of the library may run meanwhile.
//
// A library calls such a function through a slot in its global offset table, which the dynamic linker fills in.
// Redirect overwrites that slot.
func (l Library) Redirect(name string, goFunction any) error {
	loaded, err := l.linkMap()
	if err != nil {
		return err
	}
	file, err := elf.Open(unix.BytePtrToString(loaded.path))
	if err != nil {
		return err
	}
	defer file.Close()
	slots, err := slotsOf(file, name)
	if err != nil {
		return fmt.Errorf("reading %s: %w", l.path, err)
	}
	if len(slots) == 0 {
		return fmt.Errorf("%s does not call %s", l.path, name)
	}
	callback := purego.NewCallback(goFunction)
	for _, offset := range slots {
		if err := overwrite(unsafe.Add(loaded.base, offset), callback, isReadOnly(file, offset)); err != nil {
			return fmt.Errorf("redirecting %s in %s: %w", name, l.path, err)
		}
	}
	return nil
}

// linkMap is the start of glibc's struct link_map.
type linkMap struct {
	base unsafe.Pointer // what is added to the addresses in the file
	path *byte
}

func (l Library) linkMap() (loaded *linkMap, err error) {
	const requestLinkMap = 2 // RTLD_DI_LINKMAP
	var dlinfo func(handle uintptr, request int32, answer **linkMap) int32
	purego.RegisterLibFunc(&dlinfo, purego.RTLD_DEFAULT, "dlinfo")
	if dlinfo(l.handle, requestLinkMap, &loaded) != 0 {
		return nil, fmt.Errorf("cannot find where %s is loaded", l.path)
	}
	return loaded, nil
}

// slotsOf returns the places in a 64-bit library where the dynamic linker puts the address of an imported function.
func slotsOf(file *elf.File, name string) (offsets []uint64, err error) {
	symbols, err := file.DynamicSymbols()
	if err != nil {
		return nil, err
	}
	index := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name && s.Section == elf.SHN_UNDEF })
	if index < 0 {
		return nil, nil
	}
	number := uint32(index + 1) // DynamicSymbols leaves out symbol 0
	for _, section := range file.Sections {
		if section.Type != elf.SHT_RELA || section.Flags&elf.SHF_ALLOC == 0 { //nolint:misspell // the name of a type of section
			continue
		}
		relocations := make([]elf.Rela64, section.Size/uint64(binary.Size(elf.Rela64{})))
		if err := binary.Read(section.Open(), file.ByteOrder, relocations); err != nil {
			return nil, err
		}
		for _, relocation := range relocations {
			if elf.R_SYM64(relocation.Info) == number {
				offsets = append(offsets, relocation.Off)
			}
		}
	}
	return offsets, nil
}

// isReadOnly reports whether the dynamic linker protects the page of an address once it has filled in the slots.
// It protects the pages of the RELRO segment, except for a last page that the segment does not fill.
func isReadOnly(file *elf.File, address uint64) bool {
	pageSize := uint64(os.Getpagesize())
	return slices.ContainsFunc(file.Progs, func(segment *elf.Prog) bool {
		page := address / pageSize
		return segment.Type == elf.PT_GNU_RELRO && segment.Vaddr/pageSize <= page && page < (segment.Vaddr+segment.Memsz)/pageSize
	})
}

func overwrite(slot unsafe.Pointer, value uintptr, readOnly bool) error {
	if !readOnly {
		*(*uintptr)(slot) = value
		return nil
	}
	pageSize := os.Getpagesize()
	page := unsafe.Slice((*byte)(unsafe.Add(slot, -int(uintptr(slot)%uintptr(pageSize)))), pageSize)
	if err := unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return err
	}
	*(*uintptr)(slot) = value
	return unix.Mprotect(page, unix.PROT_READ)
}
