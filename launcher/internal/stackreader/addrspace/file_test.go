package addrspace

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// The addresses at which a fake process has its library and its stack.
const libraryAt, stackAt, regionSize = 0x100000, 0x200000, 0x10000

// A library is a small shared object that exports the function "answer". Its addresses equal its file offsets.
type library struct {
	image  []byte
	answer uint64
}

func gcc(t testing.TB, source string, flags ...string) (output string) {
	output = filepath.Join(t.TempDir(), "output")
	command := exec.Command(testenv.Program(t, "gcc"), append([]string{"-o", output, "-xc", "-"}, flags...)...)
	command.Stdin = strings.NewReader(source)
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return output
}

func buildLibrary(t testing.TB, flags ...string) library {
	flags = append(flags, "-shared", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=4096")
	image, _ := os.ReadFile(gcc(t, "int answer(void) { return 42; }", flags...))
	parsed, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		t.Fatal(err)
	}
	symbols, _ := parsed.DynamicSymbols()
	return library{image: image, answer: symbols[len(symbols)-1].Value}
}

func writeFile(t testing.TB, path string, content []byte) {
	if err := os.WriteFile(path, content, 0o700); err != nil {
		t.Fatal(err)
	}
}

func libraryPath(t testing.TB) string { return filepath.Join(t.TempDir(), "libanswer.so") }

// fakeMemory has an image at the start of every region below the stack, and zeros wherever it has no data.
type fakeMemory struct{ image, stack []byte }

func (m fakeMemory) ReadAt(p []byte, address int64) (int, error) {
	if address < libraryAt-regionSize || address >= stackAt+regionSize {
		return 0, syscall.EFAULT
	}
	data := m.image
	if address >= stackAt {
		data = m.stack
	}
	copy(p, data[min(int(address%regionSize), len(data)):])
	return len(p), nil
}

var lastInode int

// newMaps returns a memory map whose library has an inode that nothing has been cached for.
// The library is also mapped as data, just below its code.
func newMaps(library string) string {
	lastInode++
	line := func(start int, permissions, path string) string {
		return fmt.Sprintf("%x-%x %s 00000000 00:01 %d %s\n", start, start+regionSize, permissions, lastInode, path)
	}
	return line(libraryAt-regionSize, "r--p", library) + line(libraryAt, "r-xp", library) + line(stackAt, "rw-p", "[stack]")
}

func fakeSpace(maps string, content fakeMemory) *Space {
	s := &Space{proc: "/nonexistent", memory: NewMemory(content)}
	s.parseMaps(maps)
	return s
}

func functionNames(s *Space, calls []uint64) string {
	var names []string
	locations := s.Locate(calls)
	for _, call := range calls {
		names = append(names, locations[call].Function)
	}
	return strings.Join(names, " ")
}

// problemsAt checks the three things that are read from a library: an export, a function's name and an unwind table.
// address is where the process has the function "answer".
func problemsAt(s *Space, address uint64) (problems []string) {
	if found, _, err := s.Exports("libanswer", "answer"); found["answer"] != address {
		problems = append(problems, fmt.Sprintf("exports %v, error %v", found, err))
	}
	if name := functionNames(s, []uint64{address}); name != "answer" {
		problems = append(problems, fmt.Sprintf("name %q", name))
	}
	if start, _ := s.functionAt(address + 1); start != address {
		problems = append(problems, "no unwind table")
	}
	return problems
}

func TestProgramHeadersAtTheEndOfAFile(t *testing.T) {
	l := buildLibrary(t)
	const offsetField = 32 // e_phoff
	headers := l.image[binary.LittleEndian.Uint64(l.image[offsetField:]):][:headSize/2]
	l.image = append(bytes.Clone(l.image), make([]byte, headSize)...)
	binary.LittleEndian.PutUint64(l.image[offsetField:], uint64(len(l.image)))
	l.image = append(l.image, headers...)
	path := libraryPath(t)
	writeFile(t, path, l.image)
	if problems := problemsAt(fakeSpace(newMaps(path), fakeMemory{image: l.image}), libraryAt+l.answer); problems != nil {
		t.Error(problems)
	}
}

// FuzzReaders gives arbitrary bytes to everything that parses a library, a stack or a memory map.
func FuzzReaders(f *testing.F) {
	const limit = 16
	for _, l := range []library{buildLibrary(f), buildLibrary(f, "-Wl,--no-eh-frame-hdr")} {
		f.Add(l.image, binary.LittleEndian.AppendUint64(make([]byte, 8), libraryAt+l.answer+5), uint16(l.answer+4), "")
	}
	path := libraryPath(f)
	f.Fuzz(func(t *testing.T, image, stack []byte, pc uint16, moreMaps string) {
		writeFile(t, path, image)
		moreMaps = strings.ReplaceAll(moreMaps, "/", path) // so that no other file is opened
		s := fakeSpace(newMaps(path)+moreMaps, fakeMemory{image, stack})
		_, _, _ = s.Exports("libanswer", "answer")
		stacks := [][]uint64{s.UnwindFromWrite(stackAt, s.Memory(), limit), s.UnwindFromYield(stackAt, s.Memory(), limit)}
		for _, arch := range []*Arch{&AMD64, &ARM64} {
			calls, _ := s.Unwind(arch.FromPointers(stackAt, libraryAt+uint64(pc)), s.Memory(), limit)
			stacks = append(stacks, calls)
		}
		for _, calls := range stacks {
			if names := functionNames(s, calls); len(calls) > limit {
				t.Errorf("got %d calls: %s", len(calls), names)
			}
		}
	})
}
