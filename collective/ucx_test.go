package collective_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/rig/testrdma"
)

// A process can load only one UCX, so this runs the package's tests again for each.
func TestHeavyEverythingOverUCX(t *testing.T) {
	testenv.Heavy(t)
	testrdma.Each(t, func(t *testing.T, ucx testrdma.Installation) {
		t.Parallel()
		tests := exec.CommandContext(t.Context(), os.Args[0], "-test.skip=^TestHeavy")
		tests.Env = append(os.Environ(), ucx.LibraryPath, "GORUN_NETWORK=ucx", "UCX_TLS=tcp", "UCX_NET_DEVICES=lo")
		if output, err := tests.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
	})
}
