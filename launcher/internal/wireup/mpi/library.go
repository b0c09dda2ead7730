package mpi

import (
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/internal/dl"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
)

// limitHwloc turns off the parts of hwloc that would start GPU runtimes and probe X11 displays from the agent.
// Both MPI families bring hwloc.
var limitHwloc = sync.OnceFunc(func() {
	dl.C().Setenv("HWLOC_COMPONENTS", "-gl,-opencl,-cuda,-nvml,-rsmi,-levelzero", 1)
	dl.C().Setenv("HWLOC_PLUGINS_PATH", os.DevNull, 1)
})

// OpenLibrary loads a library by path or by name.
func OpenLibrary(path string) (dl.Library, error) {
	limitHwloc()
	return dl.OpenGlobal(path)
}

// MappedLibrary returns the path of a library whose file name has the prefix and that one of the processes has loaded, or "".
func MappedLibrary(processes []int, prefix string) string {
	for _, pid := range processes {
		for _, path := range (proctree.Process{PID: pid}).MappedFiles() {
			if strings.HasPrefix(filepath.Base(path), prefix) {
				return path
			}
		}
	}
	return ""
}
