package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// releasedCommit is the first release.
const releasedCommit = "eb8885ec14602b41741d5bdd6d7bd416ecb1ca88"

func TestMain(m *testing.M) { testenv.Main(m) }

// releasedTree unpacks the released commit, and returns its top.
func releasedTree(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	archive := filepath.Join(dir, "released.tar")
	git := exec.Command(testenv.Program(t, "git"), "-C", testenv.Root(), "archive", "-o", archive, releasedCommit)
	if out, err := git.CombinedOutput(); err != nil {
		testenv.Missing(t, "a clone with commit %s: %s", releasedCommit, out)
	}
	run(t, dir, "tar", "-xf", archive)
	return dir
}

// run returns what a command, which must succeed, writes to standard output.
func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), args[0], args[1:]...)
	command.Dir, command.Stderr = dir, &stderr
	command.Env = append(os.Environ(), "GOFLAGS=-buildvcs=false -trimpath") // so that the cache serves any folder
	out, err := command.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", args, err, out, &stderr)
	}
	return string(out)
}
