package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

const (
	module        = "github.com/gorun-hpc/gorun"
	firstRelease  = "eb8885ec14602b41741d5bdd6d7bd416ecb1ca88"
	latestRelease = "cbe3a9b41764d55157b6e9205e4b67ac1652c0a9"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestHeavyReleasedSourceBuildsAndRuns(t *testing.T) {
	testenv.Heavy(t)
	for commit, programs := range map[string][]string{
		firstRelease:  {"allreduce", "matmul", "stencil", "transpose"},
		latestRelease: {"allreduce", "matmul", "stencil", "transpose", "cg", "farm"},
	} {
		t.Run(commit[:7], func(t *testing.T) {
			t.Parallel()
			dir := usersModule(t)
			unpack(t, commit, dir, "examples")
			run(t, dir, "go", "build", "./examples/...") // including those that need a GPU to run
			for _, program := range programs {
				expectOK(t, dir, "./examples/"+program)
			}
		})
	}
}

func TestHeavyDocumentedGoBuildsAndRuns(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	dir := usersModule(t)
	unpack(t, latestRelease, dir, "README.md", "collective/example_test.go", "launcher/example_test.go",
		"mapping/topology/example_test.go", "mapping/topology/testdata")
	// In a test binary, this stands for the first line of main that the launcher's example asks for.
	write(t, filepath.Join(dir, "launcher/main_test.go"), `package launcher_test; import "`+module+`/launcher"; func init() { launcher.ServeIfAgent() }`)
	run(t, dir, "go", "test", "-vet=off", "./collective", "./launcher", "./mapping/topology")

	write(t, filepath.Join(dir, "documented/main.go"), read(t, "testdata/documented/main.go"))
	expectOK(t, dir, "./documented")

	program := regexp.MustCompile("(?s)```go\n(.*?)```").FindStringSubmatch(read(t, filepath.Join(dir, "README.md")))[1]
	write(t, filepath.Join(dir, "readme/main.go"), program)
	if got := buildAndLaunch(t, dir, "./readme"); got != strings.Repeat("the ranks add up to 10\n", 5) {
		t.Errorf("the README's program printed %q", got)
	}
}

func TestHeavyReleasedBinaryIsToldToRebuild(t *testing.T) {
	testenv.Heavy(t)
	for _, commit := range []string{firstRelease, latestRelease} {
		t.Run(commit[:7], func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			unpack(t, commit, dir)
			run(t, dir, "go", "build", "-trimpath", "-ldflags=-w", "./examples/matmul") // -trimpath lets the cache serve any folder
			output, err := exec.CommandContext(t.Context(), testenv.Build(t, "cmd/gorun"), "--launcher", "local", "--no-gpu", "--host", "a:2",
				filepath.Join(dir, "matmul")).CombinedOutput()
			if err == nil || !strings.Contains(string(output), "rebuild it with the library of this gorun's version") {
				t.Errorf("got %v and\n%s", err, output)
			}
		})
	}
}

// unpack writes the given paths of a commit into dir, or all of them if none is given.
func unpack(t *testing.T, commit, dir string, paths ...string) {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "release.tar")
	git := exec.Command(testenv.Program(t, "git"), append([]string{"-C", testenv.Root(), "archive", "-o", archive, commit}, paths...)...)
	if out, err := git.CombinedOutput(); err != nil {
		testenv.Missing(t, "a clone with commit %s: %s", commit, out)
	}
	run(t, dir, "tar", "-xf", archive)
}

// usersModule returns the folder of a new, empty module that imports gorun from the working tree.
func usersModule(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"go.mod", "go.sum"} {
		write(t, filepath.Join(dir, name), read(t, filepath.Join(testenv.Root(), name)))
	}
	run(t, dir, "go", "mod", "edit", "-module", "app", "-require", module+"@v0.0.0", "-replace", module+"="+testenv.Root())
	return dir
}

// buildAndLaunch runs a package of the module in dir on five ranks, and returns what they print.
func buildAndLaunch(t *testing.T, dir, pkg string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	run(t, dir, "go", "build", "-ldflags=-w", "-o", program, pkg)
	return run(t, dir, testenv.Build(t, "cmd/gorun"), "--launcher", "local", "--no-gpu", "--host", "a:3,b:1,c:1", program)
}

// expectOK runs a program that checks its own answer.
func expectOK(t *testing.T, dir, pkg string) {
	t.Helper()
	if got := buildAndLaunch(t, dir, pkg); !strings.HasSuffix(got, " on 5 ranks: ok\n") {
		t.Errorf("%s printed %q", pkg, got)
	}
}

// run returns what a command, which must succeed, writes to standard output.
func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), args[0], args[1:]...)
	command.Dir, command.Stderr = dir, &stderr
	command.Env = append(os.Environ(), "GOFLAGS=-buildvcs=false")
	out, err := command.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", args, err, out, &stderr)
	}
	return string(out)
}
