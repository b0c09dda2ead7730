package programtest

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

const roleVariable = "PROGRAMTEST_ROLE"

type role func(context.Context, *collective.Comm) error

// onRank1 does something to rank 1 while the others wait for it.
func onRank1(fault func(c *collective.Comm) error) role {
	return func(_ context.Context, c *collective.Comm) error {
		err := c.Barrier()
		if err == nil && c.Rank() == 1 {
			err = fault(c)
		}
		return cmp.Or(err, c.Barrier())
	}
}

var roles = map[string]role{
	"panic": onRank1(func(*collective.Comm) error { panic("out of cheese") }),
	"abort": onRank1(func(c *collective.Comm) error { return c.Abort(errors.New("out of cheese")) }),
	"error": func(_ context.Context, c *collective.Comm) error {
		if c.Rank() == 1 {
			return errors.New("out of cheese")
		}
		return c.Barrier()
	},
	"deadlock": onRank1(func(c *collective.Comm) error {
		_, _, err := collective.RecvValue[string](c, 0, 0)
		return err
	}),
	"afterfunc": waitsForAfterFunc,
	"term":      saves, "apart": stopsOnRank1Only, "once": failsOnce, "late": isLate, "killed": isKilled, "many": callsOften, "steady": allocatesNothing,
}

func TestMain(m *testing.M) {
	if role := roles[os.Getenv(roleVariable)]; role != nil {
		collective.Main(role)
	}
	testenv.Main(m)
}

// launch runs three ranks on two hosts.
func launch(t *testing.T, role string, flags ...string) (output string, status int) {
	t.Helper()
	job := command(t, role, flags...)
	text, _ := job.CombinedOutput()
	return string(text), job.ProcessState.ExitCode()
}

// command prepares the job that launch runs.
func command(t *testing.T, role string, flags ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	gorun := testenv.Build(t, "cmd/gorun")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, gorun, slices.Concat([]string{"--launcher", "local", "--no-gpu", "--host", "a:2,b:1", "-x", roleVariable + "=" + role}, flags, []string{self})...)
}

func wantOutput(t *testing.T, output string, status, want int, phrases ...string) {
	t.Helper()
	if status != want || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(output, phrase) }) {
		t.Fatalf("want status %d and %q, got %d and:\n%s", want, phrases, status, output)
	}
}

func saves(ctx context.Context, c *collective.Comm) error {
	if c.Rank() == 1 {
		_ = syscall.Kill(os.Getpid(), syscall.SIGTERM)
	}
	for stopping := 0; stopping == 0; {
		if ctx.Err() != nil {
			stopping = 1
		}
		var err error
		if stopping, err = collective.AllreduceOne(c, stopping, collective.Max); err != nil {
			return err
		}
	}
	ranks, err := collective.GatherValues(c, c.Rank(), 0)
	if c.Rank() == 0 {
		fmt.Println("saved", ranks)
	}
	return cmp.Or(err, c.Barrier(), ctx.Err())
}

// stopsOnRank1Only makes rank 1 obey the signal while the others are in a call that needs rank 1.
func stopsOnRank1Only(ctx context.Context, c *collective.Comm) error {
	if err := c.Barrier(); err != nil || c.Rank() != 1 {
		return cmp.Or(err, c.Barrier())
	}
	fmt.Println("ready")
	<-ctx.Done()
	return ctx.Err()
}

func TestWaitForARankThatStoppedAloneFailsWithinTheGrace(t *testing.T) {
	t.Parallel()
	job := command(t, "apart", "--grace", "1h")
	var report strings.Builder
	job.Stderr = &report
	stdout, err := job.StdoutPipe()
	if err := cmp.Or(err, job.Start()); err != nil {
		t.Fatal(err)
	}
	bufio.NewScanner(stdout).Scan() // rank 1 is ready
	_ = job.Process.Signal(syscall.SIGTERM)
	_ = job.Wait()
	wantOutput(t, report.String(), job.ProcessState.ExitCode(), 143, "while the job was ending: rank 1 on a left the job", "Barrier")
}

func TestHowMainEnds(t *testing.T) {
	for role, want := range map[string]struct {
		status  int
		first   string
		phrases []string
	}{
		"panic":    {2, "panic: out of cheese", []string{"gorun: rank 1 on a"}},
		"error":    {1, "out of cheese", []string{"gorun: rank 1 on a"}},
		"abort":    {1, "", []string{"gorun: rank 1 on a", "ended the job: out of cheese"}},
		"deadlock": {1, "gorun: ", []string{"deadlock", "Recv (from rank 0, tag 0)"}},
		"term":     {143, "saved [0 1 2]", nil},
	} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			output, status := launch(t, role)
			wantOutput(t, output, status, want.status, want.phrases...)
			if !strings.HasPrefix(output, want.first) {
				t.Errorf("the output does not start with %q:\n%s", want.first, output)
			}
		})
	}
}

func allocatesNothing(_ context.Context, c *collective.Comm) error {
	g, err := c.Cart(collective.Dims(c.Size(), 2), []bool{true, true})
	if err != nil {
		return err
	}
	halo, err := collective.NewHalo[float64](g, []int{4, 4}, 1)
	array := make([]float64, 6*6)
	allocations := testing.AllocsPerRun(200, func() {
		_, reduced := collective.AllreduceOne(c, 1.5, collective.Sum)
		err = cmp.Or(err, reduced, halo.Exchange(array))
	})
	if allocations > 0 {
		return fmt.Errorf("a step allocates %v times", allocations)
	}
	return err
}
