// Package fakecuda builds a strict stand-in for NVIDIA's libcuda.so.1. It is for tests only.
//
// Its GPUs are those of the stand-in NVML. Device memory faults when the host touches it, contexts belong to threads,
// queued work runs as late as a driver may run it, and the rules of CUDA IPC are enforced. Kernels run from a host build of
// the project's .cu files. What the real driver leaves undefined is printed as "fakecuda: misuse", and fails every
// later call. It cannot show that a driver accepts the PTX, nor memory ordering, nor speed.
package fakecuda

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// Settings for the environment of a process that uses the stand-in.
const (
	// Early runs work as soon as it is queued, which shows a buffer that is reused too soon.
	Early = "FAKECUDA_TIMING=early"

	// NoHostRegister makes a driver that cannot pin memory that it did not map.
	NoHostRegister = "FAKECUDA_HOST_REGISTER=unsupported"

	// NoIPC refuses every export.
	NoIPC = "FAKECUDA_IPC=unsupported"
	// NoPeerAccess allows IPC only between processes on the same GPU, as MIG slices always do.
	NoPeerAccess = "FAKECUDA_IPC=same-gpu"
	// PairedAccess allows IPC only between GPUs 0 and 1, 2 and 3, and so on.
	PairedAccess = "FAKECUDA_IPC=pairs"
	// OneWayAccess lets a GPU open only the memory of later ones.
	OneWayAccess = "FAKECUDA_IPC=one-way"
	// BrokenAccess opens another GPU's memory, and then reads zeros.
	BrokenAccess = "FAKECUDA_IPC=broken"
)

// Memory returns the setting that lets a process allocate that many bytes on a GPU, in place of 4 GiB.
func Memory(bytes int) string { return "FAKECUDA_MEMORY=" + strconv.Itoa(bytes) }

// Kernels lists the project's kernel files, without the .cu or .ptx.
var Kernels = []string{"collective/gpu/reduce", "examples/apsp/kernels", "examples/train/kernels"}

// FromPTX, in the environment of a test, builds the kernels from the committed PTX in place of their sources.
const FromPTX = "GORUN_TEST_KERNELS=ptx"

const library = "libcuda.so.1"

// Env builds this stand-in and NVML's, and returns the NAME=VALUE pairs that make a new process use them.
// hosts is as for fakenvml.Env.
func Env(t testing.TB, hosts map[string]fakenvml.Host) []string {
	t.Helper()
	// An inherited list names real GPUs, and would hide the made-up ones. Setenv puts it back after the test.
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	if err := os.Unsetenv("CUDA_VISIBLE_DEVICES"); err != nil {
		t.Fatal(err)
	}
	env := fakenvml.Env(t, hosts)
	for _, pair := range env {
		if dir, ok := strings.CutPrefix(pair, "LD_LIBRARY_PATH="); ok {
			if err := install(dir); err != nil {
				t.Fatal(err)
			}
		}
	}
	return env
}

func fromPTX() bool { return slices.Contains(os.Environ(), FromPTX) }

func compiled() ([]byte, error) {
	sources := []string{"internal/rig/fakecuda/fakecuda.go", "internal/rig/fakecuda/ptx2c.py", "internal/rig/fakecuda/driver/*"}
	for _, name := range Kernels {
		sources = append(sources, name+".cu", name+".ptx")
	}
	return testenv.Compiled(Build, fmt.Sprint(library, fromPTX()), sources...)
}

func install(dir string) error {
	content, err := compiled()
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, library), content, 0o644)
}

// Build compiles the stand-in into dir, with any further flags for gcc, and returns its path.
func Build(dir string, flags ...string) (string, error) {
	source := filepath.Join(testenv.Root(), "internal", "rig", "fakecuda", "driver")
	files, err := filepath.Glob(filepath.Join(source, "*.c"))
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, library)
	gcc := exec.Command("gcc", "-shared", "-fPIC", "-O1", "-Wall", "-Wno-unknown-pragmas", "-fvisibility=hidden",
		"-ffp-contract=off", "-fno-math-errno", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error",
		"-Wl,-soname,"+library, "-I", source, "-I", testenv.Root(), "-o", path)
	gcc.Args = append(append(gcc.Args, flags...), files...)
	gcc.Args = append(gcc.Args, "-x", "c", "-", "-lm", "-ldl", "-pthread")
	kernels, err := kernelsInC()
	if err != nil {
		return "", err
	}
	gcc.Stdin = strings.NewReader(kernels)
	if out, err := gcc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("compiling the stand-in CUDA driver: %w\n%s", err, out)
	}
	return path, nil
}

func kernelsInC() (string, error) {
	if !fromPTX() {
		source := "#include \"host_kernel.h\"\n"
		for _, name := range Kernels {
			source += "#include \"" + name + ".cu\"\n"
		}
		return source, nil
	}
	translate := exec.Command("python3", filepath.Join("internal", "rig", "fakecuda", "ptx2c.py"))
	for _, name := range Kernels {
		translate.Args = append(translate.Args, name+".ptx")
	}
	translate.Dir, translate.Stderr = testenv.Root(), os.Stderr
	source, err := translate.Output()
	if err != nil {
		return "", fmt.Errorf("turning the PTX into C: %w", err)
	}
	return string(source), nil
}

// Counts is what the stand-in has seen in this process.
type Counts struct {
	BytesToHost      int // copied from device memory by any call
	LiveObjects      int // allocations, imports, pinned ranges, streams, events and modules
	Synchronizations int // of a stream or an event; polling one until it is done counts as one
	SharedBytes      int // of dynamic shared memory for a block, summed over all launches
}

// ErrRealDriver says that this process's driver is not the stand-in.
var ErrRealDriver = errors.New("the CUDA driver is not the stand-in")

// hook calls one of the stand-in's own functions.
func hook(name string, args ...uintptr) (int, error) {
	lib, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return 0, err
	}
	function, err := purego.Dlsym(lib, name)
	if err != nil {
		return 0, ErrRealDriver
	}
	result, _, _ := purego.SyscallN(function, args...)
	return int(result), nil
}

// Count reads the stand-in's counters.
func Count() (counts Counts, err error) {
	for name, count := range map[string]*int{
		"fakeBytesToHost": &counts.BytesToHost, "fakeLiveObjects": &counts.LiveObjects,
		"fakeSynchronizations": &counts.Synchronizations, "fakeSharedBytes": &counts.SharedBytes,
	} {
		if *count, err = hook(name); err != nil {
			return Counts{}, err
		}
	}
	return counts, nil
}

// Fail queues work on a stream, given by its handle, that ends CUDA in this process with CUDA_ERROR_LAUNCH_FAILED
// when it runs, as a kernel's fault does. All work that has not run by then is dropped.
func Fail(stream uintptr) error {
	result, err := hook("fakeFail", stream)
	if err == nil && int32(result) != 0 {
		return fmt.Errorf("queuing a failure: CUDA error %d", int32(result))
	}
	return err
}
