// Package native loads into the agent the C libraries that its ranks use.
package native

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

// C holds functions of the C library, once Open has succeeded. Its environment is apart from Go's, so ranks do not inherit it.
var C struct {
	Calloc   func(count, size uintptr) unsafe.Pointer
	Free     func(block unsafe.Pointer)
	Setenv   func(name, value string, overwrite int32) int32
	Unsetenv func(name string) int32
}

var prepare = sync.OnceValue(func() error {
	const process = Library(purego.RTLD_DEFAULT)
	err := errors.Join(
		Bind(process, "calloc", &C.Calloc),
		Bind(process, "free", &C.Free),
		Bind(process, "setenv", &C.Setenv),
		Bind(process, "unsetenv", &C.Unsetenv),
	)
	if err == nil {
		// Both MPI families bring hwloc, whose extras would start GPU runtimes and probe X11 displays from the agent.
		C.Setenv("HWLOC_COMPONENTS", "-gl,-opencl,-cuda,-nvml,-rsmi,-levelzero", 1)
		C.Setenv("HWLOC_PLUGINS_PATH", os.DevNull, 1)
	}
	return err
})

// A Library stays loaded until the process ends.
type Library uintptr

// Open loads a library by path or name. Its symbols are global, because that is where its plugins look.
func Open(path string) (Library, error) {
	if err := prepare(); err != nil {
		return 0, err
	}
	handle, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_GLOBAL)
	return Library(handle), err
}

// Bind makes a Go function call the library's function of that name.
func Bind[F any](library Library, name string, function *F) error {
	address, err := purego.Dlsym(uintptr(library), name)
	if err == nil {
		purego.RegisterFunc(function, address)
	}
	return err
}

// Mapped returns the path of a library whose file name has the prefix and that one of the processes has loaded, or "".
func Mapped(processes []int, prefix string) string {
	for _, pid := range processes {
		maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // it may have exited
		for line := range strings.Lines(string(maps)) {
			if _, path, ok := strings.Cut(strings.TrimSuffix(line, "\n"), " /"); ok && strings.HasPrefix(filepath.Base(path), prefix) {
				return "/" + path
			}
		}
	}
	return ""
}
