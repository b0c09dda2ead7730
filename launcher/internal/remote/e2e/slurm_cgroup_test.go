package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/rig/testguest"
)

// The guest is too slow to compile anything, so these variables tell it of what was built outside.
const (
	gorunVariable = "GUEST_GORUN"
	nvmlVariable  = "FAKE_NVML_DIR"
)

// Most sites confine jobs by cgroups. This test boots a guest and runs itself there, to leave this machine's cgroups alone.
func TestHeavyJobConfinedByCgroups(t *testing.T) {
	testenv.Heavy(t)
	if testguest.Inside() {
		testConfinedJob(t)
		return
	}
	t.Parallel()
	const release = "24.11"
	testenv.Tool(t, "slurm-"+release)
	variables := with(fakenvml.Env(t, nil), gorunVariable+"="+testenv.Build(t, "cmd/gorun"), testcluster.SlurmVariable+"="+release)
	guest := testguest.Command(t, "env", slices.Concat([]string{"--chdir", testenv.Root()}, variables, []string{os.Args[0], "-test.run=^" + t.Name() + "$"})...)
	// CI turns a skip in the guest into a failure. Several emulated CPUs would wait for each other on a busy machine.
	guest.Env = append(guest.Env, "CI=true", "CPUS=1")
	if output, err := guest.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

// showDevices is a rank's script that prints its card, and the cards whose device files it may open.
const showDevices = `for gpu in 0 1 2; do
	if head -c1 ${SLURM_CONF%/*}/$SLURMD_NODENAME/gpu$gpu 2>&1 | grep -q "No such device"; then allowed="$allowed $gpu"; fi
done
echo "$SLURMD_NODENAME $CUDA_VISIBLE_DEVICES may open$allowed"`

func testConfinedJob(t *testing.T) {
	s := &site{testcluster.Start(t, "node1", "node2"), t, os.Getenv(gorunVariable)}
	nodes := []testcluster.SlurmNode{{CPUs: 4, GPUs: 3}, {CPUs: 4, GPUs: 2}}
	machines := map[string]fakenvml.Host{}
	for i, host := range s.Hosts {
		machines[host] = fakenvml.WithGPUs(nodes[i].GPUs)
		for gpu := range nodes[i].GPUs {
			machines[host].Cards[gpu].Device = s.SlurmGPU(host, gpu)
		}
	}
	if err := fakenvml.Describe(os.Getenv(nvmlVariable), machines); err != nil {
		t.Fatal(err)
	}
	s.StartSlurmWith(t, []string{
		"ProctrackType=proctrack/cgroup", "TaskPlugin=task/cgroup,task/affinity", "SelectTypeParameters=CR_CPU_Memory", "DefMemPerCPU=300", "KillWait=60",
	}, nodes...)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.Shell(t, head, `tail -n 30 "$1"/slurm/node?.log`, s.Dir))
		}
	})

	// Another job holds each node's first card, which leaves two cards on node1 and one on node2.
	holder, _ := s.submit("-N2 --gres=gpu:1", "sleep 600")
	// Slurm numbers a confined job's cards from 0, so the second launch is to get node1's last card.
	const script = `export TMPDIR="$1"
		launch() { gorun -q --connect-timeout=2m --heartbeat-timeout=2m "$@"; }
		launch sh -c "$2"` + countSteps + `
		(export CUDA_VISIBLE_DEVICES=1; launch -n 1 sh -c "$2")
		trap : TERM
		launch sh -c '(setsid sleep 600 &); trap "echo saved; exit" TERM; echo up; sleep 600 & wait'`
	temp := t.TempDir()
	id, output := s.submit("-N2 -n3 --gpus-per-task=1", script, temp, showDevices)
	s.awaitOutput(output, "\nsteps", 1)
	r := s.awaitOutput(output, "\nup", 3)
	first, last := cards("node1", 1)[0]+" may open 1 2", cards("node1", 2)[0]+" may open 1 2"
	r.prints(first, last, cards("node2", 1)[0]+" may open 1", "steps 1", last, "up", "up", "up")

	s.Shell(t, head, `scancel "$1" "$2"`, id, holder)
	s.awaitOutput(output, "\nsaved", 3)
	s.WantIdle(t)
	for _, host := range s.Hosts {
		if left := s.Shell(t, host, `find /dev/shm "$1" -mindepth 1; find /sys/fs/cgroup/ -name 'job_*'`, temp); left != "" {
			t.Errorf("left on %s:\n%s", host, left)
		}
	}
}
