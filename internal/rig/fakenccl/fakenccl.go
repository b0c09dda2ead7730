// Package fakenccl builds a strict stand-in for NVIDIA's libnccl.so.2, on top of the stand-in driver. It is for tests
// only.
//
// Its work is queued on the driver's streams, and passes between processes through files. It follows NCCL in these ways:
//   - A send waits for its receive, and work that waits for a dead rank blocks its stream until it is aborted.
//   - Min and Max drop NaN, and reductions do not combine in rank order.
//   - Every call is still in progress when it returns. A group or a call in progress belongs to its thread.
//   - Destroy and abort need a current context, and wait until the other ranks of the host have finalized, aborted or died.
//   - Two ranks may not share a GPU, unless each has its own NCCL_HOSTID or, from 2.30, NCCL_MULTI_RANK_GPU_ENABLE is set.
//   - The kernels of two communicators of a process do not fit on the GPU together.
//
// What NCCL leaves undefined is printed as "fakenccl: misuse", and ends the process. The stand-in shows nothing about
// networks or speed.
package fakenccl

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// Settings for the environment of a process that uses the stand-in.
const (
	// NoNetwork fails the making of an id.
	NoNetwork = "FAKENCCL_NO_NETWORK=1"
	// Verbose prints "fakenccl: rank R: FUNCTION" for each collective, group and ending of a communicator.
	Verbose = "FAKENCCL_VERBOSE=1"
)

// Version returns the setting that makes the stand-in act as the release with that code, such as 22501 for 2.25.1.
func Version(code int) string { return fmt.Sprintf("FAKENCCL_VERSION=%d", code) }

// Refuse returns the setting that makes one rank fail to join a communicator, for which the others then wait.
func Refuse(rank int) string { return fmt.Sprintf("FAKENCCL_REFUSE=%d", rank) }

// Break returns the setting that makes a rank's network fail when its nth piece of work runs, counting from 1.
func Break(rank, n int) string { return fmt.Sprintf("FAKENCCL_BREAK=%d:%d", rank, n) }

// Die returns the setting that kills a rank when its nth piece of work runs.
func Die(rank, n int) string { return fmt.Sprintf("FAKENCCL_DIE=%d:%d", rank, n) }

const library = "libnccl.so.2"

// Env is fakecuda.Env, with this stand-in too.
func Env(t testing.TB, hosts map[string]fakenvml.Host) []string {
	t.Helper()
	env := fakecuda.Env(t, hosts)
	content, err := testenv.Compiled(Build, library, "internal/rig/fakenccl/*.go", "internal/rig/fakenccl/library/*", "internal/rig/fakecuda/driver/*.h")
	if err != nil {
		t.Fatal(err)
	}
	for _, pair := range env {
		if dir, ok := strings.CutPrefix(pair, "LD_LIBRARY_PATH="); ok {
			if err := os.WriteFile(filepath.Join(dir, library), content, 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	return env
}

// Build compiles the stand-in into dir, with any further flags for gcc, and returns its path.
func Build(dir string, flags ...string) (string, error) {
	rig := filepath.Join(testenv.Root(), "internal", "rig")
	files, err := filepath.Glob(filepath.Join(rig, "fakenccl", "library", "*.c"))
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, library)
	gcc := exec.Command("gcc", "-shared", "-fPIC", "-O1", "-Wall", "-fvisibility=hidden", "-ffp-contract=off",
		"-Wl,-soname,"+library, "-I", filepath.Join(rig, "fakecuda", "driver"), "-o", path)
	gcc.Args = append(append(append(gcc.Args, flags...), files...), "-lm", "-ldl")
	if out, err := gcc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("compiling the stand-in NCCL: %w\n%s", err, out)
	}
	return path, nil
}
