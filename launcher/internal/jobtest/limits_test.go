package jobtest

import (
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestPortInUseIsNoLostHost(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	j := localSite(t).gorun("--ports", port, "--host=node1,node2", "--nnodes=2", "true").begin().wantCleanExit(2, "node1", port, "--ports")
	if strings.Contains(j.stderr.String(), "lost") {
		t.Errorf("the host is said to be lost\n%s", j)
	}
}

// The C library takes the limit on the stack as the size of every thread's.
func TestStackLimitAsLargeAsTheAddressSpace(t *testing.T) {
	t.Parallel()
	for _, kib := range []string{"4000000", "16000000", "64000000"} {
		limits := "ulimit -v " + kib + " && ulimit -s " + kib
		if out, err := exec.Command("sh", "-c", limits).CombinedOutput(); err != nil {
			testenv.Missing(t, "higher hard limits: %s", out)
		}
		j := localSite(t).gorun("-n=1", "sh", "-c", "ulimit -s").afterShell(limits).begin().wantCleanExit(0)
		if got := j.stdout.String(); got != kib+"\n" {
			t.Errorf("the rank's limit is %q, want %s", got, kib)
		}
	}
}
