package agent

import (
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// eachDial runs a test on an agent that has its own login, and on one behind a relay.
func eachDial(t *testing.T, test func(*testing.T, dialFunc)) {
	t.Parallel()
	t.Run("own login", func(t *testing.T) { test(t, dialLocal(t)) })
	t.Run("shared login", func(t *testing.T) {
		dial, _ := shareLogins(t)
		test(t, dial)
	})
}

func TestEachAttemptReportsItsExitAndErrorOutput(t *testing.T) {
	eachDial(t, func(t *testing.T, dial dialFunc) {
		j := setUp(t, dial, `echo "attempt $GORUN_ATTEMPT" >&2; exit 3`)
		for _, want := range []string{"attempt 0", "attempt 1"} {
			exit := await[wire.Exit](j.start())
			if exit.Status.ExitStatus() != 3 || string(exit.Stderr) != want+"\n" {
				t.Errorf("the rank %s after %q", wire.DescribeExit(exit.Status), exit.Stderr)
			}
			j.stop()
			j.wantLine(want)
		}
	})
}

func TestAMissingProgramIsReportedBeforeTheStart(t *testing.T) {
	eachDial(t, func(t *testing.T, dial dialFunc) {
		j := setUp(t, dial, "", func(setup *wire.Setup) { setup.Programs[0].Args = []string{"/no/such/program"} })
		if problem := j.host.Description().Programs[0]; problem.Status != wire.StatusNotFound {
			t.Errorf("got %+v", problem)
		}
	})
}

func TestOutputFarBeyondTheCreditArrivesInWholeLines(t *testing.T) {
	eachDial(t, func(t *testing.T, dial dialFunc) {
		j := setUp(t, dial, `for size in 3000000 $(yes 50000 | head -n 60); do printf "%${size}s\n" x; done`).start()
		j.wantLine(strings.Repeat(" ", 2999999) + "x")
		for range 60 {
			j.wantLine(strings.Repeat(" ", 49999) + "x")
		}
	})
}

func TestASecondStopKillsARankThatIgnoresTheFirst(t *testing.T) {
	eachDial(t, func(t *testing.T, dial dialFunc) {
		// Unlike read, wait cannot overlook a signal that comes just before it blocks.
		j := setUp(t, dial, `trap "" TERM; sleep 1000 & trap "echo ignored" TERM; echo ready; while :; do wait; done`).start()
		j.wantLine("ready")
		j.host.Send(0, wire.Stop{Reason: "first"})
		j.wantLine("ignored")
		j.host.Send(0, wire.Stop{Reason: "second", Now: true})
		if stopped := await[wire.RanksStopped](j).Ranks; len(stopped) != 1 || !stopped[0].Killed {
			t.Errorf("got %+v", stopped)
		}
	})
}

func TestClosingTheConnectionEndsDaemons(t *testing.T) {
	eachDial(t, func(t *testing.T, dial dialFunc) {
		j := setUp(t, dial, echoer).start()
		j.process()
		daemon := j.process()
		j.close()
		awaitEnd(t, daemon)
	})
}

func TestTheGuardCleansUpAfterAKilledAgent(t *testing.T) {
	eachDial(t, func(t *testing.T, dial dialFunc) {
		j := setUp(t, dial, echoer).start()
		agent, daemon := j.process(), j.process()
		_ = syscall.Kill(agent.PID, syscall.SIGKILL)
		if loss := j.awaitLoss(); !loss.Clean || !strings.Contains(loss.Reason, "SIGKILL") || daemon.Alive() {
			t.Errorf("the loss is %+v, and the daemon is alive: %v", loss, daemon.Alive())
		}
	})
}

func TestTheAgentCleansUpAfterAKilledGuard(t *testing.T) {
	eachDial(t, func(t *testing.T, dial dialFunc) {
		j := setUp(t, dial, echoer).start()
		agent, daemon := j.process(), j.process()
		_ = syscall.Kill(agent.Parent, syscall.SIGKILL)
		awaitEnd(t, daemon)
		awaitEnd(t, agent)
	})
}

func TestASignalReachesARankThatIsStillStarting(t *testing.T) {
	eachDial(t, func(t *testing.T, dial dialFunc) {
		j := setUp(t, dial, `read line`).start()
		j.host.Send(0, wire.Signal{Number: syscall.SIGUSR1})
		if exit := await[wire.Exit](j); exit.Status.Signal() != syscall.SIGUSR1 {
			t.Errorf("the rank %s", wire.DescribeExit(exit.Status))
		}
	})
}
