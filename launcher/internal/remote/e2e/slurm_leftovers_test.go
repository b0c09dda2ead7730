package e2e

import (
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// Slurm kills what outlives a step or a job, so gorun cannot leave a process running there.
func TestHeavySlurmJobWaitsForEveryLeftover(t *testing.T) {
	testenv.Heavy(t)
	s := newSlurmSite(t, "pgid")
	dir := t.TempDir()
	_, output := s.submit("-N2", `gorun -q sh -c '(until [ -e "$0/go" ]; do sleep 0.05; done; echo uploaded >"$0/$GORUN_RANK") >/dev/null 2>&1 &' "$1" &&
		cat "$1/0" "$1/1"`, dir)
	s.awaitOutput(output, "the ranks left", 1).shows("the scheduler would kill")
	s.write(dir+"/go", "")
	s.awaitOutput(output, "uploaded", 2)
	s.WantIdle(t)
}
