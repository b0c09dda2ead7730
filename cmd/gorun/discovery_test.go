package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestTroublesomeDrivers(t *testing.T) {
	t.Parallel()
	gorun, dir := testenv.Build(t, "cmd/gorun"), t.TempDir()
	testenv.Program(t, "gcc")
	if err := fakenvml.Build(dir); err != nil {
		t.Fatal(err)
	}
	// The agent's own start must meet --connect-timeout, even on a busy machine.
	sleepy := fakenvml.Card{Waking: 9 * time.Second}
	for name, c := range map[string]struct {
		host        fakenvml.Host
		flags, want string
	}{
		"stuck, and not needed": {fakenvml.Host{Stuck: true}, "--no-gpu -n 1", "[]"},
		"slower than --connect-timeout": {
			fakenvml.Host{Cards: []fakenvml.Card{sleepy, sleepy, sleepy, sleepy}}, "--connect-timeout 8s -n 1 --gpus-per-rank 4", "[0,1,2,3]",
		},
		"a display card": {
			fakenvml.Host{Cards: []fakenvml.Card{{}, {Memory: 4 << 30}, {}}}, "-n 1 --gpus-per-rank 2", "[0,2]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			descriptions := t.TempDir()
			for i := range c.host.Cards { // so that these jobs do not compete for cards
				c.host.Cards[i].UUID = fakenvml.UUID(descriptions, i)
			}
			if err := fakenvml.Describe(descriptions, map[string]fakenvml.Host{fakenvml.AnyHost: c.host}); err != nil {
				t.Fatal(err)
			}
			job := exec.Command(gorun, append(strings.Fields(c.flags), "sh", "-c", `echo "[$GORUN_GPUS]"`)...)
			job.Env = append(os.Environ(), "LD_LIBRARY_PATH="+dir, "FAKE_NVML_DIR="+descriptions)
			if out, err := job.CombinedOutput(); err != nil || !strings.Contains(string(out), c.want) {
				t.Errorf("%v; want %s in:\n%s", err, c.want, out)
			}
		})
	}
}
