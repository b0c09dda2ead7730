package treetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// blocks returns the README's code blocks in one language.
func blocks(t *testing.T, language string, want int) []string {
	t.Helper()
	var found []string
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(t, testenv.Root(), "README.md"), -1) {
		found = append(found, match[1])
	}
	if len(found) != want {
		t.Fatalf("the README has %d %s blocks, and this test runs %d", len(found), language, want)
	}
	return found
}

func TestReadme(t *testing.T) {
	testenv.Program(t, "make")
	root, work, prefix := testenv.Root(), t.TempDir(), t.TempDir()
	path := "PATH=" + prefix + "/bin:" + os.Getenv("PATH")
	run := func(dir, script string) string {
		t.Helper()
		shell := exec.Command("sh", "-ec", strings.NewReplacer("~/.local", prefix, "/path/to/gorun", root).Replace(script))
		shell.Dir, shell.Env = dir, append(os.Environ(), path, "XDG_STATE_HOME="+prefix)
		out, err := shell.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
		return string(out)
	}
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(work, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	scripts := blocks(t, "sh", 2)
	install, launch, _ := strings.Cut(scripts[0], "\n")

	command, shown, _ := strings.Cut(blocks(t, "console", 1)[0], "\n")
	demo := run(root, strings.TrimPrefix(command, "$ "))
	for line := range strings.Lines(shown) {
		if !strings.Contains(demo, line) {
			t.Errorf("the demo does not print %q:\n%s", line, demo)
		}
	}

	run(root, install)
	write("go.mod", "module app\n")
	write("main.go", blocks(t, "go", 1)[0])
	write("go.sum", read(t, root, "go.sum")) // spares the test a checksum server
	if out := run(work, scripts[1]); strings.Count(out, "the ranks add up to 6\n") != 4 {
		t.Errorf("the program printed:\n%s", out)
	}

	t.Run("on seven hosts", func(t *testing.T) {
		hosts, gpus := testcluster.Names(7), map[string]fakenvml.Host{}
		for i, count := range []int{8, 8, 4, 4, 4, 4, 8} {
			gpus[hosts[i]] = fakenvml.WithGPUs(count)
		}
		cluster, driver := testcluster.Start(t, hosts...), fakenvml.Env(t, gpus)
		for _, host := range hosts {
			cluster.Setenv(t, host, driver...)
		}
		write("nodes.txt", strings.Join(hosts, "\n"))
		write("train.py", `echo "a world of $WORLD_SIZE"`) // for sh, so that the test needs no Python
		shell := cluster.Command(testcluster.Head, "sh", "-ec", launch)
		shell.Dir, shell.Env = work, append(shell.Env, path, "PYTHON_EXEC=sh")
		out, err := shell.CombinedOutput()
		if err != nil || strings.Count(string(out), "the ranks add up to 780\n") != 40 || strings.Count(string(out), "a world of 16\n") != 16 {
			t.Errorf("%s: %v\n%s", launch, err, out)
		}
	})
}
