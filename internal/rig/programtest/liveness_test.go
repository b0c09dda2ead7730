package programtest

import (
	"context"
	"fmt"
	"os/exec"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// waitsForAfterFunc has every rank wait for a message that only SIGTERM makes its neighbour send.
func waitsForAfterFunc(ctx context.Context, c *collective.Comm) error {
	derived, cancel := context.WithCancel(ctx)
	defer cancel()
	if c.Rank() == 0 {
		context.AfterFunc(derived, func() { _ = collective.Send(c, []int{1}, 1, 0) })
	}
	_, err := collective.Recv(c, []int{0}, (c.Rank()+2)%3, 0)
	if err == nil && c.Rank() != 0 {
		err = collective.Send(c, []int{1}, (c.Rank()+1)%3, 0)
	}
	fmt.Println("received:", err)
	return err
}

// The time limit is twice what a verdict takes, and sends the SIGTERM.
func TestHeavyWaitThatOnlyASignalCanEndIsNoDeadlock(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	output, status := launch(t, "afterfunc", "--timeout", "5s")
	wantOutput(t, output, status, 124, "received: <nil>")
}

func TestHeavyWaitThatAThreadOfCCanEndIsNoDeadlock(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	job := exec.CommandContext(t.Context(), testenv.Build(t, "internal/rig/programtest/testdata/cthread"))
	output, _ := job.CombinedOutput()
	wantOutput(t, string(output), job.ProcessState.ExitCode(), 0, "received: <nil>")
}
