package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// giveHosts makes NVML report the described cards, and no driver on the other hosts.
func (s *site) giveHosts(hosts map[string]fakenvml.Host) {
	env := fakenvml.Env(s.t, hosts)
	for _, host := range append([]string{head}, s.Hosts...) {
		s.Setenv(s.t, host, env...)
	}
}

func hostWith(cards ...fakenvml.Card) fakenvml.Host { return fakenvml.Host{Cards: cards} }

// runWith runs gorun on the head, with an exported variable.
func (s *site) runWith(variable string, args ...string) result {
	return s.finish(s.Command(head, "env", slices.Concat([]string{variable, s.gorun}, args)...))
}

func TestAClaimedCardIsRefused(t *testing.T) {
	s := newSite(t, "node1")
	s.giveGPUs(3)
	s.hold("echo held", "-H", "node1")
	for _, size := range []string{"--oversubscribe=false", "-n=3"} {
		s.run("-H", "node1:*", size, "echo", "started").exits(2, "node1: GPU 0", "'s gorun (pid", "2 idle GPUs", "--gpu-busy wait", "--no-gpu").
			prints()
	}
	s.run("-H", "node1:*", "-n=2", "sh", "-c", showGPU).exits(0).prints(cards("node1", 1, 2)...)
}

func TestHeavyWaitForLeftoversKeepsOnlyBusyCards(t *testing.T) {
	testenv.Heavy(t)
	s := newSite(t, "node1", "node2")
	const unseen = 1 << 30 // past any process number
	s.giveHosts(map[string]fakenvml.Host{
		"node1": hostWith(fakenvml.Card{Processes: []fakenvml.Process{{PID: unseen, Memory: 400 << 20}}}, fakenvml.Card{}),
		"node2": fakenvml.WithGPUs(1),
	})
	s.hold("[ $GORUN_RANK != 0 ] || { sleep 600 & echo held; }; exit", "-H", "node1:2,node2")
	s.run("-H", "node1,node2", "--gpu-busy=wait", "--timeout=30", "sh", "-c", showGPU).
		exits(0).prints(slices.Concat(cards("node1", 1), cards("node2", 0))...)
	s.run("-H", "node1:2", "echo", "started").exits(2, "node1: GPU 0", "'s gorun (pid").prints()
}

func TestHostToolsRunBesideAnotherJob(t *testing.T) {
	s := newSite(t, "node1")
	s.giveGPUs(1)
	s.hold("echo held", "-H", "node1")
	s.run("-H", "node1", "hostname").exits(0).prints("node1")
	s.run("-H", "node1", "--gpu-busy=refuse", "hostname").exits(2).prints()
	s.run("-H", "node1", "echo", "started").exits(2).prints()
}

func TestOnlyRealWorkOnACardIsRefused(t *testing.T) {
	const unseen = 1 << 30 // past any process number
	s := newSite(t, "training", "notebook", "desktop")
	context := fakenvml.Process{PID: unseen, Memory: 400 << 20}
	s.giveHosts(map[string]fakenvml.Host{
		"training": hostWith(fakenvml.Card{Percent: 90, Processes: []fakenvml.Process{{PID: unseen, Memory: 30 << 30}}}),
		"notebook": hostWith(fakenvml.Card{Processes: []fakenvml.Process{context}}),
		"desktop":  hostWith(fakenvml.Card{Screen: true, Percent: 25, Processes: []fakenvml.Process{context, {PID: unseen + 1, Memory: 900 << 20, Graphics: true}}}),
	})
	s.run("-H", "training", "echo", "started").exits(2, "30 GiB", "--gpu-busy wait").prints()
	s.run("-H", "notebook,desktop", "sh", "-c", showGPU).exits(0, "GPUs that are in use").prints(slices.Concat(cards("notebook", 0), cards("desktop", 0))...)
}

func TestOldPagesOnAGH200AreNoSignOfWork(t *testing.T) {
	s := newSite(t, "gh200")
	s.giveHosts(map[string]fakenvml.Host{"gh200": hostWith(fakenvml.Card{NUMAMemory: true, MemoryUsed: 40 << 30})})
	s.run("-H", "gh200", "--gpu-busy=refuse", "sh", "-c", showGPU).exits(0).prints(cards("gh200", 0)...)
}

func TestARanksOwnGorunMayUseThatRanksCards(t *testing.T) {
	s := newSite(t, "node1")
	s.giveGPUs(2)
	inner := []string{s.gorun, "-q", "--gpu-visibility=own", "-n=1"}
	for _, visibility := range []string{"own", "node"} {
		s.run(slices.Concat([]string{"-H", "node1:2", "--gpu-visibility", visibility}, inner, inner, []string{"sh", "-c", showGPU})...).
			exits(0).prints(cards("node1", 0, 1)...)
	}
	// Each rank sees both cards, and has only one.
	s.run("-H", "node1:2", "--gpu-visibility=node", s.gorun, "-n=2", "echo", "started").exits(2, "1 idle GPU").prints()
}

func TestRanksKeepToTheCardsThatTheUserNamed(t *testing.T) {
	s := newSite(t, "node1", "node2", "station")
	s.giveHosts(map[string]fakenvml.Host{
		"node1": fakenvml.WithGPUs(4), "node2": fakenvml.WithGPUs(4),
		"station": hostWith(fakenvml.Card{}, fakenvml.Card{}, fakenvml.Card{Memory: 4 << 30}, fakenvml.Card{}, fakenvml.Card{}),
	})
	const visible = "CUDA_VISIBLE_DEVICES="
	named := slices.Concat(cards("node1", 2, 3), cards("node2", 2, 3))
	for name, check := range map[string]func(s *site){
		"by flag": func(s *site) {
			s.run("-H", "node[1-2]:*", "-x", visible+"2,3", "sh", "-c", showGPU).exits(0).prints(named...)
		},
		"exported": func(s *site) {
			s.runWith(visible+"2,3", "-H", "node[1-2]:*", "sh", "-c", showGPU).exits(0).prints(named...)
		},
		"empty": func(s *site) {
			s.runWith(visible, "-H", "node1", "sh", "-c", `echo "[${CUDA_VISIBLE_DEVICES-unset}]"`).exits(0, "no GPU").prints("[]")
		},
		"with --no-gpu": func(s *site) {
			for _, list := range []string{"2,3", ""} {
				s.runWith(visible+list, "-H", "node1", "--no-gpu", "sh", "-c", `echo "[${CUDA_VISIBLE_DEVICES-unset}]"`).
					exits(0).prints("[" + list + "]")
			}
		},
		"for each program": func(s *site) {
			s.run("-H", "node1", "-x", visible+"3", "sh", "-c", "echo a $GORUN_GPUS", ":", "-H", "node1", "-x", visible+"1", "sh", "-c", "echo b $GORUN_GPUS").
				exits(0).prints("a 3", "b 1")
		},
		"beside a display card": func(s *site) {
			s.run("-H", "station:*", "-x", visible+"0,1,2,3", "sh", "-c", showGPU).exits(0).prints(cards("station", 0, 1, 3, 4)...)
			s.runWith("CUDA_DEVICE_ORDER=PCI_BUS_ID", "-H", "station", "-x", visible+"3", "sh", "-c", showGPU).exits(0).prints(cards("station", 3)...)
		},
		"by a scheduler, which counts in PCI order": func(s *site) {
			s.finish(s.Command("station", "env", "SGE_O_HOST=head", visible+"3", s.gorun, "sh", "-c", showGPU)).exits(0).prints(cards("station", 3)...)
		},
		"in a dry run": func(s *site) {
			s.run("map", "-H", "node1", "-x", visible+"3", "--format=json").exits(0).shows(fakenvml.UUID("node1", 3))
		},
	} {
		t.Run(name, func(t *testing.T) { check(s.in(t)) })
	}
}

func TestCardsThatCannotBeUsedAreRefused(t *testing.T) {
	s := newSite(t, "upgraded", "modes")
	s.giveHosts(map[string]fakenvml.Host{
		"upgraded": {Cards: make([]fakenvml.Card, 2), Mismatch: true},
		"modes":    hostWith(fakenvml.Card{Prohibited: true}, fakenvml.Card{Exclusive: true}),
	})
	t.Run("a failed driver", func(t *testing.T) {
		s.in(t).run("-H", "upgraded:*", "echo", "started").exits(2, "upgraded", "mismatch", "--no-gpu").prints()
		s.in(t).run("-H", "upgraded", "--no-gpu", "echo", "started").exits(0).prints("started")
	})
	t.Run("a host tool on a failed driver", func(t *testing.T) {
		s.in(t).run("-H", "upgraded", "hostname").exits(0, "mismatch").prints("upgraded")
		s.in(t).run("-H", "upgraded:*,modes:*", "--gpus-per-node=1", "hostname").exits(0).prints("modes", "upgraded")
	})
	t.Run("prohibited", func(t *testing.T) {
		s.in(t).run("-H", "modes:*", "sh", "-c", showGPU).exits(0, "PROHIBITED").prints(cards("modes", 1)...)
	})
	t.Run("exclusive", func(t *testing.T) {
		s.in(t).run("-H", "modes:3", "--gpu-share", "echo", "started").exits(2, "GPU 1", "EXCLUSIVE_PROCESS", "MPS").prints()
		s.in(t).run("-H", "modes:2", "--gpu-share", "-x", "CUDA_MPS_PIPE_DIRECTORY="+s.Dir, "sh", "-c", showGPU).exits(0).prints(cards("modes", 1, 1)...)
	})
}

func TestMPILibrariesAreToldTheTruthAboutCards(t *testing.T) {
	s := newSite(t, "peers", "apart", "linked")
	apart := fakenvml.Card{NoPeerAccess: true}
	s.giveHosts(map[string]fakenvml.Host{
		"peers":  fakenvml.WithGPUs(3),
		"apart":  hostWith(apart, apart),
		"linked": hostWith(fakenvml.Card{NVLinks: []int{1}}, fakenvml.Card{NVLinks: []int{0}}),
	})
	t.Run("MPICH reads the list as numbers", func(t *testing.T) {
		s.in(t).run("-H", "peers:2", "--exclude=peers:gpu0", "--gpu-visibility=node", "sh", "-c", "echo $GORUN_DEVICE $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER").
			exits(0).prints("0 1,2 PCI_BUS_ID", "1 1,2 PCI_BUS_ID")
	})
	t.Run("Open MPI takes every rank to be on one card", func(t *testing.T) {
		const show = `[ $GORUN_LOCAL_RANK = 1 ] || echo $(hostname) ${%s-unset}`
		s.in(t).run("-H", "peers:2,apart:2,linked:2", "sh", "-c", fmt.Sprintf(show, "OMPI_MCA_btl_smcuda_use_cuda_ipc_same_gpu")).
			exits(0).prints("peers unset", "apart 0", "linked unset")
	})
}
