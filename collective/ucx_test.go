package collective_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/rig/testrdma"
)

func TestHeavyEverythingOverUCX(t *testing.T) { runOverUCX(t, "-test.skip=^TestHeavy|^TestLargeJobs") }

func TestHeavyLargeJobsOverUCX(t *testing.T) { runOverUCX(t, "-test.run=^TestLargeJobs") }

// runOverUCX runs a selection of the package's tests again for each UCX, since a process can load only one.
func runOverUCX(t *testing.T, selection string) {
	testenv.Heavy(t)
	testrdma.Each(t, func(t *testing.T, ucx testrdma.Installation) {
		t.Parallel()
		tests := exec.CommandContext(t.Context(), os.Args[0], selection)
		tests.Env = append(os.Environ(), ucx.LibraryPath, "GORUN_NETWORK=ucx", "UCX_TLS=tcp", "UCX_NET_DEVICES=lo")
		if output, err := tests.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
	})
}
