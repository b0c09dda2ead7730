package jobtest

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// suspendFor does what Ctrl-Z does, and keeps the job suspended for that long.
func (j *job) suspendFor(length time.Duration) *job {
	j.site.Helper()
	j.signal(syscall.SIGTSTP)
	if !eventually(func() bool { return procField(j.Process.Pid, "State") == "T" }) {
		j.site.Fatalf("the job did not stop\n%s", j)
	}
	time.Sleep(length)
	return j
}

func TestHeavySuspendedTimeCountsForNoLimit(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	const limit, longer = "6s", 7 * time.Second
	for name, test := range map[string]func(*testing.T){
		"login": func(t *testing.T) {
			s := sshSite(t)
			s.cluster.StopSSH(t, "node2")
			j := s.gorun("-H", "node2", "--connect-timeout", limit, "true").begin().awaitDelayNote("waiting up to").suspendFor(longer)
			s.cluster.StartSSH(t, "node2")
			j.signal(syscall.SIGCONT).wantCleanExit(0)
		},
		"login that the host gives up": func(t *testing.T) {
			s := sshSite(t)
			client := s.write("client", "#!/bin/sh\n[ -e tried ] || { touch tried; "+awaitGo+"exit 1; }\nexec ssh \"$@\"\n", 0o755)
			j := s.gorun("-H", "node2", "-mca", "plm_rsh_agent", client, "true").begin()
			eventually(func() bool { _, err := os.Stat(s.dir + "/tried"); return err == nil })
			j.suspendFor(0).release().signal(syscall.SIGCONT).wantCleanExit(0)
		},
		"timeout": func(t *testing.T) {
			j := localSite(t).script("echo ready; "+awaitGo, "--timeout", limit).begin().await("ready", 6)
			j.suspendFor(longer).signal(syscall.SIGCONT).release().wantCleanExit(0)
		},
		"grace": func(t *testing.T) {
			j := localSite(t).script(onTERM("echo saving; "+saveOnGo), "--grace", limit, "--stop-signal=TERM")
			j.begin().await("ready", 6).signal(syscall.SIGTERM).await("saving", 6)
			j.suspendFor(longer).signal(syscall.SIGCONT).release().wantCleanExit(143).wantPrinted("saved", 6)
		},
		"stall warning": func(t *testing.T) {
			s := localSite(t)
			j := s.gorun(sixRanks, "--stall-warning", limit, s.testRank(), "late", "3").begin().await("joined", 6)
			if !eventually(func() bool { return strings.Contains(j.askStatus(), "Allreduce") }) {
				t.Fatal(j.askStatus())
			}
			j.suspendFor(longer).signal(syscall.SIGCONT).askStatus()
			if said := j.release().wantCleanExit(0).stderr.String(); said != "" {
				t.Errorf("gorun said %q", said)
			}
		},
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
	}
}

// A host that is cut off while the job is suspended does not time out, so its ranks may since have been replaced.
func TestSuspendedRanksNeverRunAgainWithoutGorun(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.script(onTERM("touch stale; exit"), "--grace", forever).begin().await("ready", 6).suspendFor(0)
	s.awaitStoppedShells()
	j.signal(syscall.SIGKILL).wantCleanExit(137)
	s.wantNoStaleRank()
}

func TestHeavyHostCutOffWhileSuspendedNeverResumesItsRanks(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := sshSite(t)
	const script = `[ $GORUN_ATTEMPT = 0 ] || exit 0
		[ $GORUN_HOST != node2 ] || trap 'touch stale; exit' CONT TERM; sleep 1000 & echo ready; wait`
	j := s.script(script, "-n=4", "--spares", "--max-restarts=1", "--heartbeat-timeout", shortTimeout.String(), "--grace=1s")
	j.begin().await("ready", 4).suspendFor(0)
	s.awaitStoppedShells()
	s.cluster.Cut(t, "node2")
	j.signal(syscall.SIGCONT).wantExit(0, "host node2 was lost")
	s.cluster.Restore(t, "node2") // the order to resume is still on its way
	s.wantNothingLeft()
	s.wantNoStaleRank()
}

func (s *site) awaitStoppedShells() {
	s.Helper()
	for _, p := range s.processes() {
		if strings.HasPrefix(p.args, "sh -c") && !eventually(func() bool { return procField(p.pid, "State") == "T" }) {
			s.Fatalf("%v did not stop", p)
		}
	}
}

func (s *site) wantNoStaleRank() {
	s.Helper()
	if _, err := os.Stat(s.dir + "/stale"); err == nil {
		s.Error("a suspended rank ran again")
	}
}
