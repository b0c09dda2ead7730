package torch_test

import (
	"encoding/json"
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher"
)

var seed = flag.Uint64("seed", 1, "chooses the victims of faults, and their moments")

const weights = `finished with weights (\w+)`

// train runs the example behind a shell, which chooses how slow each step is.
func train(t *testing.T, c *testcluster.Cluster, python, checkpoint, pause string, flags ...string) *run {
	script := `"$@" --steps=200 --workers=1 --pause=` + pause + `; exit`
	args := append(flags, "--torch", "sh", "-c", script, "sh", python, example("train.py"), "--checkpoint", filepath.Join(c.Dir, checkpoint), "--save-every=3")
	return start(t, c.Command(testcluster.Head, testenv.Build(t, "cmd/gorun"), args...))
}

func TestHeavyTrainingIsSavedOnTERM(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	python, c := testenv.Tool(t, "torch2", "bin", "python"), testcluster.Start(t, testcluster.Names(2)...)
	flags := []string{"--host=node1,node2", "--no-gpu", "--grace=1h"}
	want := train(t, c, python, "calm", "0", flags...).exits(0).await(weights, 1)

	r := train(t, c, python, "preempted", "0.5", flags...)
	r.await("saved step 3", 1)
	_ = r.cmd.Process.Signal(syscall.SIGTERM)
	step := r.exits(143).await(`saved step (\d+)`, strings.Count(r.String(), "saved step"))
	if step == "3" || strings.Contains(r.String(), "Traceback") {
		t.Fatalf("no clean save after the signal:\n%s", r)
	}
	r = train(t, c, python, "preempted", "0", flags...).exits(0)
	if r.await(`starting from step (\d+)`, 1) != step || r.await(weights, 1) != want {
		t.Errorf("want a start from step %s, and the weights %s:\n%s", step, want, r)
	}
	c.WantIdle(t)
}

func TestHeavyTrainingOutlivesRankCardHostAndLink(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	const python = "/usr/bin/python3"
	if exec.Command(python, "-c", "import importlib.util as u; assert u.find_spec('torch')").Run() != nil {
		testenv.Missing(t, "Debian's python3-torch")
	}
	c, machines := testcluster.Start(t, testcluster.Names(6)...), map[string]fakenvml.Host{}
	for _, host := range c.Hosts {
		machines[host] = fakenvml.WithGPUs(2)
	}
	driver := t.TempDir()
	if fakenvml.Build(driver) != nil || fakenvml.Describe(driver, machines) != nil {
		t.Fatal("cannot build the stand-in NVML")
	}
	for _, host := range c.Hosts {
		c.Setenv(t, host, fakenvml.Variables(driver)...)
	}
	flags := []string{"--host=node[1-6]:1", "-n", "4"}
	want := train(t, c, python, "calm", "0", flags...).exits(0).await(weights, 1)

	random := rand.New(rand.NewPCG(*seed, 0))
	victims := slices.Clone(c.Hosts[:4])
	random.Shuffle(len(victims), func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
	faults := []func(host string){
		func(host string) { kill(t, c, host, runs("train.py")) },
		func(host string) { // the rank has no real card to lose, so it dies as it would of that
			machines[host].Cards[0].Lost = true
			if err := fakenvml.Describe(driver, machines); err != nil {
				t.Fatal(err)
			}
			kill(t, c, host, runs("train.py"))
		},
		func(host string) { crash(t, c, host) },
		func(host string) { c.Cut(t, host) },
	}
	report := filepath.Join(t.TempDir(), "report.json")
	r := train(t, c, python, "troubled", "0.$((GORUN_ATTEMPT < 4 ? 2 : 0))",
		append(flags, "--spares", "--max-restarts=4", "--restart-delay=0", "--heartbeat-timeout=8s", "--grace=1s", "--report", report)...)
	for attempt, fault := range faults {
		r.await("starting from step", attempt+1)
		time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
		fault(victims[attempt])
	}
	if got := r.exits(0).await(weights, 1); got != want {
		t.Errorf("the weights are %s, want %s:\n%s", got, want, r)
	}
	t.Log(r)

	var result launcher.Result
	if text, err := os.ReadFile(report); err != nil || json.Unmarshal(text, &result) != nil || len(result.Attempts) != 5 {
		t.Fatalf("the report is %s (%v)", text, err)
	}
	for i, host := range victims {
		if a := result.Attempts[i]; a.Host != host || (a.Cause == launcher.CauseHostLost) != (i >= 2) {
			t.Errorf("attempt %d is blamed on %s for %s, and its victim was %s", i, a.Host, a.Cause, host)
		}
	}
	if last := result.Attempts[4].Hosts; !slices.Contains(last, victims[1]) || !slices.Contains(last, "node5") || !slices.Contains(last, "node6") {
		t.Errorf("the last attempt ran on %v, want both spares and the other card of %s", last, victims[1])
	}
	// Its server would learn of the end only at TCP's next retry, and a longer cut makes that retry later.
	c.WantIdleBut(t, func(p testcluster.Process) bool { return p.Host == victims[3] && strings.HasPrefix(p.Args[0], "sshd") })
}
