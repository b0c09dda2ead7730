package jobtest

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher"
)

// waitInFirstAttempt is a script whose ranks wait in the first attempt, and in any other say where they are.
const waitInFirstAttempt = `[ $GORUN_ATTEMPT != 0 ] || { echo ready; exec sleep 1000; }; echo at $GORUN_RANK/$GORUN_SIZE $GORUN_HOST`

func (j *job) wantPlaces(want ...string) {
	j.site.Helper()
	got := slices.DeleteFunc(sortedLines(j.stdout.String()), func(line string) bool { return !strings.HasPrefix(line, "at ") })
	if !slices.Equal(got, want) {
		j.site.Errorf("got %q, want %q\n%s", got, want, j)
	}
}

// report reads the file of --report=report.json.
func (s *site) report() (result launcher.Result) {
	s.Helper()
	text, err := os.ReadFile(filepath.Join(s.dir, "report.json"))
	if err == nil {
		err = json.Unmarshal(text, &result)
	}
	if err != nil || !strings.Contains(string(text), `"version": 1`) || result.Attempts == nil {
		s.Fatalf("the report is %q (%v)", text, err)
	}
	return result
}

func TestSpareTakesALostHostsRanks(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.script(waitInFirstAttempt, "-n=4", "--spares", "--max-restarts=1", "--report=report.json").begin().await("ready", 4)
		s.kill(s.agentOf(0), syscall.SIGKILL)
		j.wantCleanExit(0, "host node1 was lost", "(restart 1 of 1)\n", "node3: ranks 0-1, where it had none").
			wantPlaces("at 0/4 node3", "at 1/4 node3", "at 2/4 node2", "at 3/4 node2")
		r := s.report()
		if len(r.Attempts) != 2 || r.Cause != launcher.CauseSuccess || r.Attempts[0].Cause != launcher.CauseHostLost || r.Attempts[0].Host != "node1" ||
			!slices.Equal(r.Attempts[1].Hosts, []string{"node3", "node2"}) {
			s.Errorf("the report is %+v", r)
		}
	})
}

func TestShrinking(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	lose := func(flag string) *job {
		j := s.script(waitInFirstAttempt, flag, "--max-restarts=1", "--output-dir=logs", "--stdin=5").begin().await("ready", 6)
		s.kill(s.agentOf(2), syscall.SIGKILL)
		return j
	}
	lose("--min-ranks=4").wantCleanExit(0, "the job has 4 ranks, where it had 6").wantPlaces("at 0/4 node1", "at 1/4 node1", "at 2/4 node3", "at 3/4 node3")
	lose("--min-ranks=5").wantCleanExit(255, "cannot start the job again", "room for 4 of 6 ranks")
	lose("--spares").wantCleanExit(255, "cannot start the job again", "--min-ranks")
}

func TestJobTriesWithoutAHostOnWhichItFailedTwice(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	const script = `[ $GORUN_HOST != node2 ] || exit 7; [ $GORUN_ATTEMPT != 2 ] || echo at $GORUN_RANK $GORUN_HOST`
	s.script(script, "-n=4", "--spares", "--max-restarts=2").begin().wantCleanExit(0, "trying without node2, ", "nothing was found wrong").wantPlaces("at 0 node1", "at 1 node1", "at 2 node3", "at 3 node3")
	// With no spare, the job goes on trying where it is.
	s.script(`[ $GORUN_HOST != node2 ] || [ $GORUN_ATTEMPT = 3 ]`, "--spares", "--max-restarts=3", "--restart-delay=0").begin().wantCleanExit(0)
}

func TestLostGPUIsNeverGivenAgain(t *testing.T) {
	t.Parallel()
	s, driver := localSite(t), t.TempDir()
	s.env = append(append(s.env, fakenvml.Variables(driver)...), "GORUN_CLAIM_SCOPE="+rand.Text())
	describe := func(firstLost bool) {
		host := fakenvml.Host{Cards: []fakenvml.Card{{Lost: firstLost}, {}, {}}}
		if err := fakenvml.Describe(driver, map[string]fakenvml.Host{fakenvml.AnyHost: host}); err != nil {
			t.Fatal(err)
		}
	}
	fakenvml.Env(t, nil) // skips without a compiler
	if err := fakenvml.Build(driver); err != nil {
		t.Fatal(err)
	}
	describe(false)
	const script = `echo at $GORUN_ATTEMPT $GORUN_RANK $CUDA_VISIBLE_DEVICES; [ $GORUN_ATTEMPT != 2 ] || exit 0; until [ -e go$GORUN_ATTEMPT ]; do sleep 0.02; done; exit 1`
	j := s.command(testenv.Build(t, "cmd/gorun"), "-n=2", "--max-restarts=2", "--restart-delay=0", "sh", "-c", script).begin().await("at 0", 2)
	describe(true)
	s.write("go0", "", 0o644)
	j.await("at 1", 2)
	describe(false) // as after a reset
	s.write("go1", "", 0o644)
	card := func(index int) string { return fakenvml.UUID(fakenvml.AnyHost, index) }
	j.wantCleanExit(0, "the mapping has changed").
		wantPlaces("at 0 0 "+card(0), "at 0 1 "+card(1), "at 1 0 "+card(2), "at 1 1 "+card(1), "at 2 0 "+card(2), "at 2 1 "+card(1))
}

func TestHeavyHostThatIsCutOffIsFenced(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := sshSite(t)
	// A rank holds its lock for as long as it lives, and lives for as long as it can.
	const script = `exec 9>lock$GORUN_RANK; flock -n 9 || exit 9; trap "" TERM; ` + waitInFirstAttempt
	j := s.script(script, "-n=4", "--spares", "--max-restarts=1", "--heartbeat-timeout", shortTimeout.String(), "--grace=2s").begin().await("ready", 4)
	s.cluster.Cut(t, "node2")
	j.wantExit(0, "when no old rank can be left on node2").wantPlaces("at 0/4 node1", "at 1/4 node1", "at 2/4 node3", "at 3/4 node3")
}

func TestHeavyDeadHostsDoNotStopTheStart(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := sshSite(t)
	const script = `echo at $GORUN_RANK $GORUN_HOST`
	s.cluster.Cut(t, "node1")
	s.script(script, "-n=3", "--spares", "--connect-timeout", forever).begin().wantExit(0, "going on without node1").wantPlaces("at 0 node2", "at 1 node2", "at 2 node3")
	s.cluster.StopSSH(t, "node2")
	s.script(script, "-n=4", "--min-ranks=2", "--connect-timeout=5s").begin().wantExit(0, "node2").wantPlaces("at 0 node3", "at 1 node3")
	s.script(script, "-n=4", "--spares", "--connect-timeout=5s").begin().wantExit(255, "too few hosts").wantPlaces()
}

func TestKeepGoing(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	const script = `echo ready; case $GORUN_RANK in 0) exit 1;; 1) ` + awaitGo + `kill -SEGV $$;; esac; ` + awaitGo + `echo at $GORUN_RANK`
	j := s.script(script, "--keep-going").begin().await("ready", 6).await("rank 0 on node1 exited with status 1 (the other ranks go on)", 1)
	s.kill(s.agentOf(4), syscall.SIGKILL)
	j.await("host node3 was lost", 1)
	s.write("go", "", 0o644)
	j.wantCleanExit(1, "then rank 1 failed too, and gorun lost node3\n").wantPlaces("at 2", "at 3")

	// Ranks that wait for the one that failed would do so for ever.
	s.gorun("--keep-going", sixRanks, s.testRank(), "exit", "3", "7").begin().wantCleanExit(7)
}

func TestReport(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	for _, c := range []struct {
		flag, script     string
		cause            launcher.Cause
		status, attempts int
	}{
		{"-q", "true", launcher.CauseSuccess, 0, 1},
		{"--max-restarts=1", "[ $GORUN_RANK != 2 ] || exit 3", launcher.CauseExit, 3, 2},
		{"-q", "[ $GORUN_RANK != 2 ] || kill -KILL $$", launcher.CauseSignal, 137, 1},
		{"--hostfile=missing", "true", launcher.CauseNotStarted, 2, 0},
		{"--wdir=/missing", "true", launcher.CauseNotStarted, 2, 0},
		{"--timeout=1ns", "true", launcher.CauseTimeout, 124, 0},
	} {
		s.script(c.script, "--report=report.json", c.flag).begin().wantCleanExit(c.status)
		r := s.report()
		if r.Cause != c.cause || r.Status != c.status || len(r.Attempts) != c.attempts {
			t.Errorf("%s %s: the report is %+v", c.flag, c.script, r)
		}
		for _, a := range r.Attempts {
			if a.Size != 6 || len(a.Hosts) != 3 || a.Cause != c.cause || c.status != 0 && (*a.Rank != 2 || a.Host != "node2") {
				t.Errorf("%s: an attempt is %+v", c.script, a)
			}
		}
	}

	j := s.script("exit 3", "--report=report.json", "--max-restarts=1", "--restart-delay", forever).begin().await("restart 1 of 1", 1)
	if _, err := os.Stat(filepath.Join(s.dir, "report.json")); err == nil {
		t.Error("an earlier job's report stands while this one runs")
	}
	wantAll(t, s.statusOf(j), `"state": "waiting"`)
	j.signal(syscall.SIGTERM).wantCleanExit(143)
	if r := s.report(); r.Cause != launcher.CauseStopped || len(r.Attempts) != 1 {
		t.Errorf("stopped in the pause: the report is %+v", r)
	}
	s.script("echo at work", "--report=missing/report.json").begin().wantCleanExit(2, "--report missing/report.json: no such file").wantPlaces()
	wantAll(t, s.script("true", "--report=/dev/stdout").begin().wantCleanExit(0).stdout.String(), `"cause": "success"`)
}

func (s *site) statusOf(j *job) string {
	return s.command(testenv.Build(s, "cmd/gorun"), "status", "--stacks", "--format=json", strconv.Itoa(j.Process.Pid)).begin().wantExit(0).stdout.String()
}

func TestStatusAndCheckAsJSON(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.gorun(sixRanks, s.testRank(), "late", "3").begin().await("joined", 6)
	var status struct {
		Jobs []struct {
			PID   int
			Ranks []struct {
				Rank, PID int
				Host      string
				Stack     []string
			}
		}
	}
	isLate := func() bool {
		if err := json.Unmarshal([]byte(s.statusOf(j)), &status); err != nil || len(status.Jobs) != 1 || len(status.Jobs[0].Ranks) != 6 {
			t.Fatalf("got %+v (%v)", status, err)
		}
		return slices.ContainsFunc(status.Jobs[0].Ranks[3].Stack, func(frame string) bool { return strings.HasPrefix(frame, "main.waitForGoFile (") })
	}
	if !eventually(isLate) || status.Jobs[0].PID != j.Process.Pid || status.Jobs[0].Ranks[3].Host != "node2" || status.Jobs[0].Ranks[3].PID == 0 {
		t.Errorf("got %+v", status)
	}
	s.write("go", "", 0o644)
	j.wantCleanExit(0)

	var check struct {
		OK    bool
		Hosts []struct {
			Host           string
			Login, Program bool
			Slots          int
			Problems       []string
		}
	}
	text := s.gorun("check", "--format=json", sixRanks, "./missing").begin().wantCleanExit(1).stdout.String()
	if err := json.Unmarshal([]byte(text), &check); err != nil || check.OK || len(check.Hosts) != 3 {
		t.Fatalf("got %s (%v)", text, err)
	}
	if h := check.Hosts[1]; h.Host != "node2" || !h.Login || h.Program || h.Slots != 2 || len(h.Problems) != 1 {
		t.Errorf("got %+v", h)
	}
}
