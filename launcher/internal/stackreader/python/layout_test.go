package python

import (
	"bufio"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher/internal/stackreader/addrspace"
)

func run(t *testing.T, program string, args ...string) []byte {
	t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return out
}

func TestHeavyLayoutsAgreeWithHeaders(t *testing.T) {
	testenv.Heavy(t)
	for _, name := range []string{"python3.10", "python3.11", "python3.12", "python3.13", "python3.14"} {
		t.Run(name, func(t *testing.T) { checkLayout(t, testenv.Tool(t, name, "bin", "python")) })
	}
	t.Run("Debian", func(t *testing.T) { checkLayout(t, testenv.Program(t, "/usr/bin/python3")) })
}

func checkLayout(t *testing.T, python string) {
	live := exec.Command(python, "-c", "import sysconfig; print(sysconfig.get_path('include'), flush=True); input()")
	input, _ := live.StdinPipe()
	output, _ := live.StdoutPipe()
	if err := live.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = input.Close()
		_ = live.Wait()
	}()
	headers, _ := bufio.NewReader(output).ReadString('\n')
	printer := filepath.Join(t.TempDir(), "layout")
	run(t, "gcc", "-I", strings.TrimSpace(headers), "-o", printer, "testdata/layout.c")
	var want layout
	if err := json.Unmarshal(run(t, printer), &want); err != nil {
		t.Fatal(err)
	}
	space, err := addrspace.Open(live.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	interpreter, err := Find(space)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, interpreter.layout); diff != "" {
		t.Errorf("-headers +ours:\n%s", diff)
	}
}
