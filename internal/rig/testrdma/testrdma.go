// Package testrdma finds the UCX libraries that tests use, and runs commands in a guest that has verbs devices.
package testrdma

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/rig/testguest"
)

// An Installation is a copy of UCX with its headers.
type Installation struct {
	Include string
	// LibraryPath is the variable that makes a program load it.
	LibraryPath string
}

// Debian returns the oldest UCX that gorun takes.
func Debian(t testing.TB) Installation {
	t.Helper()
	if _, err := os.Stat("/usr/include/ucp/api/ucp.h"); err != nil {
		testenv.Missing(t, "UCX (libucx-dev)")
	}
	return Installation{"/usr/include", "LD_LIBRARY_PATH="}
}

// Conda returns a recent one.
func Conda(t testing.TB) Installation {
	t.Helper()
	library := testenv.Tool(t, "openmpi5", "lib", "libucp.so.0")
	return Installation{testenv.Tool(t, "openmpi5", "include"), "LD_LIBRARY_PATH=" + filepath.Dir(library)}
}

// Each runs a subtest for each installation.
func Each(t *testing.T, test func(*testing.T, Installation)) {
	t.Run("Debian", func(t *testing.T) { test(t, Debian(t)) })
	t.Run("conda-forge", func(t *testing.T) { test(t, Conda(t)) })
}

// Guest returns a command that boots a machine with the Soft-RoCE devices rxe0 and rxe1, and runs a program there with
// conda-forge's UCX. Debian's cannot connect over them.
func Guest(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	withRDMA := filepath.Join(testenv.Root(), "internal/rig/testrdma/with-rdma")
	return testguest.Command(t, withRDMA, append([]string{"env", Conda(t).LibraryPath, "UCX_IB_GID_INDEX=1", program}, args...)...)
}
