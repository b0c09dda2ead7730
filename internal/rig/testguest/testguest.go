// Package testguest runs commands in a throwaway virtual machine, for tests that need a kernel of their own.
// The script with-guest beside this file boots it.
package testguest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// Command returns a command that boots the guest and runs a program there, as root. The program sees this machine's files.
func Command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	if runtime.GOARCH != "amd64" {
		t.Skip("the guest is an amd64 machine, and runs this one's programs")
	}
	testenv.Program(t, "qemu-system-x86_64")
	script := filepath.Join(testenv.Root(), "internal/rig/testguest/with-guest")
	guest := exec.CommandContext(t.Context(), script, append([]string{program}, args...)...)
	guest.Dir, guest.Env = t.TempDir(), append(os.Environ(), "WITH_GUEST_CACHE="+testenv.Tool(t, "guest"))
	return guest
}

// Inside reports whether this process runs in the guest.
func Inside() bool {
	_, err := os.Stat("/run/with-guest")
	return err == nil
}
