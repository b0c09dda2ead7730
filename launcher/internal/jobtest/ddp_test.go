package jobtest

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// ddp prepares a job of testdata/ddp.py. Its rank 1 is on node2.
func (s *site) ddp(torch string, ranks int, flags []string, args ...string) *job {
	hosts := "--host=" + strings.Join([]string{"node1:1", "node2:1", "node3:1"}[:ranks], ",")
	python := testenv.Tool(s, torch, "bin", "python")
	return s.gorun(slices.Concat([]string{hosts, "--torch", "--grace=0"}, flags, []string{python, testdata("ddp.py")}, args)...)
}

// ddpLine returns the place of the line of testdata/ddp.py that ends with a comment, as gorun prints it.
func ddpLine(t *testing.T, comment string) string {
	source, _ := os.ReadFile(testdata("ddp.py"))
	before, _, found := strings.Cut(string(source), "  # "+comment+"\n")
	if !found {
		t.Fatalf("no line ends with %q", comment)
	}
	return fmt.Sprintf("(ddp.py:%d)", strings.Count(before, "\n")+1)
}

func TestHeavyFewerBatchesAreWarnedOfOnGPUsWhileAThreadLogs(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	j := withGPUs(t).ddp("torch2", 2, []string{"--stall-warning=1s"}, "fewer_batches", "logs").begin()
	j.await("no progress for 1s: rank 1 on node2 waits in barrier, called from fewer_batches "+ddpLine(t, "end of the epoch"), 1).interrupt()
}

func TestHeavyFewerBatchesAreBlamedAtTheTimeOut(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := withGPUs(t)
	s.ddp("torch2", 2, []string{"--report=report.json"}, "fewer_batches", "impatient").begin().
		wantExit(1, "held the others up until they timed out", "in barrier, called from fewer_batches "+ddpLine(t, "end of the epoch"))
	if a := s.readReport().Attempts[0]; a.Rank == nil || *a.Rank != 1 {
		t.Errorf("the report has %+v", a)
	}
}
