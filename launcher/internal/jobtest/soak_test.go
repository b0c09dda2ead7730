package jobtest

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

var (
	soakJobs = flag.Int("soak.jobs", 24, "how many jobs TestHeavySoak runs")
	soakSeed = flag.Uint64("soak.seed", 1, "the seed of TestHeavySoak's faults and moments")
)

// A fault is injected into a running job as soon as its target exists.
type fault struct {
	name   string
	strike func(j *job, choice int)
}

func sendSignal(signal syscall.Signal, victim func(process) bool) func(*job, int) {
	return func(j *job, choice int) {
		for ; !j.isOver(); time.Sleep(time.Millisecond) {
			if found := slices.DeleteFunc(j.site.processes(), func(p process) bool { return !victim(p) }); len(found) > 0 {
				_ = syscall.Kill(found[choice%len(found)].pid, signal)
				return
			}
		}
	}
}

// isFatal reports whether no spare can make up for the fault.
func (f fault) isFatal() bool { return strings.Contains(f.name, "gorun") }

func faults() []fault {
	rank := func(p process) bool { return strings.HasSuffix(strings.SplitN(p.args, " ", 2)[0], "/testrank") }
	agent := func(p process) bool { return isAgent(p.args) }
	guard := func(p process) bool { return strings.Contains(p.args, "--gorun-agent") }
	launcher := func(signals ...syscall.Signal) func(*job, int) {
		return func(j *job, _ int) {
			for _, signal := range signals {
				j.signal(signal)
			}
		}
	}
	return []fault{
		{"kill a rank", sendSignal(syscall.SIGKILL, rank)},
		{"abort a rank", sendSignal(syscall.SIGABRT, rank)},
		{"terminate a rank", sendSignal(syscall.SIGTERM, rank)},
		{"kill an agent", sendSignal(syscall.SIGKILL, agent)},
		{"terminate an agent", sendSignal(syscall.SIGTERM, agent)},
		{"freeze an agent", sendSignal(syscall.SIGSTOP, agent)},
		{"kill a guard", sendSignal(syscall.SIGKILL, guard)},
		{"interrupt gorun", launcher(syscall.SIGINT)},
		{"interrupt gorun twice", launcher(syscall.SIGINT, syscall.SIGTERM, syscall.SIGINT)},
		{"kill gorun", launcher(syscall.SIGKILL)},
		{"cut a link", func(j *job, choice int) { j.site.cluster.Cut(j.site, j.site.cluster.Hosts[choice%3]) }},
	}
}

// TestHeavySoak injects faults into jobs at random moments, from before the logins to after the last collective.
// Each must end, leave nothing, and succeed only if every rank finished. Every other job has a spare host, and must
// outlive any fault that leaves gorun alone, with no old rank alive when its successor starts.
func TestHeavySoak(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := sshSite(t)
	// A rank and all its descendants hold its lock.
	script := `exec 9>lock$GORUN_RANK; flock -n 9 || echo overlap; ` + startDaemons + "exec " + s.testRank() + " loop 200"
	launch := func(flags ...string) *job {
		return s.script(script, append(flags, "--heartbeat-timeout", shortTimeout.String(), "--connect-timeout", "5s", "--grace", "1s", "--leftovers=end", "--report=report.json")...)
	}
	launch().begin().wantCleanExit(0) // and warms the caches
	// A job's length depends on the machine, so the times of faults are fractions of the length of a job without any.
	began := time.Now()
	unharmed := launch().begin().await("finished", 6)
	length := time.Since(began)
	unharmed.wantCleanExit(0)

	random := rand.New(rand.NewPCG(*soakSeed, 0))
	all, statuses := faults(), map[int]int{}
	for i := range *soakJobs {
		fault, fraction, choice := all[random.IntN(len(all))], 1.1*random.Float64(), random.IntN(6)
		spare, size, j := i%2 == 1, 6, launch()
		if spare {
			size, j = 4, launch("-n=4", "--spares", "--max-restarts=2")
		}
		j.begin()
		time.Sleep(time.Duration(fraction * float64(length)))
		fault.strike(j, choice)
		status := j.status()
		statuses[status]++
		output := j.stdout.String()
		if finished := strings.Count(output, "finished"); status == 0 && (finished < size || finished > size*len(s.report().Attempts)) {
			t.Errorf("success, with %d of %d ranks finished\n%s", finished, size, j)
		}
		if strings.Contains(output, "overlap") || spare && !fault.isFatal() && status != 0 {
			t.Errorf("%s: status %d, or ranks of two attempts overlapped\n%s", fault.name, status, j)
		}
		if silent := !strings.Contains(j.stderr.String(), "gorun: "); status != 0 && silent && j.ProcessState.Exited() {
			t.Errorf("status %d with no message\n%s", status, j)
		}
		for _, host := range s.cluster.Hosts {
			s.cluster.Restore(t, host)
		}
		t.Logf("job %d, of %d ranks: %s at %.2f: %d restarts, status %d", i, size, fault.name, fraction, strings.Count(j.stderr.String(), "starting the job again"), status)
		s.wantNothingLeft()
		if t.Failed() {
			t.Fatalf("rerun with -soak.seed %d -soak.jobs %d", *soakSeed, i+1)
		}
	}
	t.Logf("jobs by status: %v", statuses)
}
