package ucx_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/rig/testrdma"
	"github.com/gorun-hpc/gorun/transport"
)

// guestVariable holds the path of gorun, within the guest.
const guestVariable = "GORUN_TEST_GUEST"

// hostile asks for everything that would corrupt Go's slices or take its signals.
var hostile = []string{
	"UCX_RCACHE_ENABLE=y", "UCX_MEM_EVENTS=y", "UCX_IB_REG_METHODS=rcache", "UCX_MEM_MMAP_HOOK_MODE=bistro",
	"UCX_HANDLE_ERRORS=bt", "UCX_ERROR_SIGNALS=SEGV,BUS", "UCX_RNDV_THRESH=1024", "UCX_ZCOPY_THRESH=1024",
}

// A job runs the test binary on two pretend hosts.
type job struct {
	steps      string
	flags, env []string
	prelude    string // shell code for each rank
}

func (j job) want(t *testing.T, status int, phrases ...string) (output string) {
	t.Helper()
	gorun := os.Getenv(guestVariable)
	if gorun == "" {
		gorun = testenv.Build(t, "cmd/gorun")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	args := append([]string{"--launcher=local", "--no-gpu", "--iface=lo", "--host=a:1,b:1"}, j.flags...)
	cmd := exec.CommandContext(ctx, gorun, append(args, "sh", "-c", j.prelude+"\nexec \"$0\"", os.Args[0])...)
	cmd.Env = append(append(os.Environ(), stepsVariable+"="+j.steps), j.env...)
	out, err := cmd.CombinedOutput()
	if output = string(out); cmd.ProcessState.ExitCode() != status {
		t.Fatalf("got %v, want status %d\n%s", err, status, output)
	}
	for _, phrase := range phrases {
		if strings.Count(output, phrase) != 1 {
			t.Errorf("want %q once in\n%s", phrase, output)
		}
	}
	return output
}

// verdictOfKill has its line's end, as a notice that starts alike comes first if the other rank is slow to go.
const verdictOfKill = "rank 1 on b was killed by SIGKILL (signal 9, killed)\n"

// slowEnding is in the line that gorun adds if a busy machine takes more than a second to end the job.
const slowEnding = "gorun: all ranks have exited"

var ucxFlag = []string{"--network=ucx"}

func TestJobsOverTCP(t *testing.T) {
	testrdma.Each(t, func(t *testing.T, ucx testrdma.Installation) {
		t.Parallel()
		env := append([]string{ucx.LibraryPath, "UCX_TLS=tcp", "UCX_NET_DEVICES=lo"}, hostile...)
		output := job{steps: "loaded suite fresh alloc signals idle", flags: ucxFlag, env: env}.want(t, 0, "rank 1 loaded UCX: true")
		if strings.Count(output, "\n") != 2+strings.Count(output, slowEnding) {
			t.Errorf("UCX is not quiet:\n%s", output)
		}
		job{steps: "sum sum killed", flags: ucxFlag, env: env}.want(t, 137, verdictOfKill)
	})
}

func TestUCXIsLoadedOnlyWhenChosen(t *testing.T) {
	job{steps: "sum loaded", env: []string{"GORUN_NETWORK=ucx"}, flags: []string{"--network=tcp"}}.want(t, 0, "rank 0 loaded UCX: false")
	if len(hostnet.ActiveRDMAPorts()) == 0 {
		job{steps: "sum loaded"}.want(t, 0, "rank 0 loaded UCX: false")
	}
}

func TestAutoRefusesUCXToARankThatSeesNoDevice(t *testing.T) {
	if len(hostnet.ActiveRDMAPorts()) > 0 {
		t.Skip("this machine has RDMA")
	}
	opened, err := core.OpenUCX(transport.Config{Size: 2, Interfaces: []string{"lo"}}, func(int, error) {})
	if err == nil {
		opened.Close()
		t.Fatal("it was given UCX's TCP")
	}
	if !strings.Contains(err.Error(), "/dev/infiniband") {
		t.Errorf("no remedy in %v", err)
	}
}

func TestUCXThatCannotBeHadIsRefused(t *testing.T) {
	broken := t.TempDir()
	if err := os.WriteFile(filepath.Join(broken, "libucp.so.0"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	for remedy, j := range map[string]job{
		"add import _":                      {steps: "unlinked sum", flags: ucxFlag},
		"add its folder to LD_LIBRARY_PATH": {steps: "sum", env: []string{"GORUN_NETWORK=ucx", "LD_LIBRARY_PATH=" + broken}},
	} {
		if output := j.want(t, 1); !strings.Contains(output, remedy) {
			t.Errorf("want %q in\n%s", remedy, output)
		}
	}
	job{steps: "sum", env: []string{"GORUN_NETWORK=verbs"}}.want(t, 2, "must be auto, tcp or ucx")
}

func TestHeavyOverVerbs(t *testing.T) {
	testenv.Heavy(t)
	if os.Getenv(guestVariable) != "" {
		testInGuest(t)
		return
	}
	guest := testrdma.Guest(t, guestVariable+"="+testenv.Build(t, "cmd/gorun"), os.Args[0], "-test.v", "-test.run=^TestHeavyOverVerbs$")
	output, err := guest.CombinedOutput()
	if t.Logf("%s", output); err != nil {
		t.Error(err)
	}
}

// cableBytes counts what has crossed between the guest's two devices.
func cableBytes(t *testing.T) (total int) {
	for _, end := range []string{"rxenet0", "rxenet1"} {
		text, err := os.ReadFile("/sys/class/net/" + end + "/statistics/tx_bytes")
		if err != nil {
			t.Fatal(err)
		}
		count, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		total += count
	}
	return total
}

func testInGuest(t *testing.T) {
	// A plan names a NIC only for a rank with a GPU.
	const planned = "export GORUN_NIC=rxe$GORUN_NODE_RANK"
	t.Run("auto takes each rank's NIC", func(t *testing.T) {
		before := cableBytes(t)
		output := job{steps: "fresh alloc suite signals idle", prelude: planned, env: hostile}.want(t, 0)
		if crossed := cableBytes(t) - before; crossed < rounds*messageBytes || strings.Contains(output, "TCP") {
			t.Errorf("%d bytes crossed the cable\n%s", crossed, output)
		}
	})
	t.Run("a killed peer", func(t *testing.T) {
		job{steps: "sum sum killed", prelude: planned}.want(t, 137, verdictOfKill)
	})
	t.Run("a program without UCX is told once", func(t *testing.T) {
		job{steps: "unlinked sum"}.want(t, 0, "the hosts have RDMA, but", "add import _")
	})
	t.Run("ranks that may lock little use TCP", func(t *testing.T) {
		limited := `ulimit -l 8192; exec setpriv --bounding-set -ipc_lock "$0"`
		job{steps: "sum fresh", prelude: limited}.want(t, 0, "it may lock only 8192 KiB", "ulimit -l unlimited")
	})
	t.Run("ranks with no common fabric fall back", func(t *testing.T) {
		apart := planned + "; [ $GORUN_RANK = 0 ] || export UCX_NET_DEVICES=lo"
		job{steps: "sum sum", prelude: apart}.want(t, 0, "use TCP and not RDMA")
	})
	t.Run("a cut cable", func(t *testing.T) {
		hasty := []string{"UCX_RC_VERBS_RETRY_COUNT=2"}
		if output := (job{steps: "sum sum cut", prelude: planned, env: hasty}).want(t, 1); !strings.Contains(output, "their UCX connection broke") {
			t.Error(output)
		}
	})
}
