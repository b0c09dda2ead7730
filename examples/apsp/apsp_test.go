package main

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"codeberg.org/sbinet/npyio/npy"

	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// python runs Debian's interpreter, for which .ci/install adds SciPy, in a folder.
func python(t *testing.T, dir string, args ...string) {
	t.Helper()
	cmd := exec.Command(testenv.Program(t, "/usr/bin/python3"), args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); bytes.Contains(out, []byte("ModuleNotFoundError")) {
		testenv.Missing(t, "SciPy")
	} else if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func apsp(t *testing.T, dir string, env []string, flags, args string) (string, error) {
	job := exec.Command(testenv.Build(t, "cmd/gorun"), strings.Fields("-q "+flags)...)
	job.Args = append(append(job.Args, testenv.Build(t, "examples/apsp")), strings.Fields(args)...)
	job.Dir, job.Env = dir, append(os.Environ(), env...)
	out, err := job.CombinedOutput()
	return string(out), err
}

func load(t *testing.T, path string) (cells []float64) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err == nil {
		err = npy.Read(bytes.NewReader(data), &cells)
	}
	if err != nil {
		t.Fatal(err)
	}
	return cells
}

type job struct{ flags, where string }

// compare runs each job on dir/X.npy. Paths add their edges in another order than SciPy's, so last bits may differ.
func compare(t *testing.T, dir string, env []string, k int, m metric, jobs ...job) {
	python(t, dir, filepath.Join(testenv.Root(), "examples/apsp/reference.py"), "X.npy", "want.npy", fmt.Sprint(k), string(m))
	want := load(t, filepath.Join(dir, "want.npy"))
	for _, j := range jobs {
		out, err := apsp(t, dir, env, j.flags, fmt.Sprintf("--input X.npy --output D.npy --neighbors %d --metric %s", k, m))
		if err != nil || !strings.Contains(out, j.where) {
			t.Fatalf("K = %d, %s, %s: want a run %s, got %v\n%s", k, m, j.flags, j.where, err, out)
		}
		same := func(a, b float64) bool { return a == b || math.Abs(a-b) < 1e-13*min(a, b) }
		if !slices.EqualFunc(load(t, filepath.Join(dir, "D.npy")), want, same) {
			t.Errorf("K = %d, %s, %s: the paths are not SciPy's", k, m, j.flags)
		}
	}
}

func standIn(t *testing.T) []string {
	return fakecuda.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(3)})
}

// twoHosts is also the job of three ranks.
const twoHosts = "--launcher local --host a:2,b:1"

func TestHeavyEqualsSciPyAtFullSize(t *testing.T) {
	testenv.Heavy(t) // the stand-in runs each GPU thread in turn
	dir, env := t.TempDir(), standIn(t)
	python(t, dir, "-c", "import numpy as np; np.save('X', np.random.default_rng(1).random((700, 4096), np.float32))")
	for _, k := range []int{0, 6} {
		compare(t, dir, env, k, l1,
			job{"--no-gpu -n 1", "on CPUs"}, job{"--no-gpu -n 2", "on CPUs"}, job{"--no-gpu " + twoHosts, "on CPUs"},
			job{"-n 1", "1 on GPUs"}, job{"-n 2", "2 on GPUs, by CUDA IPC"}, job{twoHosts, "3 on GPUs, by CUDA IPC and host staging"})
	}
}

// Small whole numbers give ties and equal points, and two far groups give pairs with no path.
func TestTiesIslandsAndOddSizes(t *testing.T) {
	dir, env := t.TempDir(), standIn(t)
	if err := os.WriteFile(filepath.Join(dir, "mixed"), []byte("a slots=2\nb slots=1 gpus=0\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	jobs := []job{{"--no-gpu -n 5", "on CPUs"}, {"-n 3", "3 on GPUs"}, {"--launcher local --hostfile mixed", "(2 on GPUs)"}}
	python(t, dir, "-c", "import numpy as np; x = np.random.default_rng(2).integers(0, 4, (111, 3)); x[::2] += 50; np.save('X', x)")
	compare(t, dir, env, 5, l1, jobs...)
	if paths := load(t, filepath.Join(dir, "D.npy")); !math.IsInf(paths[1], 1) {
		t.Errorf("the groups are joined by a path of %v", paths[1])
	}
	compare(t, dir, env, 2, l2, jobs...)
	python(t, dir, "-c", "import numpy as np; assert np.load('D.npy').shape == (111, 111); np.save('X', [[1.5], [4]])")
	compare(t, dir, env, 9, l2, jobs...)
}

func TestOnlyRankZeroNeedsTheFiles(t *testing.T) {
	dir := t.TempDir()
	if err := writeMatrix(filepath.Join(dir, "X.npy"), matrix{1, 2, []float64{3, 4}}); err != nil {
		t.Fatal(err)
	}
	job := exec.Command(testenv.Build(t, "cmd/gorun"), "--no-gpu", "-n", "3", "sh", "-c",
		`[ $GORUN_RANK = 0 ] || cd "$1"; exec "$0" --input X.npy --output D.npy --neighbors 1`, testenv.Build(t, "examples/apsp"), t.TempDir())
	job.Dir = dir
	if out, err := job.CombinedOutput(); err != nil || !slices.Equal(load(t, filepath.Join(dir, "D.npy")), []float64{0}) {
		t.Errorf("want a path of 0 from the one point to itself, got %v\n%s", err, out)
	}
}

func TestSeededDataNeedsNoFiles(t *testing.T) {
	out, err := apsp(t, t.TempDir(), nil, "--no-gpu -n 2", "--points 50 --features 20 --neighbors 4")
	if err != nil || !strings.HasPrefix(out, "50 points × 20 features, 2 ranks (on CPUs)") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestCheckCatchesWrongPaths(t *testing.T) {
	points := matrix{3, 1, []float64{0, 1, 3}}
	if err := check(matrix{3, 3, []float64{0, 1, 3, 1, 0, 2, 3, 2, 0}}, points, l1, 1); err != nil {
		t.Error(err)
	}
	for name, paths := range map[string][]float64{
		"too short":     {0, 1, 2, 1, 0, 2, 2, 2, 0},
		"not its edge":  {0, 1, 4, 1, 0, 3, 4, 3, 0},
		"not symmetric": {0, 1, 4, 1, 0, 2, 3, 2, 0},
	} {
		if check(matrix{3, 3, paths}, points, l1, 1) == nil {
			t.Errorf("a path that is %s passed", name)
		}
	}
}
