package addrspace

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// The emulator keeps its guest's memory at the guest's own addresses, so everything but the sampling can be tested.
func TestHeavyARM64UnderEmulation(t *testing.T) {
	testenv.Heavy(t)
	compiler, emulator := testenv.Program(t, "aarch64-linux-gnu-gcc"), testenv.Program(t, "qemu-aarch64")
	for _, flags := range []string{"-O0", "-O2 -fomit-frame-pointer", "-O2 -mbranch-protection=standard", "-O2 -static"} {
		t.Run(flags, func(t *testing.T) {
			program := filepath.Join(t.TempDir(), "arm64")
			if out, err := exec.Command(compiler, append(strings.Fields(flags), "-o", program, "testdata/arm64.c")...).CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			guest := exec.Command(emulator, "-cpu", "max", "-L", "/usr/aarch64-linux-gnu", program)
			input, _ := guest.StdinPipe()
			output, _ := guest.StdoutPipe()
			if err := guest.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() {
				_ = input.Close()
				_ = guest.Wait()
			}()
			status := make([]uint64, ARM64.SampleSize())
			for i := range status {
				if _, err := fmt.Fscan(output, &status[i]); err != nil {
					t.Fatal(err)
				}
			}
			space, err := Open(guest.Process.Pid)
			if err != nil {
				t.Fatal(err)
			}
			for i, m := range space.mappings { // The emulator does not make its guest's code executable.
				space.mappings[i].executable = m.file != nil
			}
			check := func(registers Registers, wantErr error) {
				calls, err := space.Unwind(registers, space.Memory(), 100)
				names := functionNames(space, calls)
				if err != nil && !errors.Is(err, wantErr) || !regexp.MustCompile(`^compare .*qsort_r solve main .*__libc_start_main _start$`).MatchString(names) {
					t.Errorf("got %q, %v", names, err)
				}
			}
			sampled := ARM64.FromSample(status)
			check(sampled, nil)
			if !strings.Contains(flags, "omit-frame-pointer") { // A search needs frame records.
				check(ARM64.FromPointers(sampled.StackPointer(), sampled.pc), errSearched)
			}
		})
	}
}

func TestDamagedTablesEndTheWalk(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		code := rapid.SliceOf(rapid.OneOf(rapid.ByteMax(0x30), rapid.Byte())).Draw(t, "code")
		w := walk{stack: NewMemory(ProcessReader(os.Getpid())), registers: AMD64.FromSample(make([]uint64, AMD64.SampleSize()))}
		_, _ = w.evaluate(string(code), 0)
		if r := (entry{codeScale: 1, dataScale: -8, instructions: code}).rowAt(1 << 20); r != nil && len(r.rules) > registerCount {
			t.Errorf("%d rules", len(r.rules))
		}
	})
}

func TestNamesAreReadable(t *testing.T) {
	for aliases, want := range map[string]string{
		"PMPI_Barrier MPI_Barrier":                  "MPI_Barrier",
		"ompi_barrier_f pmpi_barrier_ mpi_barrier_": "mpi_barrier",
		"__read read":                    "read",
		"pthread_cond_wait@@GLIBC_2.3.2": "pthread_cond_wait",
		"_ZN4c10d4Work4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE": "c10d::Work::wait",
		"_ZN4mesh4stepEv.cold": "mesh::step",
		"solve.constprop.0":    "solve",
		"__ocean_MOD_advect":   "ocean::advect",
		"ocean_mp_advect_":     "ocean::advect",
	} {
		if got := sourceName(preferredAlias(strings.Fields(aliases))); got != want {
			t.Errorf("%s: got %q, want %q", aliases, got, want)
		}
	}
}

func TestCacheIsBounded(t *testing.T) {
	var c cache[int, int]
	for i := range 3 * cacheSize {
		c.putIfAbsent(i, i)
		if len(c.entries) > cacheSize {
			t.Fatalf("%d entries", len(c.entries))
		}
	}
}
