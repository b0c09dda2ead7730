package jobtest

import (
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

var (
	healthyRuns = flag.Int("trace.runs", 1, "how many healthy PyTorch jobs must raise no alarm")
	everyTrace  = flag.Bool("trace.all", false, "trace each fault on both versions of PyTorch, with stand-in GPUs and without")
)

func TestHeavyFaultsAreTracedToTheirLines(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	line := func(comment string) string { return ddpLine(t, comment) }
	for i, c := range []struct {
		fault string
		want  []string
	}{
		{"skip", []string{"first disagree on collective #6, which rank 1 skipped:", "from skip " + line("loss"), "from skip " + line("gradients")}},
		{"reorder", []string{
			"first disagree on collective #2:", "called all_reduce of Float[4] in reorder " + line("sum"),
			"rank 1 called broadcast of Float[4] in reorder " + line("early broadcast"),
		}},
		{"shape", []string{"first disagree on collective #3:", "of Float[4] in shape " + line("shape"), "rank 1 called all_reduce of Float[3] in shape"}},
		{"subgroup", []string{"collective #2 of group 1 (ranks ", "waits for rank 1 to call it:", "in subgroup " + line("pair")}},
	} {
		for variant := range 4 {
			if variant != i && !*everyTrace {
				continue
			}
			torch, hasGPUs, ranks := []string{"torch2", "torch2.14"}[variant%2], variant < 2, 2
			if *everyTrace {
				ranks = 3
			}
			t.Run(fmt.Sprintf("%s,%s,GPUs=%v", c.fault, torch, hasGPUs), func(t *testing.T) {
				t.Parallel()
				j := localSiteWithGPUs(t, hasGPUs).ddp(torch, ranks, []string{"--trace-collectives", "--stall-warning=1s"}, c.fault).begin()
				wantAll(t, j.await(c.want[0], 1).stderr.String(), c.want...)
				j.awaitStatus(regexp.QuoteMeta(c.want[0]))
				j.interrupt()
			})
		}
	}
}

func TestHeavyRanksThatTimedOutAreTraced(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	localSite(t).ddp("torch2.14", 2, []string{"--trace-collectives"}, "skip", "impatient").begin().
		wantCleanExit(1, "which rank 1 skipped:", "from skip "+ddpLine(t, "loss"), "rank 1 on node2 held the others up",
			"the program is at fault: its ranks called different collectives")
}

func localSiteWithGPUs(t *testing.T, hasGPUs bool) *site {
	s := localSite(t)
	if hasGPUs {
		s.env = append(s.env, fakenvml.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(3)})...)
	}
	return s
}

func TestHeavyRankThatHoldsTheGILStillGetsItsStack(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	j := localSite(t).ddp("torch2.14", 2, []string{"--trace-collectives"}, "hold_gil").begin().await("begins", 2)
	j.awaitStatus(`^rank 1 on node2 is in hold_gil .*\nno record of collectives came from rank 1$`, "--stacks")
	j.interrupt()
}

func TestHeavyHealthyRunsRaiseNoAlarm(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	for seed := range *healthyRuns {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			t.Parallel()
			s, ranks := localSiteWithGPUs(t, seed/2%2 == 0), 2+seed%5/4
			python := testenv.Tool(t, []string{"torch2", "torch2.14"}[seed%2], "bin", "python")
			j := s.gorun("--torch", fmt.Sprint("--host=node1:", ranks), "--trace-collectives", "--stall-warning=1s",
				python, testdata("healthy.py"), strconv.Itoa(seed)).begin()
			// Ranks start unevenly, and that is a wait like any other. So what counts is what follows their first line.
			start := len(j.await("begins", ranks).stderr.String())
			status := j.await("evaluates", ranks).awaitStatus(`^collective #\d+ waits for rank 0 to call it|disagree`)
			s.write("asked", "", 0o600)
			said := status + j.wantCleanExit(0).stderr.String()[start:]
			if strings.Contains(said, "no progress") || strings.Contains(said, "disagree") {
				t.Errorf("a healthy job got:\n%s", said)
			}
		})
	}
}

func TestTracingLeavesAPlainPythonAlone(t *testing.T) {
	t.Parallel()
	python, s := testenv.Program(t, "python3"), localSite(t)
	own := filepath.Dir(s.write("own/sitecustomize.py", "mark = 'own'", 0o600))
	const show = `import os, sys, sitecustomize as s; print(s.mark, len(os.listdir("/proc/self/task")), [p for p in sys.path if "/trace" in p])`
	j := s.gorun("-n", "1", "--trace-collectives", "-x", "PYTHONPATH="+own, python, "-W", "error", "-c", show).begin().wantCleanExit(0)
	if got := j.stdout.String(); got != "own 1 []\n" {
		t.Errorf("want the site's module, one thread and no directory of gorun's\n%s", j)
	}
}

func TestScriptThatReplacesPYTHONPATHIsExplained(t *testing.T) {
	t.Parallel()
	const program = `import time; print("begins", flush=True); time.sleep(1000)`
	j := localSite(t).gorun("-n", "1", "--trace-collectives", "env", "PYTHONPATH=src", testenv.Program(t, "python3"), "-c", program).begin()
	j.await("begins", 1).awaitStatus(`cannot reach rank 0: .*\n.*PYTHONPATH=\$PYTHONPATH:DIR`, "--stacks")
	j.interrupt()
}

func TestOnlyTheJobsUserIsAnswered(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		testenv.Missing(t, "root, to act as another user")
	}
	s := localSite(t)
	s.gorun("-n", "1", "--trace-collectives", testenv.Program(t, "python3"), testdata("otheruser.py")).begin().await("user 0 gets b'records'", 1).
		await("user 65534 gets b''", 1).wantCleanExit(0)
}

// BenchmarkTracing compares a collective's CPU time with the flight recorder off and with --trace-collectives.
func BenchmarkTracing(b *testing.B) {
	const limit = 3000 // nanoseconds
	gorun := testenv.Build(b, "cmd/gorun")
	for _, torch := range []string{"torch2", "torch2.14"} {
		b.Run(torch, func(b *testing.B) {
			python, best := testenv.Tool(b, torch, "bin", "python"), []int{math.MaxInt, math.MaxInt}
			for b.Loop() {
				for i, flags := range [][]string{{"-x", "TORCH_FR_BUFFER_SIZE=0"}, {"--trace-collectives"}} {
					// On one core, the time does not depend on how soon gloo's thread wakes on another.
					args := append(flags, "--torch", "--no-gpu", "-n", "1", "taskset", "-c", "0", python, testdata("tracecost.py"), "gloo")
					out, err := exec.Command(gorun, args...).Output()
					_, number, _ := strings.Cut(string(out), "took ")
					took, parseErr := strconv.Atoi(strings.TrimSpace(number))
					if err != nil || parseErr != nil {
						b.Fatalf("%v\n%s", err, out)
					}
					best[i] = min(best[i], took)
				}
			}
			b.ReportMetric(float64(best[0]), "untraced-ns/collective")
			b.ReportMetric(float64(best[1]-best[0]), "added-ns/collective")
			if best[1]-best[0] >= limit {
				b.Errorf("tracing adds %d ns to a collective of %d ns", best[1]-best[0], best[0])
			}
		})
	}
}
