package nccl

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/rig/fakenccl"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// includes returns the flags that find NVIDIA's nccl.h. Of the CUDA runtime's headers it needs only two names.
func includes(t *testing.T) []string {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"cuda_runtime.h": "#include <stddef.h>\ntypedef struct CUstream_st *cudaStream_t;\ntypedef struct CUevent_st *cudaEvent_t;\n",
		"cuda_fp16.h":    "",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return []string{"-I", dir, "-I", testenv.Tool(t, "nccl", "include")}
}

func TestBindingMatchesHeader(t *testing.T) {
	source := bytes.NewBufferString("#include <nccl.h>\n" + testenv.ParameterLetters("ncclUniqueId"))
	for _, f := range functions {
		fmt.Fprintf(source, "static_assert(takes(%s, %q));\n", f.Name, f.Parameters)
	}
	for name, value := range map[string]any{
		"sizeof(ncclUniqueId)": len(ID{}.Bytes), "sizeof(ncclResult_t)": unsafe.Sizeof(success),
		"ncclSuccess": success, "ncclInProgress": inProgress, "NCCL_VERSION(2, 14, 0)": configVersion, "NCCL_VERSION(2, 26, 2)": oldestVersion,

		"NCCL_API_MAGIC": configMagic, "NCCL_CONFIG_UNDEF_INT": configUnset,
		"offsetof(ncclConfig_t, magic)":    unsafe.Offsetof(config{}.magic),
		"offsetof(ncclConfig_t, version)":  unsafe.Offsetof(config{}.version),
		"offsetof(ncclConfig_t, blocking)": unsafe.Offsetof(config{}.blocking),

		"ncclUint8": byteType, "ncclInt32": types[reduce.Int32], "ncclInt64": types[reduce.Int64],
		"ncclFloat16": types[reduce.Half], "ncclBfloat16": types[reduce.Brain],
		"ncclFloat32": types[reduce.Float32], "ncclFloat64": types[reduce.Float64],
		"ncclSum": ops[reduce.Sum], "ncclProd": ops[reduce.Prod], "ncclMin": ops[reduce.Min], "ncclMax": ops[reduce.Max],
	} {
		fmt.Fprintf(source, "static_assert(%s == %d);\n", name, value)
	}
	clang := exec.Command(testenv.Program(t, "clang-14"), append(includes(t), "-fsyntax-only", "-std=c++17", "-x", "c++", "-")...)
	clang.Stdin = source
	if out, err := clang.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// Built against the real header, the stand-in must have the real signatures.
func TestStandInMatchesHeaderAndBinding(t *testing.T) {
	path, err := fakenccl.Build(t.TempDir(), append(includes(t), "-O0", "-Werror", "-DREAL_NCCL_H")...)
	if err != nil {
		t.Fatal(err)
	}
	bound := []string{}
	for _, f := range functions {
		bound = append(bound, f.Name)
	}
	testenv.WantExports(t, path, "nccl", bound)
}

func TestAMissingLibraryIsAClearError(t *testing.T) {
	if _, err := load(filepath.Join(t.TempDir(), library)); err == nil || !strings.Contains(err.Error(), "LD_LIBRARY_PATH") {
		t.Errorf("got %v", err)
	}
}
