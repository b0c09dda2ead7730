package gpu_test

import (
	"cmp"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakenccl"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/mapping/topology"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

var machineFile = flag.String("machine", "", "this host, from gorun topo --format json")

// TestLinkedGPUsUseIPC is a step of the kit. Staging gives right results, so no other test minds a broken link.
// Over PCIe alone many sound machines have no peer access.
func TestLinkedGPUsUseIPC(t *testing.T) {
	r := join(t)
	machine, err := topology.Load(*machineFile)
	r.ok(err)
	mine := r.positionIn(machine)
	gpus := make([]int, r.host.Size())
	r.ok(collective.Allgather(r.host, gpus, []int{mine}))
	pathOf := func(host *collective.Comm) gpu.Path {
		c, err := gpu.NewComm(host, r.device, gpu.WithWorkspace(2<<20))
		r.ok(err)
		path := c.Path()
		r.ok(c.Close())
		return path
	}

	// In each round, the ranks whose numbers add up to it make a pair.
	me, ranks, allDirect := r.host.Rank(), r.host.Size(), pathOf(r.host) == gpu.IPC
	for round := 0; round < ranks && !allDirect; round++ {
		peer := (round + ranks - me) % ranks
		pair, err := r.host.Split(min(me, peer), me)
		r.ok(err)
		link := machine.Between(mine, gpus[peer])
		promised := link.Links > 0 && !machine.GPUs[mine].MIG && !machine.GPUs[gpus[peer]].MIG || mine == gpus[peer]
		switch path := pathOf(pair); {
		case path == gpu.IPC || peer < me:
		case promised:
			t.Errorf("GPUs %d and %d reach each other (%v), but their data goes by %s", mine, gpus[peer], link, path)
		default:
			t.Logf("GPUs %d and %d have no NVLink (%v), and their data goes by %s", mine, gpus[peer], link, path)
		}
		r.ok(pair.Close())
	}
	r.ok(r.host.Close())
}

// TestDriverListsTheRank is a step of the kit. By this list gorun notices a process on someone else's GPU.
func TestDriverListsTheRank(t *testing.T) {
	r := join(t)
	upload(r, input(0, 32), 0)
	if os.Getenv("FAKE_NVML_DIR") != "" { // the two stand-ins know nothing of each other
		card := fakenvml.Card{UUID: os.Getenv("CUDA_VISIBLE_DEVICES"), Processes: []fakenvml.Process{{PID: os.Getpid(), Memory: 300 << 20}}}
		t.Setenv("FAKE_NVML_DIR", t.TempDir())
		r.ok(fakenvml.Describe(os.Getenv("FAKE_NVML_DIR"), map[string]fakenvml.Host{fakenvml.AnyHost: {Cards: []fakenvml.Card{card}}}))
	}
	machine, err := nvml.Discover()
	r.ok(err)
	use, isKnown := nvml.ReadSplitUse(machine.GPUs[r.positionIn(machine)], func(pid int) bool { return pid == os.Getpid() })
	r.ok(r.host.Close())
	if isKnown && len(use.Own) == 1 {
		return
	}
	if namespace, _ := os.Readlink("/proc/self/ns/pid"); namespace != "pid:[4026531836]" { // the host's always has this number
		t.Skipf("in this container gorun cannot notice a rank on someone else's GPU: pid %d is not in %+v", os.Getpid(), use)
	}
	t.Errorf("the driver does not list pid %d: %+v", os.Getpid(), use)
}

// positionIn finds the rank's GPU in a description of its host.
func (r rank) positionIn(machine *topology.Machine) int {
	position := slices.IndexFunc(machine.GPUs, func(g topology.GPU) bool { return strings.HasSuffix(g.UUID, r.device.UUID()) })
	if position < 0 {
		r.Fatalf("the topology lacks this rank's GPU, %s", r.device.UUID())
	}
	return position
}

// TestKernelWritesOutOfBounds is a step of the kit. It fails as a user's program would, and gorun must blame the program.
func TestKernelWritesOutOfBounds(t *testing.T) {
	r := join(t)
	module, err := r.device.Load(userPTX)
	r.ok(err)
	kernel, err := module.Kernel("reduce_sum_int32")
	r.ok(err)
	source, null := upload(r, input(0, 32), 0).Buffer, gpu.Buffer[int32]{}
	farBeyond := gpu.Value(source.Address() + 1<<38)
	args := []gpu.Arg{farBeyond, null, source, source, null, null, null, null, null, null, gpu.Value(2), gpu.Value(32)}
	err = cmp.Or(kernel.Launch(gpu.Dim{X: 1}, gpu.Dim{X: 32}, args...), source.CopyTo(make([]int32, 32)))
	if standIn := os.Getenv("FAKE_NVML_DIR"); standIn != "" && err != nil { // the two stand-ins know nothing of each other
		r.ok(exec.Command(filepath.Join(standIn, "change"), "xid", "31").Run())
	}
	r.ok(err)
}

func TestHeavyKitOnStandIns(t *testing.T) {
	testenv.Heavy(t)
	kit := t.TempDir()
	if out, err := exec.Command(testenv.Program(t, "make"), "-C", testenv.Root(), "gpu-kit", "KIT="+kit).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	var size int64
	err := filepath.WalkDir(kit, func(_ string, entry fs.DirEntry, _ error) error {
		info, err := entry.Info()
		if err == nil {
			size += info.Size()
		}
		return err
	})
	if err != nil || size >= 60<<20 {
		t.Errorf("the kit has %d bytes, but must stay under 60 MiB (%v)", size, err)
	}

	// GPUs 0 and 1 have an NVLink, and the others none.
	cards := func(n int) map[string]fakenvml.Host {
		linked := []fakenvml.Card{{NVLinks: []int{1}}, {NVLinks: []int{0}}}
		return map[string]fakenvml.Host{fakenvml.AnyHost: {Cards: append(linked, make([]fakenvml.Card, n-2)...)}}
	}
	const verdict = `\n(met|MISSED) +[0-9.]+ times `
	for _, c := range []struct {
		name           string
		env            []string
		passed, failed int
		want           []string
	}{
		{"sound", append(fakenccl.Env(t, cards(5)), fakecuda.PairedAccess), 19, 0, []string{
			"suite, 5 ranks", "5 ranks trained", "GPUs 0 and 2 have no NVLink", `\n {8}.*2 on GPUs`,
			verdict + "as fast", verdict + "the time of its copies", verdict + "the time of NCCL",
		}},
		{"one GPU", append(fakenccl.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(1)}), fakenccl.Version(22809)), 19, 0, []string{
			"ok .* posing as a host", "ok .* a killed rank", "skipped the comparison",
		}},
		{"broken link", append(fakecuda.Env(t, cards(2)), fakecuda.BrokenAccess), 13, 1, []string{
			"GPUs 0 and 1 reach each other", "FAILED .* CUDA IPC", "skipped NCCL: rank 0: NCCL is not installed",
		}},
		{"no GPU", []string{"CUDA_VISIBLE_DEVICES="}, 0, 14, nil},
	} {
		script := exec.Command(filepath.Join(kit, "run"), "--quick")
		script.Env = append(os.Environ(), c.env...)
		out, err := script.CombinedOutput()
		_, summary, _ := strings.Cut(string(out), "=== summary")
		t.Logf("%s%s", c.name, summary)
		if (err != nil) != (c.failed > 0) || strings.Count(summary, "\nok  ") != c.passed || strings.Count(summary, "\nFAILED") != c.failed {
			t.Fatalf("want %d steps to pass and %d to fail, got %v\n%s", c.passed, c.failed, err, out)
		}
		for _, want := range c.want {
			if !regexp.MustCompile(want).Match(out) {
				t.Errorf("want %q in\n%s", want, out)
			}
		}
	}
}
