package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

func TestJobsOnOneLoginRunAndStopApart(t *testing.T) {
	t.Parallel()
	dial, logins := shareLogins(t)
	first := setUp(t, dial, echoer, withEnv("WORD=one")).start()
	second := setUp(t, dial, "echo another program; "+echoer, withEnv("WORD=two")).start()
	second.wantLine("another program")
	firstAgent, firstDaemon := first.process(), first.process()
	secondAgent, secondDaemon := second.process(), second.process()
	first.input("job\n")
	first.wantLine("job one")

	cpus := first.host.Description().Machine.CPUs.IDs()
	low, high := cpus[0], cpus[len(cpus)-1]
	first.claim(low)
	second.claim(high)
	if !slices.Equal(second.claimsOf(firstAgent), []int{low}) || !slices.Equal(first.claimsOf(secondAgent), []int{high}) {
		t.Error("the jobs do not see each other's claims")
	}

	first.stop()
	if firstDaemon.Alive() || !secondDaemon.Alive() {
		t.Errorf("after the first job's stop, its daemon is alive: %v, and the other's: %v", firstDaemon.Alive(), secondDaemon.Alive())
	}
	first.close()
	third := setUp(t, dial, "true")
	if second.claimsOf(firstAgent) != nil || !slices.Equal(third.claimsOf(secondAgent), []int{high}) {
		t.Error("the end of the first job did not end its claim, and that alone")
	}
	second.input("job\n")
	second.wantLine("job two")
	if logins.Load() != 1 {
		t.Errorf("there were %d logins", logins.Load())
	}
}

func TestACrashedAgentHarmsNoOtherJob(t *testing.T) {
	t.Parallel()
	dial, logins := shareLogins(t)
	first, second := setUp(t, dial, echoer).start(), setUp(t, dial, echoer, withEnv("WORD=lives")).start()
	second.process()
	daemon := second.process()
	_ = syscall.Kill(first.process().PID, syscall.SIGKILL)
	first.awaitLoss()
	second.input("it\n")
	second.wantLine("it lives")
	setUp(t, dial, "echo later").start().wantLine("later")
	if !daemon.Alive() || logins.Load() != 1 {
		t.Errorf("the other job's daemon is alive: %v, after %d logins", daemon.Alive(), logins.Load())
	}
}

func TestALaterJobSeesNothingOfAnEarlierOne(t *testing.T) {
	t.Parallel()
	dial, _ := shareLogins(t)
	first := setUp(t, dial, echoer, withEnv("WORD=secret"), func(setup *wire.Setup) { setup.Dir = t.TempDir() }).start()
	agent, daemon := first.process(), first.process()
	first.claim(first.host.Description().Machine.CPUs.IDs()[0])
	first.input("an unfinished line")
	first.stop()
	first.close()

	second := setUp(t, dial, `echo $PPID; echo "[$WORD] $PWD $GORUN_ATTEMPT"; read line; echo "$line"`).start()
	if used := second.process(); used.PID != agent.PID {
		t.Fatalf("the jobs ran on agents %d and %d", agent.PID, used.PID)
	}
	second.wantLine("[] / 0")
	second.input("its own input\n")
	second.wantLine("its own input")
	if update := second.update(); update.Step != 1 || update.Loss != nil {
		t.Errorf("the first update is %+v", update)
	}
	if held := setUp(t, dial, "true").claimsOf(agent); held != nil || daemon.Alive() {
		t.Errorf("the agent still claims %v, and the daemon is alive: %v", held, daemon.Alive())
	}
}

func TestAnAgentKeepsNoDescriptorOfItsJobs(t *testing.T) {
	t.Parallel()
	dial, _ := shareLogins(t)
	var counts []int
	for range 5 {
		j := setUp(t, dial, "echo $PPID; read line", func(setup *wire.Setup) { setup.Profile = true }).start()
		agent := j.process()
		j.claim(j.host.Description().Machine.CPUs.IDs()[0])
		j.stop()
		j.close()
		descriptors, err := os.ReadDir(filepath.Join("/proc", strconv.Itoa(agent.PID), "fd"))
		if err != nil {
			t.Fatal(err)
		}
		counts = append(counts, len(descriptors))
	}
	if counts[4]-counts[0] >= 3 { // a goroutine may be about to close one
		t.Errorf("after each job the agent had %v descriptors", counts)
	}
}

func TestProcessesThatAJobLeavesOutliveLaterJobs(t *testing.T) {
	t.Parallel()
	dial, _ := shareLogins(t)
	first := setUp(t, dial, "sleep 100 >/dev/null 2>&1 & echo $!").start()
	left := first.process()
	t.Cleanup(func() { _ = syscall.Kill(left.PID, syscall.SIGKILL) })
	await[wire.Exit](first)
	first.host.Send(0, wire.Stop{AllRanksAlive: true, Leftovers: option.LeftoversKeep, Leave: true})
	await[wire.OutputDone](first)
	first.close()
	setUp(t, dial, echoer).start().stop()
	if !left.Alive() {
		t.Error("the later job's stop ended it")
	}
}

func TestALostLoginEndsItsJobsAndIsReplaced(t *testing.T) {
	t.Parallel()
	dial, logins := shareLogins(t)
	j := setUp(t, dial, echoer).start()
	agent, daemon := j.process(), j.process()
	guard, _ := proctree.Read(agent.Parent)
	_ = syscall.Kill(guard.Parent, syscall.SIGKILL) // the relay
	if loss := j.awaitLoss(); !loss.Clean || daemon.Alive() {
		t.Errorf("the loss is %+v, and the daemon is alive: %v", loss, daemon.Alive())
	}
	setUp(t, dial, "echo again").start().wantLine("again")
	if logins.Load() != 2 {
		t.Errorf("there were %d logins", logins.Load())
	}
}

func TestAnAgentMakesWayAfterManyJobs(t *testing.T) {
	t.Parallel()
	dial, _ := shareLogins(t)
	runJob := func() (agent string) {
		j := setUp(t, dial, "echo $PPID").start()
		agent = j.line()
		await[wire.Exit](j)
		j.stop()
		j.close()
		return agent
	}
	// An agent is also replaced if it is slow to finish a job, as it may be on a busy machine.
	const mostAgents = 5
	agent, jobs := "", map[string]int{} // by the agent's pid
	for jobs[agent] < maxSteps {
		agent = runJob()
		jobs[agent]++
		if len(jobs) > mostAgents {
			t.Fatalf("no agent lasted for %d jobs: %v", maxSteps, jobs)
		}
	}
	if runJob() == agent {
		t.Errorf("an agent ran more than %d jobs", maxSteps)
	}
}

func TestRanksAndHealthChecksGetTheTimerSlackOfTheLogin(t *testing.T) {
	t.Parallel()
	want, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	if err != nil {
		t.Fatal(err)
	}
	relayed, _ := shareLogins(t)
	for _, dial := range []dialFunc{dialLocal(t), relayed} {
		const command = "cat /proc/self/timerslack_ns"
		j := setUp(t, dial, command)
		checked, err := pool.Ask[wire.HealthChecked](t.Context(), j.host, wire.CheckHealth{Command: command + "; exit 1"})
		if err != nil || !strings.HasSuffix(checked.Problem, ": "+strconv.Itoa(want)) {
			t.Errorf("the health check gave %q (%v), want a slack of %d", checked.Problem, err, want)
		}
		j.start().wantLine(strconv.Itoa(want))
	}
}
