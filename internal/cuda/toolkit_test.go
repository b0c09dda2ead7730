package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func toolkit(t *testing.T, elem ...string) string {
	t.Helper()
	target := map[string]string{"amd64": "x86_64-linux", "arm64": "sbsa-linux"}[runtime.GOARCH]
	return testenv.Tool(t, "cuda", append([]string{"targets", target}, elem...)...)
}

func run(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

const nameAndSizeChecks = `constexpr bool same(const char *a, const char *b) { return *a == *b && (!*a || same(a + 1, b + 1)); }
#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)
static_assert(sizeof(CUresult) == 4 && sizeof(CUdevice) == 4 && sizeof(CUdeviceptr) == 8 && sizeof(CUuuid) == 16);
static_assert(sizeof(CUjit_option) == 4 && sizeof(CUpointer_attribute) == 4);
`

func TestBindingMatchesHeader(t *testing.T) {
	source := bytes.NewBufferString("#include <cuda.h>\n" + testenv.ParameterLetters("CUipcMemHandle") + nameAndSizeChecks)
	for _, f := range functions {
		fmt.Fprintf(source, "static_assert(same(EXPANDED(%s), %q));\n", strings.TrimSuffix(f.Name, "_v2"), f.Name)
		fmt.Fprintf(source, "static_assert(takes(%s, %q));\n", f.Name, f.Parameters)
	}
	for name, value := range map[string]int{
		"sizeof(CUipcMemHandle)":                          len(Handle{}.Bytes),
		"CU_STREAM_NON_BLOCKING":                          streamNonBlocking,
		"CU_EVENT_DISABLE_TIMING":                         eventDisableTiming,
		"CU_MEMHOSTALLOC_PORTABLE":                        hostAllocPortable,
		"CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": funcMaxDynamicShared,
		"CUDA_ERROR_NOT_READY":                            int(errNotReady),
		"CUDA_ERROR_NOT_SUPPORTED":                        int(ErrNotSupported),
		"CU_MEMHOSTREGISTER_PORTABLE":                     hostRegisterPortable,
		"CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS":              ipcLazyEnablePeerAccess,
		"CU_JIT_ERROR_LOG_BUFFER":                         jitErrorLog,
		"CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES":              jitErrorLogSize,
		"CU_POINTER_ATTRIBUTE_MEMORY_TYPE":                pointerMemoryType,
		"CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL":             pointerOrdinal,
		"CU_POINTER_ATTRIBUTE_RANGE_START_ADDR":           pointerRangeStart,
		"CU_POINTER_ATTRIBUTE_RANGE_SIZE":                 pointerRangeSize,
		"CU_MEMORYTYPE_DEVICE":                            memoryTypeDevice,
		"CUDA_ERROR_OUT_OF_MEMORY":                        int(ErrOutOfMemory),
		"CUDA_ERROR_STUB_LIBRARY":                         int(errStubLibrary),
		"CUDA_ERROR_DEVICE_UNAVAILABLE":                   int(errDeviceUnavailable),
		"CUDA_ERROR_NO_DEVICE":                            int(errNoDevice),
		"CUDA_ERROR_JIT_COMPILER_NOT_FOUND":               int(errNoCompiler),
		"CUDA_ERROR_UNSUPPORTED_PTX_VERSION":              int(errPTXTooNew),
		"CUDA_ERROR_SYSTEM_NOT_READY":                     int(errSystemNotReady),
		"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH":               int(errDriverMismatch),
	} {
		fmt.Fprintf(source, "static_assert(%s == %d);\n", name, value)
	}
	clang := exec.Command(testenv.Program(t, "clang-14"), "-fsyntax-only", "-std=c++17", "-I", toolkit(t, "include"), "-x", "c++", "-")
	clang.Stdin = source
	run(t, clang)
}

// Built against the real header, the stand-in must have the real signatures, and its exports get the real names.
func TestStandInMatchesHeaderAndBinding(t *testing.T) {
	path, err := fakecuda.Build(t.TempDir(), "-O0", "-Werror", "-DREAL_CUDA_H", "-I", toolkit(t, "include"))
	if err != nil {
		t.Fatal(err)
	}
	var bound []string
	for _, f := range functions {
		bound = append(bound, f.Name)
	}
	testenv.WantExports(t, path, "cu", bound)
}

// NVIDIA's stub has every symbol of the driver, and fails in cuInit.
func TestLoadFindsEverySymbolInNVIDIAsStub(t *testing.T) {
	err := load(toolkit(t, "lib", "stubs", "libcuda.so"))
	if !errors.Is(err, errStubLibrary) || !errors.Is(err, ErrNoDevice) || !strings.Contains(err.Error(), "LD_LIBRARY_PATH") {
		t.Errorf("got %v, want the stub's refusal and its remedy", err)
	}
}

func TestNoDriverIsAClearError(t *testing.T) {
	err := load(filepath.Join(t.TempDir(), library))
	if !errors.Is(err, ErrNoDevice) || !strings.Contains(err.Error(), "driver is not installed") {
		t.Errorf("got %v", err)
	}
}

func TestPTXAssembles(t *testing.T) {
	ptxas := testenv.Tool(t, "cuda", "bin", "ptxas")
	for _, kernel := range fakecuda.Kernels {
		for _, arch := range []string{"sm_75", "sm_90", "sm_120"} {
			run(t, exec.Command(ptxas, "--warning-as-error", "--warn-on-local-memory-usage", "-arch="+arch,
				"-o", filepath.Join(t.TempDir(), "cubin"), filepath.Join(testenv.Root(), kernel+".ptx")))
		}
	}
}

func readFile(t *testing.T, elem ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(elem...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestPTXIsFresh(t *testing.T) {
	testenv.Program(t, "clang-14")
	fresh := t.TempDir()
	run(t, exec.Command(testenv.Program(t, "make"), "-C", testenv.Root(), "ptx", "PTX_ROOT="+fresh))
	for _, kernel := range fakecuda.Kernels {
		if readFile(t, fresh, kernel+".ptx") != readFile(t, testenv.Root(), kernel+".ptx") {
			t.Errorf("%s.ptx is stale: run make generate", kernel)
		}
	}
}

func TestEveryReductionLoadsAllItsSources16BytesAtATimeBeforeItCombines(t *testing.T) {
	kernels := strings.Split(readFile(t, testenv.Root(), "collective/gpu/reduce.ptx"), ".entry ")[1:]
	if len(kernels) != 24 {
		t.Errorf("found %d kernels, want 6 types × 4 operators", len(kernels))
	}
	wide := regexp.MustCompile(`ld\.global\.(v4\..32|v2\..64)`)
	for _, kernel := range kernels {
		name, _, _ := strings.Cut(kernel, "(")
		loads := wide.FindAllStringIndex(kernel, -1)
		if len(loads) != 8 {
			t.Errorf("%s has %d wide loads, want one for each of 8 sources", name, len(loads))
		} else if between := kernel[loads[0][0]:loads[7][0]]; strings.Contains(between, "selp") {
			t.Errorf("%s picks among its values before it has loaded them all", name)
		}
	}
}
