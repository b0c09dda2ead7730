package e2e

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

var slurmNodes = flag.Int("slurm-nodes", 4, "the nodes in the test of one step for a launch")

// newSharedSite has a Slurm that counts memory, a node with four GPUs, and two whose pairs are shared through MPS and as shards.
func newSharedSite(t *testing.T, tracker string) *site {
	testenv.Heavy(t)
	s := newSite(t, testcluster.Names(3)...)
	s.giveGPUs(4, 2, 2)
	s.StartSlurmWith(t, []string{"ProctrackType=proctrack/" + tracker, "SelectTypeParameters=CR_CPU_Memory", "DefMemPerCPU=10"},
		testcluster.SlurmNode{CPUs: 8, GPUs: 4},
		testcluster.SlurmNode{CPUs: 2, GPUs: 2, Shared: "mps:200"}, testcluster.SlurmNode{CPUs: 2, GPUs: 2, Shared: "shard:8"})
	return s
}

func TestHeavySlurmAsItsUsersUseIt(t *testing.T) {
	bothTrackers(t, func(t *testing.T, tracker string) {
		s := newSharedSite(t, tracker)
		for name, test := range map[string]func(*site){
			"narrowed": narrowed, "shared GPUs": sharedGPUs, "memory": memory, "under srun": underSrun,
			"variables": variables, "outsiders": outsiders, "heterogeneous": heterogeneous, "alone after all": fallsBackToOwnStep,
		} {
			t.Run(name, func(t *testing.T) { test(s.in(t)) })
		}
		s.WantIdle(t)
	})
}

func narrowed(s *site) {
	s.batch("-w node1 --gres=gpu:4", `CUDA_VISIBLE_DEVICES=1 gorun -q -n 1 sh -c "$show"`).prints(append(cards("node1", 1), "status 0")...)
	s.allocated("-w node1 --gres=gpu:2", `srun env CUDA_VISIBLE_DEVICES=1 gorun sh -c "$show"`).exits(0).prints(cards("node1", 1)...)
	s.allocated("-w node1 --gres=gpu:1", `srun env CUDA_VISIBLE_DEVICES=3 gorun sh -c "$show"`).exits(0, "does not have").prints(cards("node1", 0)...)
	// The first step is Slurm's to know of and not gorun's, so only keeping within the second avoids its cards.
	const step = "srun -N1 -n1 -w node1 --exact --gpus=2"
	s.allocated("-w node1,node2 -n4 --gpus=6", s.beside(step, step+` gorun -n 2 sh -c "$show"`)).exits(0).prints(cards("node1", 2, 3)...)

	const cpus = `grep Cpus_allowed_list /proc/self/status`
	first := strings.FieldsFunc(s.Shell(s.t, head, cpus), func(r rune) bool { return !unicode.IsDigit(r) })[0]
	s.batch("-w node1 -c2", "taskset -c "+first+" gorun --bind-to none "+cpus).prints("Cpus_allowed_list:\t"+first, "status 0")
}

// beside returns a script that runs a command while another step, started by srun, holds its share.
func (s *site) beside(srun, command string) string {
	return fmt.Sprintf(`%[1]s sh -c 'touch %[3]s; while [ -e %[3]s ]; do sleep 0.05; done' &
		until [ -e %[3]s ]; do sleep 0.05; done
		%[2]s || echo failed; rm %[3]s; wait`, srun, command, filepath.Join(s.t.TempDir(), "held"))
}

// fallsBackToOwnStep has Slurm fail the common step in two ways: it shows a task only one GPU, or refuses an unknown kind of resource.
func fallsBackToOwnStep(s *site) {
	for fault, cause := range map[string]string{"--gpu-bind=per_task:1": "lacks some of the job's GPUs", "--gres=nonesuch:1": "the common one failed"} {
		dir := s.t.TempDir()
		s.write(dir+"/srun", fmt.Sprintf("#!/bin/bash\nexec %s \"${@/#--gpu-bind=closest/%s}\"", testenv.Program(s.t, "srun"), fault))
		s.allocated("-w node[1-2] -n6 --gpus-per-task=1", fmt.Sprintf(`chmod +x %[1]s/srun; PATH=%[1]s:$PATH gorun -v sh -c "$show"`, dir)).
			exits(0, cause).prints(slices.Concat(cards("node1", 0, 1, 2, 3), cards("node2", 0, 1))...)
	}
}

func sharedGPUs(s *site) {
	for node, request := range map[string]string{"node2": "mps:50", "node3": "shard:2"} {
		// The outer job holds the first card.
		s.allocated("-w "+node+" --gres=gpu:1", "salloc -w "+node+" --gres="+request+` sh -ec 'gorun sh -c "$show"; srun gorun sh -c "$show"'`).
			exits(0).prints(cards(node, 1, 1)...)
	}
}

func memory(s *site) {
	s.allocated("-w node[1-2] --mem-per-cpu=200", "srun -N1 -n1 gorun hostname; "+s.beside("srun -N1 -n1 -w node2", "gorun hostname")).
		exits(0).prints("node1", "node2", "node1", "node2")
	s.batch("-w node1 --mem=500 --export=ALL,SLURM_MEM_PER_CPU=100", "gorun hostname").prints("node1", "status 0")
}

func underSrun(s *site) {
	srun := func(request string, args ...string) result {
		return s.finish(s.withGorun(s.Command(head, "srun", slices.Concat(strings.Fields(request), args)...)))
	}
	srun("-N2 --gres=gpu:1", "gorun", "--torch", "hostname").exits(2, "srun has started gorun 2 times").prints()
	srun("-w node1 -n2 --gpus-per-task=1", "gorun", "-H", "localhost", "sh", "-c", showGPU).exits(0).prints(cards("node1", 0, 1)...)
	srun("-w node1 -c8 --gres=gpu:4", "gorun", "-n", "4", "sh", "-c", showGPU).exits(0).prints(cards("node1", 0, 1, 2, 3)...)
	s.allocated("-w node[2-3] -c2 --gres=gpu:2", `gorun -N 2 sh -c "$show"; gorun -n 5 true`).
		exits(2, "slots").prints(slices.Concat(cards("node2", 0, 1), cards("node3", 0, 1))...)

	// A shell on a terminal is one task of several, and what it submits inherits its variables.
	output := filepath.Join(s.t.TempDir(), "output")
	shell := s.write("shell.sh", `[ $SLURM_PROCID = 0 ] || exit 0
		gorun -q sh -c "$show" >"$1" 2>&1
		sbatch -n1 -w node2 --gpus-per-task=1 --open-mode=append -o "$1" --wrap 'unset SLURM_PTY_PORT; gorun -q hostname; echo status $?'`)
	s.finish(s.withGorun(s.Command(head, testenv.Program(s.t, "script"), "-qec",
		"srun -w node1 -n2 --gpus-per-task=1 --mem-per-cpu=200 --pty sh "+shell+" "+output, "/dev/null"))).exits(0)
	s.awaitOutput(output, statusLine, 1).prints(append(cards("node1", 0, 1), "node2", "status 0")...)
}

func variables(s *site) {
	const show = `sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS $SLURM_LOCALID $SLURM_NODEID/$SLURM_NNODES $SLURM_STEP_NODELIST $SLURM_STEP_ID $SLURMD_NODENAME'`
	first, second := "0/2 0 0/2 node1,node2 node1", "1/2 0 1/2 node1,node2 node2"
	s.allocated("-w node[1-2] --ntasks-per-node=1", "gorun "+show+"; srun -N1 -n1 gorun "+show).exits(0).prints(first, second, first, second)
}

func outsiders(s *site) {
	s.Setenv(s.t, "node3", "OF_LOGIN=kept")
	s.allocated("-w node1", `MINE=leaked gorun --no-forward-env --no-gpu -H node1,node3 sh -c 'echo $(hostname) $OF_LOGIN $MINE'`).
		exits(0, "node3: reached outside Slurm job").prints("node1", "node3 kept")
	s.allocated("-w node1 --gres=gpu:1", `gorun -H root@node1 sh -c "$show"`).exits(2, "srun takes no user or port", "--launcher ssh").prints()
	s.allocated("-w node1 --gres=gpu:1", `gorun -H 10.77.0.1 sh -c "$show"`).exits(2, "the job has no host of this name").prints()
}

func heterogeneous(s *site) {
	const request = "-w node1 -n2 --gres=gpu:2 --mem-per-cpu=50 : -w node[2-3] -N2 --gres=gpu:1"
	all := slices.Concat(cards("node1", 0, 1), cards("node2", 0), cards("node3", 0))
	logins := s.logins("node2")
	s.allocated(request, `gorun sh -c "$show"`).exits(0).prints(all...)
	s.batch(request, `gorun -q sh -c "$show"`).prints(append(all, "status 0")...)
	if s.logins("node2") != logins {
		s.t.Error("the second part was reached by SSH")
	}
}

func TestHeavySlurmLaunchesInOneStep(t *testing.T) {
	bothTrackers(t, func(t *testing.T, tracker string) {
		testenv.Heavy(t)
		s := newSite(t, testcluster.Names(*slurmNodes)...)
		s.StartSlurmWith(t, []string{"ProctrackType=proctrack/" + tracker, "SrunPortRange=61001-61008"},
			slices.Repeat([]testcluster.SlurmNode{{CPUs: 1}}, *slurmNodes)...)
		request, want := fmt.Sprint("-N", *slurmNodes), append(slices.Clone(s.Hosts), "steps 1")
		s.allocated(request, "gorun --connect-timeout=2m hostname"+countSteps).exits(0).prints(want...)

		// Only the head has this gorun, and no two nodes share a cache.
		private := s.t.TempDir()
		for _, host := range s.Hosts {
			s.Shell(t, host, `mount -t tmpfs none "$1"`, private)
		}
		s.allocated(request, fmt.Sprintf("cp %s %s; XDG_CACHE_HOME=%[2]s %[2]s/gorun --connect-timeout=2m hostname", s.gorun, private)+countSteps).
			exits(0).prints(want...)
		s.Shell(t, s.Hosts[len(s.Hosts)-1], `ls "$1"/gorun/agent-*`, private)
		s.WantIdle(t)
	})
}

// The agent's lines on stdout and stderr race through srun, so one launch proves little.
func TestHeavySlurmLaunchesTimeAfterTime(t *testing.T) {
	testenv.Heavy(t)
	newSlurmSite(t, "pgid").allocated("-N3", "for i in $(seq 20); do gorun true; done").exits(0)
}

// All nodes read one stdin, which Slurm stops if any task does not read it.
func TestHeavySlurmSendsTheAgentToSomeNodes(t *testing.T) {
	testenv.Heavy(t)
	s := newSlurmSite(t, "pgid")
	private := t.TempDir()
	s.Shell(t, head, `cp "$1" "$2"`, s.gorun, private)
	gorun := fmt.Sprintf("XDG_CACHE_HOME=%[1]s %[1]s/gorun", private)
	hide := func(hosts ...string) {
		for _, host := range hosts {
			s.Shell(t, host, `mount -t tmpfs none "$1"`, private)
		}
	}
	// node1 has a task for each of two GPUs, and node3 has the agent already.
	hide("node1", "node2")
	s.allocated("-N3 --gpus=4", gorun+" hostname"+countSteps).exits(0).prints("node1", "node2", "node3", "steps 1")

	// node2's shell ends at once.
	hide("node1")
	s.Shell(t, "node2", `mount --bind /bin/false /bin/sh`)
	r := s.allocated("-N3 --gpus=4", gorun+" check").exits(255, "problems on 1 of 3 hosts")
	if !strings.Contains(r.stdout, "node2: srun did not start the agent") {
		t.Errorf("want node2 blamed:\n%s", r.stdout)
	}
	s.WantIdle(t)
}

// awaitRanks waits until each host has a rank that runs sleep, and all are stopped or none is.
func (s *site) awaitRanks(stopped bool) {
	s.t.Helper()
	for deadline := time.Now().Add(hang); ; time.Sleep(20 * time.Millisecond) {
		states := s.Shell(s.t, head, `for pid in $(pgrep -x sleep); do grep -qa 601 /proc/$pid/cmdline && cut -d' ' -f3 /proc/$pid/stat; done; true`)
		if all, asleep := strings.Count(states, "\n"), strings.Count(states, "T"); all == len(s.Hosts) && (stopped && asleep == all || !stopped && asleep == 0) {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("the ranks' states are %q", states)
		}
	}
}

func TestHeavySlurmStopsAndContinuesAJob(t *testing.T) {
	bothTrackers(t, func(t *testing.T, tracker string) {
		testenv.Heavy(t)
		s := newSlurmSite(t, tracker)
		const timeout = 3 * time.Second
		for _, starter := range []string{"", "srun -N1 -n1 "} {
			id, output := s.submit("-N3", fmt.Sprintf("%sgorun -q -H node[1-3] --heartbeat-timeout=%v sh -c 'sleep 601; echo done'", starter, timeout))
			s.awaitRanks(false)
			s.Shell(t, head, `scancel --signal=STOP "$1"`, id)
			s.awaitRanks(true)
			time.Sleep(timeout + 2*time.Second)
			s.Shell(t, head, `scancel --signal=CONT "$1"`, id)
			s.awaitRanks(false)
			for _, p := range s.Processes() {
				if slices.Equal(p.Args, []string{"sleep", "601"}) {
					s.Signal(t, p.PID, syscall.SIGTERM)
				}
			}
			if text := s.awaitOutput(output, statusLine, 1).stdout; strings.Count(text, "done\n") != 3 || !strings.Contains(text, "status 0") {
				t.Errorf("the job did not go on:\n%s", text)
			}
		}
		s.WantIdle(t)
	})
}

// A rank that is told to end by its own agent, and not killed by Slurm, shows that the step outlived the other node.
func TestHeavySlurmStepOutlivesANode(t *testing.T) {
	bothTrackers(t, func(t *testing.T, tracker string) {
		testenv.Heavy(t)
		s := newSlurmSite(t, tracker)
		for _, victims := range []string{"--gorun-", "slurmstepd|--gorun-"} {
			_, output := s.submit("-N3 --no-kill", `SLURM_KILL_BAD_EXIT=1 SLURM_WAIT=1 gorun -q sh -c 'trap "sleep 2; echo saved; exit" TERM; sleep 601 & wait'`)
			s.awaitRanks(false)
			kill := "kill -9"
			for _, p := range s.Processes() {
				isVictim := func(word string) bool { return strings.Contains(strings.Join(p.Args, " "), word) }
				if p.Host == "node3" && (slices.ContainsFunc(strings.Split(victims, "|"), isVictim) || isVictim("601")) {
					kill += fmt.Sprint(" ", p.PID)
				}
			}
			s.Shell(t, head, kill+" || true")
			if text := s.awaitOutput(output, statusLine, 1).stdout; strings.Count(text, "saved\n") != 2 || !strings.Contains(text, "node3") || !strings.Contains(text, "status 255") {
				t.Errorf("after %s died on node3:\n%s", victims, text)
			}
		}
	})
}

// A step on a single node is asked for with other options than one on several.
func TestHeavySlurmStepOnOneOfTheJobsNodes(t *testing.T) {
	testenv.Heavy(t)
	s := newSlurmSite(t, "pgid")
	const eachAlone = `gorun -H node1:2 sh -c "$show"; gorun -H node2:1 sh -c "$show"`
	for _, request := range []string{"-n4 --gpus-per-task=1", "-N3 --gpus=4", "-N3 --exclusive --gpus=4"} {
		s.allocated(request, eachAlone).exits(0).prints(slices.Concat(cards("node1", 0, 1), cards("node2", 0))...)
	}
	for _, request := range []string{"-N3 --gres=gpu:1", "-N3 --gpus-per-node=1"} {
		s.allocated(request, `gorun -H node2 sh -c "$show"`).exits(0).prints(cards("node2", 0)...)
	}
}
