package e2e

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

var queueJobs = flag.Int("queue.jobs", 24, "how many jobs three users submit to three hosts")

// A queuedJob is a gorun that waits for GPUs. Its ranks print their cards, and it runs until its input ends.
type queuedJob struct {
	cmd   *testcluster.Cmd
	input io.Closer

	mu     sync.Mutex
	output string
}

// enqueue returns once the job is waiting or has started.
func (s *site) enqueue(flags ...string) *queuedJob {
	s.t.Helper()
	const script = `for gpu in $(echo $GORUN_GPUS | tr , ' '); do echo "card $(hostname) $gpu"; done; cat`
	j := &queuedJob{cmd: s.Command(head, s.gorun, append(flags, "-q", "--gpu-busy=wait", "sh", "-c", script)...)}
	output, outputEnd, err := os.Pipe()
	if err != nil {
		s.t.Fatal(err)
	}
	defer outputEnd.Close()
	j.cmd.Dir, j.cmd.Stdout, j.cmd.Stderr = s.Dir, outputEnd, outputEnd
	j.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // as a shell does, so that it can be suspended
	j.input, err = j.cmd.StdinPipe()
	if err != nil || j.cmd.Start() != nil {
		s.t.Fatal("gorun does not start")
	}
	s.t.Cleanup(j.kill)
	go func() {
		defer output.Close()
		for lines := bufio.NewScanner(output); lines.Scan(); {
			j.mu.Lock()
			j.output += testenv.WithoutDelayNotes(lines.Text() + "\n")
			j.mu.Unlock()
		}
	}()
	s.eventually("the job waits or starts", func() bool { return j.text() != "" })
	return j
}

func (j *queuedJob) text() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.output
}

// cards returns lines such as "card node1 3".
func (j *queuedJob) cards() []string {
	return slices.DeleteFunc(strings.Split(j.text(), "\n"), func(line string) bool { return !strings.HasPrefix(line, "card ") })
}

func (j *queuedJob) kill() {
	_ = j.cmd.Process.Kill()
	_ = j.cmd.Wait()
}

func (s *site) awaitCards(j *queuedJob, count int) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("%q starts", j.cmd.Args), func() bool { return len(j.cards()) == count })
}

func (s *site) end(j *queuedJob) {
	s.t.Helper()
	_ = j.input.Close()
	if err := j.cmd.Wait(); err != nil {
		s.t.Fatalf("%q: %v\n%s", j.cmd.Args, err, j.text())
	}
}

func TestAWaiterDoesWithoutAHostThatItLoses(t *testing.T) {
	s := newSite(t, "node1", "node2")
	s.giveGPUs(1, 1)
	holder := s.enqueue("-H", "node1,node2")
	first := s.enqueue("-H", "node1,node2", "-n", "1")
	needsBoth := s.enqueue("-H", "node1,node2", "-n", "2")
	s.enqueue("-H", "node2")
	s.Shell(t, "node1", `kill -KILL $(sed -n 's|.*@gorun/queue/.*\.\([0-9]*\)/at/.*|\1|p' /proc/net/unix)`)
	_ = needsBoth.input.Close()
	if err := needsBoth.cmd.Wait(); needsBoth.cmd.ProcessState.ExitCode() != 255 {
		t.Errorf("the job that needs both hosts ended with %v:\n%s", err, needsBoth.text())
	}
	s.eventually("the first job notices the loss", func() bool { return strings.Contains(first.text(), "killed") })
	if !strings.Contains(first.text(), "going on without node1") {
		t.Fatalf("the first job says:\n%s", first.text())
	}
	s.end(holder)
	s.awaitCards(first, 1) // the job that came later would keep the card for ever
}

func TestAWaiterReservesOnlyWhatItCanUse(t *testing.T) {
	s := newSite(t, "node1", "node2")
	s.giveGPUs(2, 3)
	s.AddUser(t, "alice", 4321, "/bin/sh")
	holder := s.enqueue("-H", "node1:1")
	first := s.enqueue("-H", "alice@node1:2,alice@node2:1", "--name", "night")
	s.run("-H", "node1:1", "echo", "started").exits(2, `node1: GPU 1: reserved for alice's job "night"`, "--gpu-busy wait").prints()
	s.run("-H", "node2:2", "sh", "-c", showGPU).exits(0).prints(cards("node2", 1, 2)...)
	s.run("-H", "node1:3", "--gpu-busy=wait", "true").exits(2, "needs 3 GPUs")
	second := s.enqueue("-H", "node1:1")
	if !strings.Contains(second.text(), "waiting behind 1 earlier job") {
		t.Errorf("the second job says:\n%s", second.text())
	}
	s.end(holder)
	s.awaitCards(first, 3)
	s.end(first)
	s.awaitCards(second, 1)
	if !strings.Contains(second.text(), "got its GPUs after waiting") {
		t.Errorf("the second job says:\n%s", second.text())
	}
}

func TestHeavyAWaiterThatCannotRunLosesItsPlace(t *testing.T) {
	testenv.Heavy(t)
	s := newSite(t, "node1")
	s.giveGPUs(2)
	s.enqueue("-H", "node1:1")
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGTSTP} {
		large, small := s.enqueue("-H", "node1:2"), s.enqueue("-H", "node1:1")
		if len(small.cards()) > 0 {
			t.Fatal("a job took a reserved card")
		}
		_ = large.cmd.Process.Signal(signal)
		s.awaitCards(small, 1)
		if signal == syscall.SIGTSTP { // it comes back at the end of the line
			next := s.enqueue("-H", "node1:1")
			_ = large.cmd.Process.Signal(syscall.SIGCONT)
			s.eventually("both wait", func() bool {
				return strings.Count(s.Shell(t, "node1", "cat /proc/net/unix"), "/at/") == 2
			})
			s.end(small)
			s.awaitCards(next, 1)
			break
		}
		large.kill()
		s.end(small)
	}
}

func TestARestartComesBeforeLaterWaiters(t *testing.T) {
	s := newSite(t, "node1")
	s.giveGPUs(1)
	_, pid := s.hold(`echo >>attempts; echo $$`, "-H", "node1", "--spares", "--max-restarts=1", "--gpu-busy=wait")
	waiter := s.enqueue("-H", "node1")
	s.Shell(t, "node1", `kill $1`, pid)
	s.awaitOutput(s.Dir+"/attempts", "\n", 3) // which counts one more than the file has
	if len(waiter.cards()) > 0 {
		t.Error("the waiter took the card of a job that was restarting")
	}
}

// The waiter needs the outer job's card, and has reserved the one that the inner job needs.
func TestAGorunThatARankStartsHasTheOuterJobsPlace(t *testing.T) {
	s := newSite(t, "node1", "node2")
	s.giveGPUs(1, 1)
	s.hold(`echo held; until [ -e go ]; do sleep 0.02; done; `+s.gorun+` -q -H node1:1,node2:1 --gpu-busy=wait echo ran >inner`, "-H", "node1")
	s.enqueue("-H", "node1,node2")
	s.write(s.Dir+"/go", "")
	s.awaitOutput(s.Dir+"/inner", "ran", 2)
}

// A labJob is a job of TestHeavyThreeUsersTakeTurns.
type labJob struct {
	*queuedJob
	hosts   []string
	size    int
	oneHost bool
}

// fitsBeside reports whether the job has room on hosts of eight cards, next to these jobs.
func (j labJob) fitsBeside(others []labJob) bool {
	room := 0
	for _, host := range j.hosts {
		idle := 8
		for _, other := range others {
			idle -= strings.Count(other.text(), "card "+host+" ")
		}
		if !j.oneHost || idle >= j.size {
			room += idle
		}
	}
	return room >= j.size
}

func TestHeavyThreeUsersTakeTurns(t *testing.T) {
	testenv.Heavy(t)
	s := newSite(t, "node1", "node2", "node3")
	s.giveGPUs(8, 8, 8)
	users := []string{"alice", "bob", "carol"}
	for i, user := range users {
		s.AddUser(t, user, 4321+i, "/bin/sh")
	}
	random := rand.New(rand.NewPCG(1, 2))
	var live []labJob // in the order of their submission
	submit := func() {
		j, user := labJob{size: 1 + random.IntN(8), oneHost: random.IntN(2) == 0}, users[random.IntN(3)]
		var list []string
		for _, i := range random.Perm(3)[:1+random.IntN(3)] {
			j.hosts, list = append(j.hosts, s.Hosts[i]), append(list, user+"@"+s.Hosts[i]+":*")
		}
		size := []string{"-n", fmt.Sprint(j.size)}
		if j.oneHost {
			size = []string{"-n", "1", "--gpus-per-rank", fmt.Sprint(j.size)}
		}
		j.queuedJob = s.enqueue(append(size, "-H", strings.Join(list, ","))...)
		live = append(live, j)
	}
	// settle waits for each job to start that only later jobs could hold up, and returns the position of the first that must wait.
	settle := func() int {
		for i, j := range live {
			if !j.fitsBeside(live[:i]) {
				return i
			}
			s.awaitCards(j.queuedJob, j.size)
		}
		return len(live)
	}
	const mostAtOnce = 16
	killed, longest := 0, 0
	for submitted := 0; submitted < *queueJobs || len(live) > 0; {
		for ; submitted < *queueJobs && len(live) < mostAtOnce; submitted++ {
			submit()
		}
		running := settle()
		longest = max(longest, len(live)-running)
		var held []string
		for _, j := range live {
			held = append(held, j.cards()...)
		}
		slices.Sort(held)
		if len(slices.Compact(slices.Clone(held))) != len(held) {
			t.Fatalf("a card is shared: %q", held)
		}
		i := random.IntN(running)
		if running < len(live) && random.IntN(6) == 0 {
			i = running + random.IntN(len(live)-running)
			live[i].kill()
			killed++
		} else {
			s.end(live[i].queuedJob)
		}
		live = slices.Delete(live, i, i+1)
	}
	t.Logf("%d jobs, of which %d were killed; up to %d stood behind the running ones", *queueJobs, killed, longest)
	s.WantIdle(t)
}
