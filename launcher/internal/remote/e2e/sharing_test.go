package e2e

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

var claimRounds = flag.Int("claim-rounds", 3, "how often goruns are started together")

// raceScript runs rounds of four goruns at once, with the flags that it is given. Ranks print their round and card,
// and stay until all of the round's have, so that no card is given twice because it was free again.
const raceScript = `rounds=$1 ranks=$2; shift 2
for round in $(seq $rounds); do
	dir=$(mktemp -d ./round-XXXXXX); chmod 777 $dir; pids=
	for job in 1 2 3 4; do
		(umask 077; exec "$@" sh -c 'echo $1 $(hostname) $CUDA_VISIBLE_DEVICES; touch $0/$2.$GORUN_RANK
			until [ $(ls $0 | wc -l) = $3 ]; do sleep 0.02; done' $PWD/$dir $round $job $ranks </dev/null) & pids="$pids $!"
	done
	for pid in $pids; do wait $pid || exit; done
done`

// race runs raceScript through a command, and wants each round to have used each of some cards once.
func (s *site) race(through []string, flags string, cards []string) {
	s.t.Helper()
	var want []string
	for round := range *claimRounds {
		for _, card := range cards {
			want = append(want, fmt.Sprint(round+1, " ", card))
		}
	}
	args := slices.Concat(through, []string{"sh", "-c", raceScript, "sh", fmt.Sprint(*claimRounds), fmt.Sprint(len(cards)), s.gorun, "-q"}, strings.Fields(flags))
	cmd := s.Command(head, args[0], args[1:]...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.Dir = &stdout, &stderr, s.Dir
	if err := cmd.Run(); err != nil { // with no watchdog, as the rounds may be many
		s.t.Fatalf("%v\n%s", err, &stderr)
	}
	result{s.t, stdout.String(), stderr.String(), cmd.ProcessState}.prints(want...)
	if strings.Contains(stderr.String(), "in use") {
		s.t.Errorf("a job was warned:\n%s", &stderr)
	}
}

func TestGorunsStartedTogetherKeepApart(t *testing.T) {
	s := newSite(t, "node1", "node2")
	s.giveGPUs(4, 4)
	s.race(nil, "--timeout 2m -H node1:1", cards("node1", 0, 1, 2, 3))
	s.WantIdle(t)
}

func TestHeavyGorunsOnSeveralHostsKeepApart(t *testing.T) {
	testenv.Heavy(t)
	s := newSite(t, "node1", "node2")
	s.giveGPUs(4, 4)
	s.race(nil, "--timeout 2m -H node1:1,node2:1", slices.Concat(cards("node1", 0, 1, 2, 3), cards("node2", 0, 1, 2, 3)))

	// Each job needs both hosts whole, and they list them in either order. mkdir fails if two run at once.
	const turns = `for round in $(seq $1); do pids=
		for hosts in node1:4,node2:4 node2:4,node1:4 node1:4,node2:4; do
			"$0" -q --timeout 2m --gpu-busy wait -H $hosts sh -ec 'mkdir $CUDA_VISIBLE_DEVICES; sleep 0.1; rmdir $CUDA_VISIBLE_DEVICES' & pids="$pids $!"
		done
		for pid in $pids; do wait $pid || exit; done
	done`
	s.finish(s.Command(head, "sh", "-c", turns, s.gorun, fmt.Sprint(min(*claimRounds, 20)))).exits(0, "waiting")
}

func TestHeavyGorunsInOneSlurmJobKeepApart(t *testing.T) {
	testenv.Heavy(t)
	s := newSite(t, "node1")
	s.giveGPUs(4)
	s.StartSlurm(t, testcluster.SlurmNode{CPUs: 4, GPUs: 4})
	s.StopSSH(t, "node1")
	s.race([]string{"salloc", "-n4", "--gres=gpu:4"}, "--timeout 2m -n 1", cards("node1", 0, 1, 2, 3))
}

// hold starts a job whose rank stays, and returns it with the line that the rank's script has printed.
func (s *site) hold(script string, flags ...string) (*testcluster.Cmd, string) {
	s.t.Helper()
	cmd := s.Command(head, s.gorun, append(flags, "-q", "sh", "-c", script+"; exec sleep 600")...)
	cmd.Dir, cmd.Stderr = s.Dir, os.Stderr
	pipe, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		s.t.Fatal("gorun does not start")
	}
	s.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	line, err := bufio.NewReader(pipe).ReadString('\n')
	if err != nil {
		s.t.Fatalf("the job printed nothing: %v", err)
	}
	return cmd, strings.TrimSpace(line)
}

func (s *site) eventually(what string, done func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(hang); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("never: %s", what)
		}
	}
}

func (r result) shows(phrases ...string) {
	r.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(r.stdout, phrase) {
			r.t.Errorf("stdout lacks %q:\n%s", phrase, r.stdout)
		}
	}
}

func TestClaimsAreSeenByOthersAndEndWithTheirJob(t *testing.T) {
	s := newSite(t, "node1")
	s.giveGPUs(1)
	s.AddUser(t, "alice", 4321, "/bin/sh")
	unclaimed := func() bool { return !strings.Contains(s.Shell(t, "node1", "cat /proc/net/unix"), "gorun/claim") }
	for i, victim := range []string{"gorun", "the agent", "the guard"} {
		job, pids := s.hold(`echo $PPID $(cut -d' ' -f4 /proc/$PPID/stat)`, "-H", "alice@node1")
		var agent, guard int
		if _, err := fmt.Sscan(pids, &agent, &guard); err != nil {
			t.Fatal(err)
		}
		if i == 0 {
			holder := fmt.Sprintf("alice's gorun (pid %d)", agent)
			s.run("map", "-H", "node1", "--gpu-busy=avoid").exits(0, "in use", holder).shows("in use by others", holder)
			s.run("check", "-H", "node1").exits(0).shows("1 (1 in use)", holder)
			s.run("-H", "node1", "--gpu-busy=refuse", "echo", "started").exits(2, "node1: GPU 0", holder).prints()
			s.run("-H", "node1", "--gpu-busy=wait", "--timeout=2s", "echo", "started").exits(124).prints()
			s.run("-H", "node1", "--gpu-busy=avoid", "sh", "-c", showGPU).exits(0, "in use", "--gpu-busy").prints(cards("node1", 0)...)
			// As under Slurm's job_container/tmpfs.
			private := `mount -t tmpfs none /dev/shm; exec 3<"$0"; mount -t tmpfs none /tmp; cat <&3 >/tmp/gorun; chmod +x /tmp/gorun; cp -r "$1" /tmp/nvml; cd /
				LD_LIBRARY_PATH=/tmp/nvml FAKE_NVML_DIR=/tmp/nvml exec /tmp/gorun --gpu-busy=refuse true`
			s.finish(s.Command("node1", "unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", `cd "$FAKE_NVML_DIR";`+private, s.gorun, ".")).exits(2, holder)
			s.finish(s.Command("node1", s.gorun, "--launcher=local", "--gpu-busy=refuse", "true")).exits(0)
		}
		killed := time.Now()
		if victim == "gorun" {
			_ = job.Process.Kill()
		} else {
			s.Signal(t, map[string]int{"the agent": agent, "the guard": guard}[victim], syscall.SIGKILL)
		}
		s.eventually("the claim ends", unclaimed)
		t.Logf("the card was free %v after %s was killed", time.Since(killed), victim)
	}
	s.run("-H", "node1", "--gpu-busy=refuse", "true").exits(0)
}

func TestBusyCardsAreAvoided(t *testing.T) {
	s := newSite(t, "node1", "node2", "node3")
	full := fakenvml.Card{Percent: 90, Processes: []fakenvml.Process{{PID: 4242, Memory: 70 << 30}}}
	env := fakenvml.Env(t, map[string]fakenvml.Host{"node1": {Cards: []fakenvml.Card{full, {}, {}}}, "node3": fakenvml.WithGPUs(2)})
	for _, host := range s.Hosts {
		s.Setenv(t, host, env...)
	}
	s.StopSSH(t, "node2")
	s.run("-H", "node1:2", "sh", "-c", showGPU).exits(0, "node1: GPU 0: 70 GiB").prints(cards("node1", 1, 2)...)
	s.run("-H", "node1:3,node2:3,node3:2", "-n", "3", "sh", "-c", showGPU).exits(0).prints(slices.Concat(cards("node1", 1, 2), cards("node3", 0))...)
	s.run("-H", "node[1-3]:*", "--exclude", "node2,node1:gpu[0-1]", "--exclude=node3:gpu0", "sh", "-c", showGPU).exits(0).prints(slices.Concat(cards("node1", 2), cards("node3", 1))...)
	s.run("check", "-H", "node1:3", "--gpu-busy=refuse").exits(1).shows("pid 4242")
	s.runWith("CUDA_VISIBLE_DEVICES=1", "-H", "node3", "sh", "-c", showGPU).exits(0).prints(cards("node3", 1)...)

	waiting := s.Command(head, s.gorun, "-H", "node1:3", "--gpu-busy=wait", "sh", "-c", showGPU)
	notes, err := os.Create(filepath.Join(t.TempDir(), "notes"))
	var stdout bytes.Buffer
	if waiting.Stdout, waiting.Stderr = &stdout, notes; err != nil || waiting.Start() != nil {
		t.Fatal("gorun does not start")
	}
	defer notes.Close()
	s.awaitOutput(notes.Name(), "pid 4242", 1).shows("waiting")
	if err := fakenvml.Describe(strings.TrimPrefix(env[0], "LD_LIBRARY_PATH="), map[string]fakenvml.Host{"node1": fakenvml.WithGPUs(3)}); err != nil {
		t.Fatal(err)
	}
	s.await(waiting, &stdout, &stdout).exits(0).prints(cards("node1", 0, 1, 2)...)
}

func TestAWaitingJobOutlivesAHostThatItCanDoWithout(t *testing.T) {
	s := newSite(t, "node1", "node2", "node3")
	s.giveGPUs(1, 1, 1)
	for _, c := range []struct{ flag, lost string }{{"--spares", "node1"}, {"--spares=false", "node3"}} {
		holder, _ := s.hold("echo held", "-H", "node[1-3]")
		holders := s.Processes()
		waiting := s.Command(head, s.gorun, "-H", "node[1-3]", "-n=1", "--gpu-busy=wait", c.flag, "echo", "started")
		notes, err := os.Create(filepath.Join(t.TempDir(), "notes"))
		var stdout bytes.Buffer
		if waiting.Stdout, waiting.Stderr = &stdout, notes; err != nil || waiting.Start() != nil {
			t.Fatal("gorun does not start")
		}
		s.awaitOutput(notes.Name(), "waiting, as", 1)
		for _, p := range s.Processes() {
			holds := slices.ContainsFunc(holders, func(h testcluster.Process) bool { return h.PID == p.PID })
			if p.Host == c.lost && !holds && strings.Contains(p.String(), "--gorun-worker") {
				s.Signal(t, p.PID, syscall.SIGKILL)
			}
		}
		s.awaitOutput(notes.Name(), c.lost+": the connection ended", 1)
		_ = holder.Process.Kill()
		s.await(waiting, &stdout, &stdout).exits(0).prints("started")
		_ = notes.Close()
		s.WantIdle(t) // the next holder needs every card
	}
}

func TestASuspectCardComesBeforeAnotherJobs(t *testing.T) {
	s := newSite(t, "node1", "node2")
	s.giveGPUs(1, 1)
	s.hold("echo held", "-H", "node2")
	for _, busy := range []string{"avoid", "wait"} {
		s.run("-H", "node1,node2", "-n=1", "--spares", "--max-restarts=2", "--timeout=30s", "--gpu-busy", busy, "sh", "-c", `[ $GORUN_ATTEMPT = 2 ] && `+showGPU).
			exits(0).prints(cards("node1", 0)...)
	}
}

func TestAJobGivesUpTheCoresThatItBorrowed(t *testing.T) {
	machine, err := topology.Load("/")
	if err != nil || len(machine.Cores) < 2 {
		t.Skipf("this needs two cores (%v)", err)
	}
	s := newSite(t, "node1")
	s.giveGPUs(2)
	cpusOf := func(pid string) topology.CPUSet {
		cpus, err := topology.ParseCPUSet(strings.TrimSpace(s.Shell(t, "node1", `sed -n 's/Cpus_allowed_list://p' /proc/$1/status`, pid)))
		if err != nil {
			t.Fatal(err)
		}
		return cpus
	}
	_, first := s.hold("echo $$", "-H", "node1")
	if got := cpusOf(first); !got.Equal(machine.CPUs) {
		t.Errorf("alone, a rank has CPUs %s of %s", got, machine.CPUs)
	}
	_, second := s.hold("echo $$", "-H", "node1")
	s.eventually("the jobs have different cores", func() bool { return !cpusOf(first).Overlaps(cpusOf(second)) })
}
