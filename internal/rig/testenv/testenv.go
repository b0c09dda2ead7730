// Package testenv finds what tests need beyond Go and gcc, and builds the project's programs.
package testenv

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Missing skips a test that lacks something that .ci/install provides. With CI=true it fails the test.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	need := fmt.Sprintf(format, args...)
	if os.Getenv("CI") == "true" {
		t.Fatalf("needs %s", need)
	}
	t.Skipf("needs %s", need)
}

// Program returns the path of a program, given by name or by path.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "the program %s", name)
	}
	return path
}

// Tool returns a path inside one of the conda-forge environments that .ci/install creates.
func Tool(t testing.TB, environment string, elem ...string) string {
	t.Helper()
	tools := cmp.Or(os.Getenv("GORUN_TOOLS"), "/opt/gorun-tools")
	path := filepath.Join(tools, environment, filepath.Join(elem...))
	if _, err := os.Stat(path); err != nil {
		Missing(t, "%s, which .ci/install creates", path)
	}
	return path
}

// Root returns the top of the source tree.
func Root() string { return root }

// root is found before any test can change directory. The source's own path is not used, as -trimpath hides it.
var root = func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}()

// Shared returns a path in the folder of other people's test data beside the source tree.
// That data is not ours to ship, so its absence always skips.
func Shared(t testing.TB, elem ...string) string {
	t.Helper()
	path := filepath.Join(Root(), "..", "shared", filepath.Join(elem...))
	if _, err := os.Stat(path); err != nil {
		t.Skipf("needs %s", path)
	}
	return path
}

// Heavy skips a test that is too slow for "make test". "make test-heavy" runs it, if its name starts with TestHeavy.
func Heavy(t testing.TB) {
	t.Helper()
	if !strings.HasPrefix(t.Name(), "TestHeavy") {
		t.Fatal("a heavy test's name must start with TestHeavy")
	}
	if os.Getenv("GORUN_TEST_HEAVY") == "" {
		t.Skip("runs under make test-heavy")
	}
}

// SkipUnderRace skips a test of how much memory gorun takes, which the race detector multiplies. "make test" runs it.
func SkipUnderRace(t testing.TB) {
	t.Helper()
	if Race() {
		t.Skip("the race detector changes how much memory gorun takes")
	}
}
