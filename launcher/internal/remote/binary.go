package remote

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// A binary is the agent that hosts should run. It stays open, so all hosts get one build even if it is rebuilt meanwhile.
type binary struct {
	file   *os.File
	path   string
	size   int64
	owner  uint32
	build  string // Go's build id, which covers the content; empty if it was left out
	system string // as uname -sm would say on a host that can run it; empty if unknown
	hash   func() (string, error)
}

var systems = map[elf.Machine]string{elf.EM_X86_64: "Linux x86_64", elf.EM_AARCH64: "Linux aarch64"}

func openBinary(path string) (*binary, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	source := path
	if self, _ := os.Executable(); self == path {
		source = "/proc/self/exe"
	}
	file, err := os.Open(source)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	b := &binary{file: file, path: path, size: info.Size(), owner: info.Sys().(*syscall.Stat_t).Uid}
	if program, err := elf.NewFile(file); err == nil {
		b.system, b.build = systems[program.Machine], buildID(program)
	}
	b.hash = sync.OnceValues(func() (string, error) {
		sum := sha256.New()
		_, err := io.Copy(sum, b.content())
		return fmt.Sprintf("%x", sum.Sum(nil)), err
	})
	return b, nil
}

func (b *binary) content() io.Reader { return io.NewSectionReader(b.file, 0, b.size) }

func buildID(program *elf.File) string {
	const header = 16 // of an ELF note named "Go"
	section := program.Section(".note.go.buildid")
	if section == nil {
		return ""
	}
	note, err := section.Data()
	if err != nil || len(note) < header {
		return ""
	}
	// The go command's ids have four parts. One that a packager chose says nothing of the content.
	if id := strings.TrimRight(string(note[header:]), "\x00"); strings.Count(id, "/") == 3 {
		return id
	}
	return ""
}
