package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// In the scripts, this machine has four GPUs.
func TestScripts(t *testing.T) {
	gorun := testenv.Build(t, "cmd/gorun")
	gpus := fakenvml.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(4)})
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, gpus...)
			env.Setenv("PATH", filepath.Dir(gorun)+":"+os.Getenv("PATH"))
			env.Setenv("GORUN_CLAIM_SCOPE", env.WorkDir) // scripts run at once, on the same cards
			env.Setenv("EXAMPLES", filepath.Join(testenv.Root(), "examples"))
			env.Setenv("GPU2", fakenvml.UUID(fakenvml.AnyHost, 2))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": wantExit, "silent": wantSilence},
	})
}

// wantExit is "exits STATUS PROGRAM [ARG...]".
func wantExit(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// wantSilence is "silent". It is like "! stderr .", but allows the notes that any job may print on a busy machine.
func wantSilence(ts *testscript.TestScript, _ bool, _ []string) {
	if said := testenv.WithoutDelayNotes(ts.ReadFile("stderr")); said != "" {
		ts.Fatalf("standard error holds %q", said)
	}
}
