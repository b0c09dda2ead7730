package launcher_test

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"go.uber.org/goleak"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/mapping"
)

func TestMain(m *testing.M) {
	launcher.ServeIfAgent()
	os.Exit(m.Run())
}

func rehearse(script string) launcher.Job {
	return launcher.Job{
		Programs: []launcher.Program{{Args: []string{"sh", "-c", script}}},
		Placement: mapping.Request{
			Hosts:  []hostfile.Host{{Name: "a", Slots: 2}, {Name: "b", Slots: 1}},
			Policy: mapping.Policy{NoGPU: true},
		},
		Method: launcher.MethodLocal,
	}
}

func TestRunLeavesNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	var output strings.Builder
	job := rehearse(`echo $GORUN_HOST $GORUN_RANK $(cat); echo note >&2`)
	job.Stdin, job.StdinRank, job.Stdout, job.Stderr = strings.NewReader("input"), 2, &output, &output
	if err := launcher.Run(t.Context(), job); err != nil {
		t.Fatal(err)
	}
	got := slices.Sorted(strings.Lines(testenv.WithoutDelayNotes(output.String())))
	if want := []string{"a 0\n", "a 1\n", "b 2 input\n", "note\n", "note\n", "note\n"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestErrorNamesRankAndHost(t *testing.T) {
	err := launcher.Run(t.Context(), rehearse(`[ $GORUN_RANK != 2 ] || exit 42`))
	if failure, ok := errors.AsType[*launcher.Error](err); !ok || failure.Status != 42 || failure.Rank != 2 || failure.Host != "b" {
		t.Errorf("got %#v", err)
	}
}

func TestCancellingEndsTheJob(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	ctx, cancel := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	go func() {
		_, _ = reader.Read(make([]byte, 1))
		cancel()
		_, _ = io.Copy(io.Discard, reader)
	}()
	defer writer.Close()
	job := rehearse("echo ready; sleep 1000")
	job.Stdout = writer
	if err := launcher.Run(ctx, job); !errors.Is(err, context.Canceled) || launcher.ExitStatus(err) != 143 {
		t.Errorf("got %v, with status %d", err, launcher.ExitStatus(err))
	}
}

func TestInputThatBreaksOffFailsTheJob(t *testing.T) {
	stale := errors.New("stale file handle")
	job := rehearse("cat")
	job.Stdin = io.MultiReader(strings.NewReader("first half\n"), iotest.ErrReader(stale))
	if err := launcher.Run(t.Context(), job); !errors.Is(err, stale) || launcher.ExitStatus(err) != 1 {
		t.Errorf("got %v, with status %d", err, launcher.ExitStatus(err))
	}
}

func TestCheckContactsNoHostOffline(t *testing.T) {
	job := rehearse("true")
	job.Offline = true
	if err := launcher.Check(t.Context(), job); launcher.ExitStatus(err) != 2 {
		t.Errorf("got %v, want status 2", err)
	}
}

func TestSeveralPrograms(t *testing.T) {
	var output strings.Builder
	job := rehearse("")
	job.Programs = []launcher.Program{
		{Args: []string{"sh", "-c", "echo first $GORUN_RANK $X"}, Env: []string{"X=x"}},
		{Args: []string{"sh", "-c", "echo second $GORUN_RANK $X$PWD"}, Dir: "/"},
	}
	job.Placement.Programs, job.Stdout = []mapping.Program{{Ranks: 1}, {Ranks: 2}}, &output
	if err := launcher.Run(t.Context(), job); err != nil {
		t.Fatal(err)
	}
	got := slices.Sorted(strings.Lines(output.String()))
	if want := []string{"first 0 x\n", "second 1 /\n", "second 2 /\n"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestJobsThatCannotRun(t *testing.T) {
	for want, spoil := range map[string]func(*launcher.Job){
		"no program":       func(j *launcher.Job) { j.Programs = nil },
		"differ in number": func(j *launcher.Job) { j.Placement.Programs = make([]mapping.Program, 2) },
		"offline":          func(j *launcher.Job) { j.Offline = true },
		"--mpi":            func(j *launcher.Job) { j.MPI = "pmi3" },
		"--oversubscribe":  func(j *launcher.Job) { j.Placement.Programs = []mapping.Program{{Ranks: 4}} },
		"output files":     func(j *launcher.Job) { j.OutputDir = "/dev/null/logs" },
	} {
		job := rehearse("true")
		spoil(&job)
		if err := launcher.Run(t.Context(), job); launcher.ExitStatus(err) != 2 || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want status 2 and %q", err, want)
		}
	}
}
