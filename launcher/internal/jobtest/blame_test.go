package jobtest

import (
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher"
)

// The rank that fails is on a healthy host, which must not be the one that is replaced.
func TestSpareReplacesTheHostThatHeldTheOthersUp(t *testing.T) {
	t.Parallel()
	const script = `case $GORUN_RANK:$GORUN_HOST in
	2:node2) echo $$ >stuck$GORUN_ATTEMPT; kill -STOP $$;;
	2:*) touch moved;;
	0:*) until [ -e moved ]; do
		if grep -qs '^State:.T' "/proc/$(cat stuck$GORUN_ATTEMPT 2>/dev/null)/status"; then
			echo 'RuntimeError: Timed out waiting 3000ms for recv operation to complete' >&2; exit 1
		fi
		sleep 0.05
	done; echo at 0 $GORUN_HOST;;
	esac`
	s := localSite(t)
	s.script(script, "-n=4", "--spares", "--max-restarts=4", "--restart-delay=0", "--grace=0").begin().
		wantCleanExit(0, "rank 2 on node2 held the others up", "trying without node2").wantPlaces("at 0 node1")
}

func TestBlamedRankCountsAmongThoseEnded(t *testing.T) {
	t.Parallel()
	localSite(t).script(`[ $GORUN_RANK != 2 ] || kill -STOP $$; exec sleep 1000`, "--hang-timeout=1", "--grace=0").begin().
		wantCleanExit(124, "then gorun ended 6 ranks")
}

// raise prints a traceback as Python would, and fails.
const raise = `printf 'Traceback (most recent call last):\n  File "train.py", line %d, in step\n    batch["label"]\nKeyError: label\n' $line >&2; exit 1`

func TestRepeatedExceptionCostsNoHost(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	s.env = append(s.env, "XDG_STATE_HOME="+t.TempDir())
	j := s.script(`line=3; [ $GORUN_RANK != 2 ] || { `+raise+`; }`, "-n=4", "--spares", "--max-restarts=4", "--restart-delay=0", "--report=report.json").begin().
		wantCleanExit(1, "5 attempts in a row have failed with the same error at the same place, and the program is at fault")
	if stderr := j.stderr.String(); strings.Contains(stderr, "the mapping has changed") || strings.Count(stderr, "| KeyError") != 1 {
		t.Errorf("a host is avoided, or the traceback is not quoted exactly once:\n%s", j)
	}
	r := s.report()
	if r.Fault != launcher.FaultProgram || slices.ContainsFunc(r.Attempts, func(a launcher.Attempt) bool { return a.Fault != r.Fault || a.Host != "node2" }) {
		t.Errorf("the report is %+v", r)
	}
	wantAll(t, s.command(testenv.Build(t, "cmd/gorun"), "jobs", "--all", "--format=json").begin().wantExit(0).stdout.String(), `"fault": "program"`)
}

func TestFailureThatFollowsItsRankCostsNoMoreHosts(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	s.gorun("--host=node1,node2,node3,node4", "-n=2", "--spares", "--max-restarts=5", "--restart-delay=0", "--report=report.json",
		"sh", "-c", `[ $GORUN_RANK = 0 ] || kill -KILL $$`).begin().
		wantCleanExit(137, "gorun: the program is at fault: the same failure has followed rank 1 from node2 to node3")
	var got []string
	for _, a := range s.report().Attempts {
		got = append(got, a.Host+" "+string(a.Fault))
	}
	if want := []string{"node2 unknown", "node2 unknown", "node3 program", "node3 program", "node3 program", "node3 program"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestProgramIsNotBlamedForWhatStaysBehindWithAHost(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	s.script(`[ $GORUN_HOST != node2 ] || exit 7`, "-n=4", "--spares", "--max-restarts=2", "--report=report.json").begin().wantCleanExit(0)
	if a := s.report().Attempts; a[0].Fault != launcher.FaultUnknown || a[1].Fault != launcher.FaultUnknown || a[2].Fault != "" {
		t.Errorf("the attempts are %+v", a)
	}
}

func TestMaxRepeats(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	// The error moves to another line once, and that starts the count again.
	s.gorun("-n=1", "--max-restarts=9", "--max-repeats=3", "--restart-delay=0", "--report=report.json",
		"sh", "-c", `line=$((GORUN_ATTEMPT < 2 ? 3 : 4)); `+raise).begin().wantCleanExit(1, "has reached its --max-repeats of 3")
	if r := s.report(); len(r.Attempts) != 5 {
		t.Errorf("the report is %+v", r)
	}
}

func TestHeavyExceptionOfARankThatIsSlowToExitIsBlamed(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := localSite(t)
	s.gorun("--torch", "-n=2", "--report=report.json", testenv.Tool(t, "torch2", "bin", "python"), testdata("slow_exit.py")).begin().
		wantCleanExit(1, "gorun: rank 1 on ", " ended with an exception", "| [rank1]: KeyError: 'label'")
	if r := s.report(); r.Fault != launcher.FaultProgram {
		t.Errorf("the report is %+v", r)
	}
}
