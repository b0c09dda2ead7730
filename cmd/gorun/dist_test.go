package main

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

const distScript = cloneScript + `
make -s -C clone dist COMMANDS=gorun SYSROOTS="$2"
for arch in amd64 arm64; do
	mkdir $arch
	tar -C $arch -xzf clone/dist/gorun-*-linux-$arch.tar.gz
done
CGO_ENABLED=0 go -C clone build -o ../hello ./examples/hello
rm -rf clone origin
`

func TestHeavyArchivesRunOnGlibc228(t *testing.T) {
	testenv.Heavy(t)
	if runtime.GOARCH != "amd64" {
		t.Skip("needs amd64")
	}
	for _, program := range []string{"git", "make", "bwrap", "aarch64-linux-gnu-gcc", "qemu-aarch64"} {
		testenv.Program(t, program)
	}
	sysroots, dir := testenv.Tool(t, "sysroots"), t.TempDir()
	run := func(t *testing.T, args ...string) string {
		t.Helper()
		command := exec.CommandContext(t.Context(), args[0], args[1:]...)
		command.Dir = dir
		command.Env = slices.Concat(os.Environ(), fakenvml.Variables(dir), []string{"MAKEFLAGS="})
		out, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("%v:\n%s", err, out)
		}
		return string(out)
	}
	if out := run(t, "sh", "-c", distScript, "sh", testenv.Root(), sysroots); out != "" {
		t.Errorf("make dist said:\n%s", out)
	}

	t.Run("a job on amd64", func(t *testing.T) {
		root := filepath.Join(sysroots, "x86_64-conda-linux-gnu/sysroot")
		hosts := map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(2)}
		if err := cmp.Or(fakenvml.Build(dir, "--sysroot="+root, "-L"+root+"/usr/lib64"), fakenvml.Describe(dir, hosts)); err != nil {
			t.Fatal(err)
		}
		out := run(t, "bwrap", "--ro-bind", root+"/lib64", "/lib64", "--ro-bind", "/sys", "/sys", "--proc", "/proc", "--dev", "/dev",
			"--tmpfs", "/tmp", "--bind", dir, dir, "--chdir", dir, "amd64/bin/gorun", "--print-map", "./hello")
		if !strings.Contains(out, "rank 1 of 2") || !strings.Contains(out, fakenvml.UUID(fakenvml.AnyHost, 1)) {
			t.Errorf("got:\n%s", out)
		}
	})
	t.Run("a plan on arm64", func(t *testing.T) {
		root := filepath.Join(sysroots, "aarch64-conda-linux-gnu/sysroot")
		emulated := []string{"qemu-aarch64", "-L", root}
		if out := run(t, append(emulated, "arm64/bin/gorun", "map", "--offline", "--host", "a:2")...); !strings.Contains(out, "2 ranks") {
			t.Errorf("got:\n%s", out)
		}
		if out := run(t, "go", "version", "-m", "arm64/bin/gorun"); !strings.Contains(out, "go-nvml") {
			t.Errorf("built without NVML:\n%s", out)
		}
	})
	t.Run("docs", func(t *testing.T) {
		docs := filepath.Join(dir, "amd64/share/doc/gorun")
		notices := run(t, "cat", docs+"/THIRD-PARTY-NOTICES")
		for _, module := range regexp.MustCompile(`\tdep\t(\S+)`).FindAllStringSubmatch(run(t, "go", "version", "-m", "amd64/bin/gorun"), -1) {
			if !strings.Contains(notices, "==== "+module[1]+" ") {
				t.Errorf("no notice for %s", module[1])
			}
		}
		pages, _ := filepath.Glob(docs + "/docs/*.md")
		nested, _ := filepath.Glob(docs + "/docs/*/*.md")
		for _, page := range append(append(pages, nested...), docs+"/README.md") {
			for _, link := range regexp.MustCompile(`\]\(([\w./-]+)[#)]`).FindAllStringSubmatch(run(t, "sed", "/^```/,/^```/d; s/`[^`]*`//g", page), -1) {
				if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
					t.Errorf("%s has a dead link: %v", filepath.Base(page), err)
				}
			}
		}
	})
}
