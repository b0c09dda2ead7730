package jobtest

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

// startDaemons starts children that leave the rank's session, its process group and its process tree, and then prints "ready".
const startDaemons = `setsid sleep 1000 & (sleep 1000 &); (setsid sh -c 'sleep 1000 &' &); echo ready; `

// awaitGo holds a rank until the test creates the file "go".
const awaitGo = `until [ -e go ]; do sleep 0.02; done; `

// onTERM returns a script that prints "ready", and then idles until SIGTERM makes it run an action. Its child is there
// before the trap is: one that was forked later could miss the signal, or catch it with the shell's handler.
func onTERM(action string) string { return `sleep 1000 & trap '` + action + `' TERM; echo ready; wait` }

// forever is a --grace or --heartbeat-timeout that a test would not outlast.
const forever = "1h"

func TestRankFailureEndsTheJob(t *testing.T) {
	onBothSites(t, func(s *site) {
		for _, c := range []struct {
			action  string
			status  int
			message string
		}{
			{"exit 3", 3, "exited with status 3"},
			{"exit 255", 255, "exited with status 255"},
			{"ulimit -c 0; kill -SEGV $$", 139, "was killed by SIGSEGV"},
		} {
			_ = os.Remove(s.dir + "/go")
			j := s.script(startDaemons+`[ $GORUN_RANK = 3 ] || exec sleep 1000; `+awaitGo+`echo out of cheese >&2; `+c.action, "--grace", forever).begin()
			j.await("ready", 6)
			s.write("go", "", 0o644)
			j.wantCleanExit(c.status, "gorun: rank 3 on node2 "+c.message, "  | out of cheese\n", "then gorun ended 5 ranks")
			if strings.Contains(j.stderr.String(), "lost") {
				s.Errorf("a rank's failure was taken for the host's\n%s", j)
			}
		}
	})
}

func TestFirstFailureIsBlamed(t *testing.T) {
	onBothSites(t, func(s *site) {
		for _, how := range []string{"exit", "close-and-exit"} {
			s.gorun(sixRanks, s.testRank(), how, "5", "7").begin().wantCleanExit(7, "gorun: rank 5 on node3 exited with status 7")
		}
	})
}

func TestExitWithoutCloseFails(t *testing.T) {
	onBothSites(t, func(s *site) {
		s.gorun(sixRanks, s.testRank(), "exit", "2", "0").begin().wantCleanExit(1, "rank 2 on node2 exited with status 0 without calling Close")
		s.script(s.testRank()+" exit 2 0; sleep 1000").begin().wantCleanExit(1, "rank 2 on node2 goes on, but the program that it ran has ended")
	})
}

func TestRankThatNeverJoinsFails(t *testing.T) {
	onBothSites(t, func(s *site) {
		for _, rank := range []string{"2", "5"} {
			s.script(`[ $GORUN_RANK = `+rank+` ] || exec `+s.testRank()+` loop 1`).begin().wantCleanExit(1, "rank "+rank+" on node")
		}
	})
}

func TestRankMayRunProgramsInTurn(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.script(s.testRank() + " loop 3 && sleep 0.$GORUN_LOCAL_RANK && " + s.testRank() + " loop 3").begin().wantCleanExit(0)
		if n := strings.Count(j.stdout.String(), "finished"); n != 12 {
			s.Errorf("%d programs finished, want 12\n%s", n, j)
		}
	})
}

func TestSignalsEndTheJob(t *testing.T) {
	onBothSites(t, func(s *site) {
		for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGKILL} {
			// A shell blocks signals while it forks a command, and that command could then miss SIGTERM.
			s.script(startDaemons+"exec sleep 1000", "--grace", forever).begin().await("ready", 6).signal(signal).wantCleanExit(128 + int(signal))
		}
	})
}

func TestSecondInterruptKillsAtOnce(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.script(`trap '' TERM; `+startDaemons+"sleep 1000", "--grace", forever).begin().await("ready", 6)
		j.signal(syscall.SIGINT).await("Ctrl-C kills them now", 1).signal(syscall.SIGINT).wantCleanExit(130, "interrupted")
	})
}

func TestGraceEndsInKill(t *testing.T) {
	onBothSites(t, func(s *site) {
		s.script(`trap '' TERM; `+startDaemons+"sleep 1000", "--grace", "200ms").begin().await("ready", 6).signal(syscall.SIGTERM).wantCleanExit(143)
	})
}

func TestGraceLetsRanksSave(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.script(onTERM("sleep 3 && echo saved; exit 9"), "--grace", forever).begin()
		j.await("ready", 6).signal(syscall.SIGTERM).wantCleanExit(143)
		if n := strings.Count(j.stdout.String(), "saved"); n != 6 {
			s.Errorf("%d ranks saved their work, want 6\n%s", n, j)
		}
	})
}

func TestUserSignalReachesEveryRank(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.script(`trap 'echo got it' USR1; echo ready; ` + awaitGo).begin()
		j.await("ready", 6).signal(syscall.SIGUSR1).await("got it", 6)
		s.write("go", "", 0o644)
		j.wantCleanExit(0)
	})
}

func TestKilledAgentOrGuard(t *testing.T) {
	onBothSites(t, func(s *site) {
		for _, victim := range []func(agent int) int{func(agent int) int { return agent }, parentOf} {
			j := s.script(startDaemons+"sleep 1000", "--heartbeat-timeout", forever).begin().await("ready", 6)
			s.kill(victim(s.agentOf(2)), syscall.SIGKILL)
			j.wantCleanExit(255, "gorun: host node2 was lost")
		}
	})
}

func TestRanksDieWithAgentAndGuard(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.script(`(sleep 1000 &); sleep 1000 & trap 'echo started' USR1; echo ready; wait; wait`, "--heartbeat-timeout", forever)
		j.begin().await("ready", 6).signal(syscall.SIGUSR1).await("started", 6) // an agent passes it on once it has dealt with every start
		agent := s.agentOf(2)
		guard := parentOf(agent)
		s.freeze(agent) // so that neither can act on the other's death
		s.freeze(guard)
		s.kill(agent, syscall.SIGKILL)
		s.kill(guard, syscall.SIGKILL)
		j.wantCleanExit(255, "gorun: host node2 was lost")
	})
}

func TestKilledAgentOutranksItsVictims(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.gorun(sixRanks, s.testRank(), "loop", "-1").begin().await("joined", 6)
		s.kill(s.agentOf(2), syscall.SIGKILL)
		j.wantCleanExit(255, "gorun: host node2 was lost", "SIGKILL")
	})
}

// shortTimeout is a heartbeat timeout that a loaded test machine can still meet.
const shortTimeout = 3 * time.Second

// pastShortTimeout is how long a test keeps a job still, to show that this does not count as a missed heartbeat. Nothing
// should happen in that time, so there is no condition to wait for.
const pastShortTimeout = shortTimeout * 3 / 2

func TestFrozenAgent(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.script(startDaemons+"sleep 1000", "--heartbeat-timeout", shortTimeout.String()).begin().await("ready", 6)
		s.kill(s.agentOf(4), syscall.SIGSTOP)
		j.wantCleanExit(255, "host node3 was lost: nothing was heard from it for 3s")
	})
}

func TestCutLink(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	j := s.script(startDaemons+"sleep 1000", "--heartbeat-timeout", shortTimeout.String()).begin().await("ready", 6)
	s.cluster.Cut(t, "node2")
	j.wantCleanExit(255, "host node2 was lost", "--heartbeat-timeout")
}

func TestHostDropsPacketsAtLaunch(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.cluster.Cut(t, "node2")
	// The other host is gorun's own, which needs no login that could be late too.
	j := s.gorun("-H", "head,node2", "--connect-timeout", "4s", "echo", "started").begin().wantCleanExit(255, "node2: ")
	if j.stdout.String() != "" {
		t.Errorf("ranks ran without node2\n%s", j)
	}
}

func TestAwaitedHostIsNamedOnce(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.cluster.StopSSH(t, "node2")
	j := s.gorun("-H", "node2", "--connect-timeout", "6s", "true").begin().wantCleanExit(255, "for node2 (")
	if strings.Contains(j.stderr.withDelayNotes(), "hosts ready") {
		t.Errorf("two notices describe one wait\n%s", j)
	}
}

func TestInterruptWhileConnecting(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.cluster.Cut(t, "node2")
	j := s.script("true", "--connect-timeout", forever).begin().awaitDelayNote("gorun: waiting up to")
	if !eventually(func() bool { return strings.Contains(j.askStatus(), "2 of 3 hosts ready; waiting for node2") }) {
		t.Fatal(j.askStatus())
	}
	j.signal(syscall.SIGINT).wantCleanExit(130, "still waiting for node2")
}

func TestSuspendIsNotALostHost(t *testing.T) {
	suspend := func(s *site, flags ...string) {
		j := s.script("echo ready; "+awaitGo, append(flags, "--heartbeat-timeout", shortTimeout.String())...).begin().await("ready", 6)
		j.signal(syscall.SIGTSTP)
		// A shell that is stopped while it forks waits, unstoppably, for its stopped child.
		stopped := func() bool {
			for _, p := range s.processes() {
				if state := procField(p.pid, "State"); strings.HasPrefix(p.args, "sh -c echo") && state != "T" && state != "D" {
					return false
				}
			}
			return procField(j.Process.Pid, "State") == "T"
		}
		if !eventually(stopped) {
			s.Fatalf("the job did not stop\n%s", j)
		}
		time.Sleep(pastShortTimeout)
		s.write("go", "", 0o644)
		j.signal(syscall.SIGCONT).wantCleanExit(0)
	}
	onBothSites(t, func(s *site) { suspend(s) })
	t.Run("openssh", func(t *testing.T) { t.Parallel(); suspend(sshSite(t), "--launcher=openssh") })
}

func TestTimeout(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.script("sleep 1000", "--timeout", "4s").begin().wantCleanExit(124, "--timeout of 4s")
		if report := j.stderr.String(); !strings.Contains(report, "still waiting for") { // as on a very slow machine
			wantAll(s.T, report, "RANK  HOST", "5     node3")
		}
	})
}

func TestRestarts(t *testing.T) {
	onBothSites(t, func(s *site) {
		const script = `[ $GORUN_RANK = 0 ] || exit 0; echo $GORUN_ATTEMPT $(cat); [ $GORUN_ATTEMPT = 2 ] || exit 9`
		for restarts, status := range map[string]int{"1": 9, "5": 0} {
			j := s.script(script, "--max-restarts", restarts)
			input, err := os.Open(s.write("input", "again", 0o644))
			if err != nil {
				s.Fatal(err)
			}
			j.Stdin = input
			j.begin().wantCleanExit(status, "rank 0 on node1 exited with status 9", "restart 1 of "+restarts)
			_ = input.Close()
			want := "0 again\n1 again\n"
			if status == 0 {
				want += "2 again\n"
			}
			if got := j.stdout.String(); got != want {
				s.Errorf("attempts printed %q, want %q", got, want)
			}
		}
		if s.cluster != nil {
			if logins := strings.Count(s.cluster.SSHLog(s, "node1"), "Accepted publickey"); logins != 2 {
				s.Errorf("%d logins for 2 jobs", logins)
			}
		}
	})
}
