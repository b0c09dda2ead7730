package addrspace

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// loaderSource loads a library, prints the address of its function "answer", and waits for its input to end.
const loaderSource = `
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv) {
	void *library = dlopen(argv[1], RTLD_NOW);
	if (!library) return puts(dlerror());
	printf("%p\n", dlsym(library, "answer"));
	fflush(stdout);
	return getchar();
}`

func startLoader(t *testing.T, loader, library string) (pid int, answer uint64) {
	command := exec.Command(loader, library)
	input, _ := command.StdinPipe()
	output, _ := command.StdoutPipe()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = input.Close()
		_ = command.Wait()
	})
	if _, err := fmt.Fscan(output, &answer); err != nil {
		t.Fatalf("%s printed no address: %v", command, err)
	}
	return command.Process.Pid, answer
}

const sectionHeaders = "section headers"

// withPartLast returns the library with a section, or the section headers, moved to the end, and the offset of that
// part. No process maps it there, so the file can be cut at that offset while it is loaded.
func (l library) withPartLast(t *testing.T, part string) (image []byte, offset int) {
	const headersField, headerSize, offsetField = 40, 64, 24 // e_shoff, the size of Elf64_Shdr, and sh_offset
	headersAt := binary.LittleEndian.Uint64(l.image[headersField:])
	field := uint64(headersField)
	if part != sectionHeaders {
		parsed, err := elf.NewFile(bytes.NewReader(l.image))
		if err != nil || parsed.Section(part) == nil {
			t.Fatalf("the library has no %s (%v)", part, err)
		}
		field = headersAt + uint64(slices.Index(parsed.Sections, parsed.Section(part)))*headerSize + offsetField
	}
	image = slices.Concat(l.image, make([]byte, os.Getpagesize()))
	offset = len(image)
	image = append(image, l.image[binary.LittleEndian.Uint64(l.image[field:]):]...)
	binary.LittleEndian.PutUint64(image[field:], uint64(offset))
	return image, offset
}

func TestReadErrorsAreNotCached(t *testing.T) {
	t.Parallel()
	// Without an index, the unwind table is found through the file. The random id keeps an earlier run's results from
	// being found in the caches.
	l := buildLibrary(t, "-Wl,--no-eh-frame-hdr,--build-id=uuid")
	loader := gcc(t, loaderSource, "-ldl")
	for _, part := range []string{sectionHeaders, ".dynsym", ".dynstr", ".symtab", ".strtab", ".shstrtab"} {
		path := libraryPath(t)
		image, offset := l.withPartLast(t, part)
		writeFile(t, path, image)
		pid, answer := startLoader(t, loader, path)
		look := func() []string {
			s, err := Open(pid)
			if err != nil {
				t.Fatal(err)
			}
			return problemsAt(s, answer)
		}

		if err := os.Truncate(path, int64(offset)); err != nil {
			t.Fatal(err)
		}
		if problems := look(); problems == nil || strings.HasSuffix(problems[0], "error <nil>") {
			t.Errorf("without its %s, the library must fail to be read, and Exports must not hide that: %v", part, problems)
		}
		writeAt(t, path, image[offset:], offset)
		if problems := look(); problems != nil {
			t.Errorf("with its %s back: %v", part, problems)
		}
	}
}

func writeAt(t *testing.T, path string, content []byte, offset int) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	_, err = f.WriteAt(content, int64(offset))
	if err := errors.Join(err, f.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestErrorAtTheStartOfAFileIsNotCached(t *testing.T) {
	l, path := buildLibrary(t, "-Wl,--no-eh-frame-hdr"), libraryPath(t)
	maps := newMaps(path)
	look := func() []string { return problemsAt(fakeSpace(maps, fakeMemory{image: l.image}), libraryAt+l.answer) }
	if err := os.Mkdir(path, 0o700); err != nil { // A directory can be opened, but not read.
		t.Fatal(err)
	}
	if problems := look(); len(problems) != 3 || !strings.Contains(problems[0], "cannot be read") {
		t.Errorf("got %v", problems)
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	writeFile(t, path, l.image)
	if problems := look(); problems != nil {
		t.Errorf("with the file back: %v", problems)
	}
}
