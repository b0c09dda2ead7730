package e2e

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

var (
	sweepTasks = flag.Int("sweep.tasks", 300, "how many tasks the sweep has whose hosts and links are killed")
	sweepSeed  = flag.Uint64("sweep.seed", 1, "chooses the faults of that sweep")
)

// guardedTask is a task's script. It notes in "faults" if its card or its task is in use by another run, and in "ran"
// that it has started. It then runs its second argument, and is slow to end when it is told to.
const guardedTask = `exec 8>"lock-$1.$GORUN_RANK" 9>"lock-$CUDA_VISIBLE_DEVICES"
flock -n 8 || echo "task $1 runs twice" >>faults
flock -n 9 || echo "task $1 shares $CUDA_VISIBLE_DEVICES" >>faults
trap 'trap "" TERM; sleep 0.3 8>&- 9>&-; exit 1' TERM
echo "$1 $(hostname) $CUDA_VISIBLE_DEVICES" >>ran
eval "$2" 8>&- 9>&-
`

// untilReleased is a guarded task's work that lasts until the test calls release.
const untilReleased = `until [ -e released ]; do sleep 0.02; done`

// A sweep is `gorun sweep` in the background.
type sweep struct {
	*site
	cmd *testcluster.Cmd
	log string
}

func newSweepSite(t *testing.T, gpus ...int) *site {
	s := newSite(t, testcluster.Names(len(gpus))...)
	s.giveGPUs(gpus...)
	s.write(filepath.Join(s.Dir, "task.sh"), guardedTask)
	return s
}

func (s *site) startSweep(args ...string) *sweep {
	s.t.Helper()
	log, err := os.CreateTemp(s.Dir, "stderr-")
	if err != nil {
		s.t.Fatal(err)
	}
	defer log.Close()
	hosts := s.write("hosts", strings.Join(s.Hosts, "\n"))
	cmd := s.Command(head, s.gorun, append([]string{"sweep", "--dir", "out", "--hostfile", hosts}, args...)...)
	cmd.Dir, cmd.Stderr = s.Dir, log
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Logf("the sweep wrote:\n%s", s.read(filepath.Base(log.Name())))
		}
	})
	return &sweep{s, cmd, filepath.Base(log.Name())}
}

func (w *sweep) String() string { return w.read(w.log) }

func (w *sweep) awaitNote(phrase string) {
	w.t.Helper()
	w.eventually("the sweep says "+phrase, func() bool { return strings.Contains(testenv.WithoutDelayNotes(w.String()), phrase) })
}

func (w *sweep) exits(status int, phrases ...string) {
	w.t.Helper()
	w.await(w.cmd, new(bytes.Buffer), w).exits(status, phrases...)
	if faults := w.read("faults"); faults != "" {
		w.t.Error(faults)
	}
}

func (w *sweep) kill() {
	_ = w.cmd.Process.Kill()
	_ = w.cmd.Wait()
}

// read returns a file of the cluster's directory, or "" if there is none.
func (s *site) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(s.Dir, name))
	return string(text)
}

func (s *site) release() { s.write(filepath.Join(s.Dir, "released"), "") }

// awaitRuns waits until guarded tasks have started n ranks, and returns the task, host and card of each.
func (s *site) awaitRuns(n int) (runs [][]string) {
	s.t.Helper()
	s.eventually(fmt.Sprint(n, " ranks have started"), func() bool { return strings.Count(s.read("ran"), "\n") >= n })
	for line := range strings.Lines(s.read("ran")) {
		runs = append(runs, strings.Fields(line))
	}
	return runs
}

// causes returns the causes that results.jsonl has for each guarded task.
func (s *site) causes() map[string][]string {
	causes := map[string][]string{}
	for line := range strings.Lines(s.read("out/results.jsonl")) {
		var run struct {
			Command []string
			Cause   string
		}
		if json.Unmarshal([]byte(line), &run) == nil {
			causes[run.Command[2]] = append(causes[run.Command[2]], run.Cause)
		}
	}
	return causes
}

func (s *site) wantCauses(task string, want ...string) {
	s.t.Helper()
	if got := s.causes()[task]; !slices.Equal(got, want) {
		s.t.Errorf("the runs of task %s ended with %q, want %q", task, got, want)
	}
}

// guarded returns the arguments of a sweep of guarded tasks, numbered from 1.
func guarded(tasks int, work string) []string {
	args := []string{"sh", "task.sh", "{}", work, ":::"}
	for i := range tasks {
		args = append(args, strconv.Itoa(i+1))
	}
	return args
}

// killOn kills those of a host's processes that match. It stops them first, so that none can act on another's death.
func (s *site) killOn(host string, match func(testcluster.Process) bool) {
	var pids []string
	for _, p := range s.Processes() {
		if p.Host == host && match(p) {
			pids = append(pids, strconv.Itoa(p.PID))
		}
	}
	s.Shell(s.t, head, `kill -STOP "$@" || true; kill -KILL "$@" || true`, pids...)
}

func TestSweepLogsInOnceAndUsesEveryCard(t *testing.T) {
	s := newSweepSite(t, 2, 2)
	w := s.startSweep(guarded(12, untilReleased)...)
	var used []string
	for _, run := range s.awaitRuns(4) {
		used = append(used, run[1]+" "+run[2])
	}
	slices.Sort(used)
	if want := slices.Concat(cards("node1", 0, 1), cards("node2", 0, 1)); !slices.Equal(used, slices.Sorted(slices.Values(want))) {
		t.Errorf("the first tasks have %q, want %q", used, want)
	}
	s.startSweep(guarded(1, "true")...).exits(2, "another sweep is using it")
	s.release()
	w.exits(0, "12 of 12 tasks succeeded")
	if s.logins("node1") != 1 || s.logins("node2") != 1 {
		t.Errorf("%d and %d logins, want one to each host", s.logins("node1"), s.logins("node2"))
	}
	s.WantIdle(t)
}

func TestSweepPacksTasksOnFewCards(t *testing.T) {
	s := newSweepSite(t, 4)
	s.write(filepath.Join(s.Dir, "task.sh"), `echo "$1 $(hostname) $CUDA_VISIBLE_DEVICES" >>ran; eval "$2"`)
	w := s.startSweep(append([]string{"--tasks-per-gpu", "3", "--max-gpus", "2"}, guarded(8, untilReleased)...)...)
	tasksOn := map[string]int{}
	for _, run := range s.awaitRuns(6) {
		tasksOn[run[2]]++
	}
	for card, tasks := range tasksOn {
		if tasks != 3 || len(tasksOn) != 2 {
			t.Errorf("%s has %d tasks, and %d cards are in use; want 3 on each of 2", card, tasks, len(tasksOn))
		}
	}
	s.run("-q", "-H", "node1:2", "true").exits(0) // the other two cards are free
	s.release()
	w.exits(0)
}

func TestSweepThatRefusesBusyCardsDoesNotWait(t *testing.T) {
	s := newSweepSite(t, 2)
	s.hold("echo held", "-H", "node1")
	w := s.startSweep("--gpu-busy", "refuse", "--tasks", s.write("tasks", "sh task.sh 1 true\nsh task.sh 2 true\n-n 2 sh task.sh 3 true\n"))
	w.exits(2, "2 of 3 tasks succeeded, 1 left to run", "--gpu-busy")
}

func TestHeavySweepDoesNotGuessThatADeadHostLacksGPUs(t *testing.T) {
	testenv.Heavy(t)
	s := newSweepSite(t, 0, 1)
	s.StopSSH(t, "node2")
	args := append([]string{"--connect-timeout", "3s"}, guarded(1, "true")...)
	s.startSweep(args...).exits(2, "node2 may have some", "--no-gpu")
	s.wantCauses("1")
	s.startSweep(append([]string{"--no-gpu"}, args...)...).exits(0)
}

func TestSweepGivesWholeHostsToTasksThatFillThem(t *testing.T) {
	s := newSweepSite(t, 0, 2, 1)
	s.write(filepath.Join(s.Dir, "task.sh"), `echo "$1 $(hostname) $WORLD_SIZE" >>ran; eval "$2"`)
	w := s.startSweep(append([]string{"--nproc-per-node", "gpu", "--no-python"}, guarded(3, untilReleased)...)...)
	s.awaitRuns(3)
	if got, want := slices.Sorted(strings.Lines(s.read("ran"))), []string{"1 node2 2\n", "1 node2 2\n", "2 node3 1\n"}; !slices.Equal(got, want) {
		t.Errorf("the first ranks have the tasks, hosts and sizes %q, want %q", got, want)
	}
	s.release()
	w.exits(0)
}

func TestTaskThatExitsAfterASignalIsNotDone(t *testing.T) {
	s := newSweepSite(t, 1)
	s.write(filepath.Join(s.Dir, "task.sh"), `trap 'exit 0' USR1 TERM; echo $1 >>ran; eval "$2"`)
	for i, signal := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGTERM} {
		w := s.startSweep(guarded(1, untilReleased)...)
		s.awaitRuns(i + 1)
		_ = w.cmd.Process.Signal(signal)
		w.exits(1, "0 of 1 task succeeded, 1 left to run")
	}
	s.release()
	s.startSweep(guarded(1, untilReleased)...).exits(0)
	s.wantCauses("1", "stopped", "stopped", "success")
}

func TestTaskThatIgnoresASignalIsDone(t *testing.T) {
	s := newSweepSite(t, 2)
	s.write(filepath.Join(s.Dir, "task.sh"), `if [ $1 = 1 ]; then trap '' USR1; else trap 'exit 0' USR1; fi; echo $1 >>ran; eval "$2"`)
	w := s.startSweep(guarded(2, untilReleased)...)
	s.awaitRuns(2)
	_ = w.cmd.Process.Signal(syscall.SIGUSR1)
	w.awaitNote("soon after SIGUSR1")
	s.release()
	w.exits(1, "1 of 2 tasks succeeded, 1 left to run")
}

func TestSweepNoticesThatALargeScriptHasChanged(t *testing.T) {
	s := newSweepSite(t, 1)
	write := func(filler string) {
		s.write(filepath.Join(s.Dir, "large.sh"), "# "+strings.Repeat(filler, 300<<10)+"\n")
	}
	write("a")
	s.startSweep("sh", "large.sh", ":::", "1").exits(0)
	write("a")
	same := s.startSweep("sh", "large.sh", ":::", "1", "2")
	same.exits(0)
	if strings.Contains(same.String(), "has changed") {
		t.Error("a script that was written again with the same text counts as changed")
	}
	write("b")
	s.startSweep("sh", "large.sh", ":::", "1", "2", "3").exits(0, `"large.sh" has changed`)
}

func TestHeavyTaskThatSlurmAsksToEndIsNotDone(t *testing.T) {
	testenv.Heavy(t)
	s := newSweepSite(t, 1, 1)
	node := testcluster.SlurmNode{CPUs: 1, GPUs: 1}
	s.StartSlurm(t, node, node)
	s.write(filepath.Join(s.Dir, "task.sh"), `trap 'exit 0' USR1 TERM; scancel --signal=$1 $SLURM_JOB_ID; `+untilReleased)
	for _, signal := range []string{"USR1", "TERM"} {
		s.finish(s.Command(head, "salloc", "-N1", "--gres=gpu:1", s.gorun, "sweep", "--dir", "out", "sh", "task.sh", ":::", signal)).
			exits(1, "soon after SIG"+signal)
		s.wantCauses(signal, "stopped")
	}
}

func TestHeavySweepTakesTurnsWithOtherJobs(t *testing.T) {
	testenv.Heavy(t)
	s := newSweepSite(t, 1)
	holder, _ := s.hold("echo held", "-H", "node1")
	w := s.startSweep(guarded(1000, "sleep 0.05")...)
	w.awaitNote("waiting")
	if s.read("ran") != "" {
		t.Fatal("a task has started on a card that another job holds")
	}
	_ = holder.Process.Signal(syscall.SIGTERM)
	s.awaitRuns(2)
	s.run("-H", "node1", "--gpu-busy", "wait", "sh", "task.sh", "colleague", "sleep 0.2").exits(0)
	before := len(s.awaitRuns(1))
	s.awaitRuns(before + 2) // so the colleague did not have to wait for the whole sweep
	_ = w.cmd.Process.Signal(syscall.SIGINT)
	w.exits(1)
}

func TestHeavyWaitingForCardsDoesNotUseUpATasksTimeout(t *testing.T) {
	testenv.Heavy(t)
	const timeout = 4 * time.Second
	s := newSweepSite(t, 1)
	s.hold(`echo held; until [ -e released ]; do sleep 0.02; done; sleep 2; exit`, "-H", "node1")
	w := s.startSweep("--timeout", timeout.String(), "sleep", ":::", "600")
	w.awaitNote("waiting")
	s.release()
	w.exits(1, "1 failed")
	var run struct{ Started, Ended time.Time }
	if err := json.Unmarshal([]byte(s.read("out/results.jsonl")), &run); err != nil {
		t.Fatal(err)
	}
	if took := run.Ended.Sub(run.Started); took < timeout*5/8 {
		t.Errorf("with --timeout %v, the task was ended after %v", timeout, took)
	}
}

func TestHeavyPackedSweepMakesWayForOtherJobs(t *testing.T) {
	testenv.Heavy(t)
	s := newSweepSite(t, 1)
	s.write(filepath.Join(s.Dir, "task.sh"), `flock -ns card sh -c 'echo $0 >>ran; sleep 0.$(($0 % 3 + 2))' $1 || echo shared >>faults`)
	w := s.startSweep(append([]string{"--tasks-per-gpu", "4"}, guarded(1000, "")...)...)
	s.awaitRuns(6)
	s.run("-H", "node1", "--gpu-busy", "wait", "--timeout", "30s", "flock", "-n", "card", "sleep", "0.5").exits(0)
	s.awaitRuns(len(s.awaitRuns(1)) + 5)
	_ = w.cmd.Process.Signal(syscall.SIGINT)
	w.exits(1)
}

func TestHeavySweepWaitsOnlyWhileItsOwnCardsAreTooFew(t *testing.T) {
	testenv.Heavy(t)
	s := newSweepSite(t, 3)
	s.hold("echo held", "-H", "node1")
	w := s.startSweep("--tasks", s.write("tasks", "sh task.sh 1 '"+untilReleased+"'\n-n 2 sh task.sh 2 true\n"))
	w.awaitNote("waiting")
	s.release()
	w.exits(0)
}

func TestHeavySweepStagesItsFilesAndAvoidsAHostWithoutItsProgram(t *testing.T) {
	testenv.Heavy(t)
	s := newSweepSite(t, 2, 2)
	only := filepath.Join(s.Dir, "only")
	s.Shell(t, head, `mkdir "$1"; cp /bin/true "$1"`, only)
	s.Shell(t, "node1", `mount -t tmpfs none "$1"`, only)
	s.startSweep(only+"/true", ":::", "1", "2", "3", "4").exits(0, "such tasks go to other hosts")

	s.Shell(t, head, `echo staged >"$1/data"`, only)
	args := []string{"--dir", filepath.Join(s.Dir, "staged"), "-H", "node1:2", "--stage", "data", "grep", "-e", "staged", "data", "-e"}
	script := `cd "$1"; shift; exec "$@" ::: 1 2 3 4 5 6`
	s.finish(s.Command(head, "sh", append([]string{"-c", script, "sh", only, s.gorun, "sweep"}, args...)...)).exits(0)
}

func TestSweepEndsInTwoSteps(t *testing.T) {
	s := newSweepSite(t, 2)
	args := guarded(3, `[ $1 = 1 ] && end=first || end=released; until [ -e $end ]; do sleep 0.02; done`)
	w := s.startSweep(args...)
	s.awaitRuns(2)
	_ = w.cmd.Process.Signal(syscall.SIGINT)
	w.awaitNote("no more tasks will start")
	s.write(filepath.Join(s.Dir, "first"), "")
	s.eventually("task 1 has ended", func() bool { return s.causes()["1"] != nil })
	_ = w.cmd.Process.Signal(syscall.SIGINT)
	w.exits(1, "1 of 3 tasks succeeded, 2 left to run")
	s.wantCauses("1", "success")
	s.wantCauses("2", "stopped")
	s.wantCauses("3")
	s.WantIdle(t)
}

func TestHeavyKilledSweepWaitsForItsTasks(t *testing.T) {
	testenv.Heavy(t)
	s := newSweepSite(t, 2)
	// The task outlasts the sweep by all its grace. The heartbeat's timeout is so long that only asking the host can help.
	args := append([]string{"--grace", "2s", "--heartbeat-timeout", "1h"}, guarded(1, `trap "" TERM; `+untilReleased)...)
	w := s.startSweep(args...)
	s.awaitRuns(1)
	w.kill()
	w = s.startSweep(args...)
	s.awaitRuns(2)
	s.release()
	w.exits(0)
	s.wantCauses("1", "stopped", "success")
}

func TestHeavySweepWaitsForAHostThatIsCutOff(t *testing.T) {
	testenv.Heavy(t)
	s := newSweepSite(t, 1, 1)
	w := s.startSweep(append([]string{"--grace", "1s", "--heartbeat-timeout", "2s"}, guarded(1, `trap "" TERM; `+untilReleased)...)...)
	first := s.awaitRuns(1)[0][1]
	s.Cut(t, first)
	if second := s.awaitRuns(2)[1][1]; second == first {
		t.Errorf("both runs were on %s", first)
	}
	s.release()
	w.exits(0, first+" gets no tasks")
	s.wantCauses("1", "host-lost", "success")
}

func TestSweepLeavesAFailedCard(t *testing.T) {
	s, driver := newSweepSite(t, 2), t.TempDir()
	describe := func(lost bool) {
		if err := fakenvml.Describe(driver, map[string]fakenvml.Host{"node1": hostWith(fakenvml.Card{LostLater: lost}, fakenvml.Card{})}); err != nil {
			t.Fatal(err)
		}
	}
	if err := fakenvml.Build(driver); err != nil {
		t.Fatal(err)
	}
	describe(false)
	s.Setenv(t, "node1", fakenvml.Variables(driver)...)
	w := s.startSweep(guarded(1, untilReleased+`; [ $CUDA_VISIBLE_DEVICES != `+fakenvml.UUID("node1", 0)+` ]`)...)
	s.awaitRuns(1)
	describe(true)
	s.release()
	w.exits(0, "GPU 0 of node1 has failed")
	s.wantCauses("1", "exit", "success")
}

func TestHeavySuspendedSweepLosesNothing(t *testing.T) {
	testenv.Heavy(t)
	s := newSweepSite(t, 2)
	w := s.startSweep(append([]string{"--heartbeat-timeout", "2s"}, guarded(4, untilReleased)...)...)
	s.awaitRuns(2)
	_ = w.cmd.Process.Signal(syscall.SIGTSTP)
	s.eventually("gorun has stopped", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", w.cmd.Process.Pid))
		return strings.Contains(string(stat), ") T ")
	})
	time.Sleep(3 * time.Second) // longer than a host may be silent
	_ = w.cmd.Process.Signal(syscall.SIGCONT)
	s.release()
	w.exits(0)
	s.wantCauses("1", "success")
}

func TestHeavySweepInSlurm(t *testing.T) {
	testenv.Heavy(t)
	s := newSweepSite(t, 2, 2)
	node := testcluster.SlurmNode{CPUs: 2, GPUs: 2}
	s.StartSlurm(t, node, node)
	s.StopSSH(t, "node1")
	s.StopSSH(t, "node2")
	// The job has one of Slurm's tasks on each node, and the sweep is still to use all four cards at once.
	args := guarded(8, `until [ $(wc -l <ran) -ge 4 ]; do sleep 0.02; done`)
	s.finish(s.Command(head, "salloc", append([]string{"-N2", "-c2", "--gres=gpu:2", s.gorun, "sweep", "--dir", "out"}, args...)...)).
		exits(0, "8 of 8 tasks succeeded")
	if faults := s.read("faults"); faults != "" {
		t.Error(faults)
	}
}

func TestHeavySweepOutlivesHostsLinksAndItself(t *testing.T) {
	testenv.Heavy(t)
	s := newSweepSite(t, 2, 2, 2, 2, 2, 2, 2, 2)
	random, total := rand.New(rand.NewPCG(*sweepSeed, 0)), *sweepTasks
	var lines strings.Builder
	for i := range total {
		fmt.Fprintf(&lines, "-n %d sh task.sh %d 'sleep 0.0%d'\n", []int{1, 1, 1, 1, 1, 1, 2, 3}[random.IntN(8)], i, random.IntN(10))
	}
	args := []string{"--grace", "1s", "--heartbeat-timeout", "3s", "--connect-timeout", "10s", "--tasks", s.write("tasks", lines.String())}
	starts := func() map[string]int {
		starts := map[string]int{}
		for _, run := range s.awaitRuns(1) {
			starts[run[0]]++
		}
		return starts
	}
	recorded := map[string]int{} // how many ranks each task had started when its success was first seen
	successes := func() int { return strings.Count(s.read("out/results.jsonl"), `"cause":"success"`) }

	w, cut, faults := s.startSweep(args...), "", 0
	for step := max(total/100, 25); successes() < total-3*step; faults++ {
		goal := min(successes()+step/2+random.IntN(step), total)
		s.eventually("the sweep goes on", func() bool { return successes() >= goal })
		switch host := s.Hosts[random.IntN(len(s.Hosts))]; faults % 5 {
		case 0:
			s.killOn(host, func(testcluster.Process) bool { return true })
		case 1, 4:
			w.kill()
			soFar := starts()
			for task, causes := range s.causes() {
				if slices.Contains(causes, "success") && recorded[task] == 0 {
					recorded[task] = soFar[task]
				}
			}
			w = s.startSweep(args...)
		case 2:
			if cut != "" {
				s.Restore(t, cut)
			}
			cut = host
			s.Cut(t, cut)
		case 3:
			s.killOn(host, func(p testcluster.Process) bool { return strings.HasPrefix(p.Args[0], "sshd") })
		}
	}
	w.exits(0)
	causes, inAll := s.causes(), starts()
	for i := range total {
		task := strconv.Itoa(i)
		if slices.Index(causes[task], "success") != len(causes[task])-1 || causes[task] == nil {
			t.Errorf("the runs of task %s ended with %q, want one success at the end", task, causes[task])
		}
		if recorded[task] > 0 && inAll[task] != recorded[task] {
			t.Errorf("task %s ran again after its success was recorded", task)
		}
	}
	t.Logf("%d tasks took %d runs, through %d faults", total, strings.Count(s.read("out/results.jsonl"), "\n"), faults)
}
