package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"
)

var builds struct {
	sync.Mutex
	dir   string // made by Main
	paths map[string]string
}

// Main runs a package's tests and removes what Build made. Call it from TestMain.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "gorun-test-")
	if err == nil {
		// Tests that drop privileges run these programs too.
		err = os.Chmod(dir, 0o755)
	}
	if err == nil {
		// In a scope of their own, these tests' jobs do not compete for cores with real jobs or other tests' jobs.
		err = os.Setenv("GORUN_CLAIM_SCOPE", dir)
	}
	if err == nil {
		err = os.Setenv("GORUN_CONFIG", "") // ignore the defaults that are saved on this machine
	}
	if err == nil {
		err = os.Setenv("XDG_STATE_HOME", filepath.Join(dir, "state")) // keep these jobs out of the user's records
	}
	if err == nil && Race() {
		// A race in an agent changes no exit status, so every process writes its reports to a file.
		err = os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+filepath.Join(dir, "race"))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	builds.dir, builds.paths = dir, map[string]string{}
	status := m.Run()
	races, _ := filepath.Glob(filepath.Join(dir, "race.*"))
	for _, path := range races {
		report, _ := os.ReadFile(path)
		fmt.Fprintf(os.Stderr, "a program that the tests ran has a data race:\n%s", report)
		status = 1
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

// Race reports whether the tests were built with the race detector. Build then builds gorun with it too.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Build compiles a main package, such as "cmd/gorun", once for each test binary and returns the program's path.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	builds.Lock()
	defer builds.Unlock()
	if builds.dir == "" {
		t.Fatal("testenv.Build needs testenv.Main in TestMain")
	}
	if path, ok := builds.paths[pkg]; ok {
		return path
	}
	path := filepath.Join(builds.dir, pkg, filepath.Base(pkg))
	// The program ignores the site's defaults, even where a test gives gorun an environment of its own.
	race := "-race=" + strconv.FormatBool(Race() && pkg == "cmd/gorun")
	build := exec.Command("go", "build", race, "-buildvcs=false", "-ldflags=-w -X main.siteDefaults=", "-o", path, "./"+pkg)
	build.Dir = Root()
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", pkg, err, out)
	}
	builds.paths[pkg] = path
	return path
}
