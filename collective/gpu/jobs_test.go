package gpu_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/collectivetest"
	"github.com/gorun-hpc/gorun/collective/gpu"
	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakenccl"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func self(t *testing.T) string {
	path, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// launch runs one test of this binary in each rank of a job.
func launch(t *testing.T, env []string, flags, test string, args ...string) (string, error) {
	t.Helper()
	job := exec.Command(testenv.Build(t, "cmd/gorun"), strings.Fields("-q --timeout 5m --gpu-busy ignore "+flags)...)
	job.Args = append(append(job.Args, self(t), "-test.run=^"+test+"$", fmt.Sprint("-test.short=", testing.Short()), fmt.Sprint("-programs=", *programs), fmt.Sprint("-thorough=", *thorough)), args...)
	job.Env = append(os.Environ(), env...)
	out, err := job.CombinedOutput()
	if strings.Contains(string(out), "fakecuda: misuse") {
		t.Fatalf("the driver was misused:\n%s", out)
	}
	return string(out), err
}

func standIn(t *testing.T, host fakenvml.Host) []string {
	return fakecuda.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: host})
}

func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short keeps one job of each kind")
	}
}

// The links of this host take rings and trees out of rank order. Ranks are dealt its slices last.
var linked = fakenvml.Host{Cards: []fakenvml.Card{
	{NVLinks: []int{2}}, {NVLinks: []int{3}}, {NVLinks: []int{0}}, {NVLinks: []int{1}}, {}, {Slices: 2},
}}

const twoHosts = "--launcher local --host "

// A setting is a way to run the suite on stand-ins.
type setting struct {
	flags, variables string
	path             gpu.Path
	notice           string // why IPC was given up
}

const oneGPU, onSlices = "CUDA_VISIBLE_DEVICES=0", "MIG"

func TestSuiteOnStandIn(t *testing.T) {
	runSuites(t, []setting{
		{"-n 3", fakecuda.Early, gpu.IPC, ""},
		{"-n 2", "", gpu.IPC, ""},
		{"-n 2", "GORUN_CUDA_IPC=0", gpu.HostStaging, ""},
		{twoHosts + "a:1,b:2", "", gpu.Mixed, ""},
		{"-n 2", "GORUN_GPU_BACKEND=nccl", gpu.NCCL, ""},
	})
}

func TestHeavySuiteOnStandIn(t *testing.T) {
	testenv.Heavy(t)
	runSuites(t, []setting{
		{"-n 1", "", gpu.IPC, ""},
		{"-n 2", fakecuda.NoHostRegister + " " + fakecuda.Early, gpu.IPC, ""},
		{"-n 4 --gpu-visibility node", fakecuda.Early + " GORUN_ALGORITHM=ring", gpu.IPC, ""},
		{"-n 5", "", gpu.IPC, ""},
		{"-n 9 --gpu-share", oneGPU + " " + fakecuda.NoPeerAccess, gpu.IPC, ""},

		{"-n 1", fakecuda.NoIPC, gpu.IPC, ""},
		{"-n 2", onSlices + " " + fakecuda.NoHostRegister, gpu.HostStaging, "PEER_ACCESS_UNSUPPORTED"},
		{"-n 3", fakecuda.BrokenAccess + " " + fakecuda.Early, gpu.HostStaging, "wrong data"},
		{"-n 4", fakecuda.OneWayAccess, gpu.HostStaging, "rank 1 cannot read the GPU memory of rank 0"},
		{"-n 3", fakecuda.NoIPC, gpu.HostStaging, "cannot share"},
		{"-n 5", fakecuda.PairedAccess + " " + fakecuda.Early, gpu.Mixed, "PEER_ACCESS_UNSUPPORTED"},

		{twoHosts + "a,b", "", gpu.HostStaging, ""},
		{twoHosts + "a:2,b:2", fakecuda.Early, gpu.Mixed, ""},
		{twoHosts + "a:3,b:2 --map-by node", "", gpu.Mixed, ""},
		{twoHosts + "a:2,b:3", fakecuda.NoPeerAccess, gpu.HostStaging, "PEER_ACCESS_UNSUPPORTED"},

		{"-n 5", "GORUN_GPU_BACKEND=nccl " + fakecuda.Early, gpu.NCCL, ""},
		{twoHosts + "a:1,b:2", "", gpu.NCCL, ""},
	})
}

func runSuites(t *testing.T, settings []setting) {
	plain, withNCCL := standIn(t, linked), fakenccl.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: linked})
	for _, c := range settings {
		env := plain
		if c.path == gpu.NCCL {
			env = withNCCL
		}
		t.Run(c.flags+" "+c.variables, func(t *testing.T) {
			t.Parallel()
			visible := "CUDA_VISIBLE_DEVICES=" + fakenvml.SliceUUID(fakenvml.AnyHost, 5, 0) + "," + fakenvml.SliceUUID(fakenvml.AnyHost, 5, 1)
			variables := strings.Fields(strings.ReplaceAll(c.variables, onSlices, visible))
			test := "TestSuite"
			if c.notice != "" && c.path == gpu.HostStaging && !strings.Contains(c.variables, fakecuda.Early) && !*thorough {
				test += "$/^small_workspace$/^collectives" // these differ from other settings only in why they stage
			}
			out, err := launch(t, append(variables, env...), c.flags, test, "-path="+string(c.path))
			if err != nil || !strings.Contains(out, "on Stand-in GPU by "+string(c.path)+"\n") {
				t.Fatalf("%v\n%s", err, out)
			}
			if notices := strings.Count(out, "staged through host memory"); notices != min(len(c.notice), 1) || !strings.Contains(out, c.notice) {
				t.Errorf("want one notice with %q, or none if that is empty:\n%s", c.notice, out)
			}
		})
	}
}

// relaunched runs the calling test in each rank of a job on stand-ins, unless this process is one of those.
func relaunched(t *testing.T, host fakenvml.Host, flags string) bool {
	t.Helper()
	if os.Getenv("GORUN_RANK") != "" {
		return false
	}
	out, err := launch(t, standIn(t, host), flags, t.Name(), "-test.v")
	t.Log(out)
	if err != nil {
		t.Fatal(err)
	}
	return true
}

func TestHeavySuiteOnSSHHosts(t *testing.T) {
	testenv.Heavy(t)
	cluster := testcluster.Start(t, "node1", "node2")
	env := fakecuda.Env(t, map[string]fakenvml.Host{"node1": fakenvml.WithGPUs(3), "node2": fakenvml.WithGPUs(2)})
	for _, host := range cluster.Hosts {
		cluster.Setenv(t, host, env...)
	}
	out, err := cluster.Command(testcluster.Head, testenv.Build(t, "cmd/gorun"), "--timeout", "5m", "--host", "node1:3,node2:2",
		self(t), "-test.run=^TestSuite$", "-path="+string(gpu.Mixed)).CombinedOutput()
	if err != nil || !strings.Contains(string(out), "5 ranks on Stand-in GPU") {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestRoutesFollowTheLinks(t *testing.T) {
	if relaunched(t, linked, "-n 4") {
		return
	}
	r := join(t)
	r.withComm("routes", func(r rank) {
		ring, tree := r.c.Routes()
		if ring[0]%2 == ring[2]%2 {
			r.Fatalf("the ring %v never takes a link", ring)
		}
		if me := r.c.Rank(); tree.Parent != me^2 && !slices.Contains(tree.Children, me^2) {
			r.Fatalf("rank %d has the place %+v in the tree, which leaves out its link", me, tree)
		}
	}, gpu.WithWorkspace(smallWorkspace))
	r.ok(r.host.Close())
}

// Users test their own code this way. A process cannot open its own exports, so such ranks share plain pointers.
func TestRanksInOneProcess(t *testing.T) {
	if relaunched(t, fakenvml.WithGPUs(1), "-n 1") {
		return
	}
	collectivetest.Run(t, 3, func(host *collective.Comm) error {
		device, err := gpu.Open()
		if err != nil {
			return err
		}
		c, err := gpu.NewComm(host, device, gpu.WithWorkspace(smallWorkspace))
		if err != nil {
			return err
		}
		if c.Path() != gpu.IPC {
			return fmt.Errorf("the path is %s", c.Path())
		}
		return errors.Join(checkCalls(c, device, "", 700), c.Close(), device.Close())
	})
}

// Ranks in one process share a context. Rank 1's Free must not wait for rank 0's stream, whose call needs rank 1.
func TestRanksInOneProcessMayFreeWhileAnotherHasQueuedACall(t *testing.T) {
	if relaunched(t, fakenvml.WithGPUs(1), "-n 1 --timeout 1m") {
		return
	}
	collectivetest.Run(t, 2, func(host *collective.Comm) error {
		device, err := gpu.Open()
		if err != nil {
			return err
		}
		c, err := gpu.NewComm(host, device, gpu.WithWorkspace(smallWorkspace))
		stream, wrapErr := device.WrapStream(0)
		if err = errors.Join(err, wrapErr); err != nil {
			return err
		}
		for range 20 {
			for range 5 * c.Rank() {
				buf, allocErr := gpu.Alloc[byte](device, 1)
				err = errors.Join(err, allocErr, buf.Free())
			}
			err = errors.Join(err, c.On(stream).Barrier(), stream.Wait())
		}
		return errors.Join(err, stream.Close(), c.Close(), device.Close())
	})
}

func TestSuiteOnRealGPU(t *testing.T) {
	skipIfShort(t)
	device, err := gpu.Open()
	if errors.Is(err, gpu.ErrNoDevice) {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	if err := device.Close(); err != nil {
		t.Fatal(err)
	}
	for _, flags := range []string{"-n 2", "-n 4", twoHosts + "a:2,b:2"} {
		if out, err := launch(t, nil, "--gpu-share "+flags, "TestSuite", "-large"); err != nil {
			t.Errorf("%s: %v\n%s", flags, err, out)
		}
	}
}

func TestExampleSaysWhatIsMissing(t *testing.T) {
	skipIfShort(t)
	env := standIn(t, fakenvml.WithGPUs(2))
	for flags, want := range map[string]string{
		"--no-gpu":                       "no CUDA device: gorun gave rank",
		"-x " + fakecuda.Memory(100<<20): "out of memory (gpu.WithWorkspace can ask for less)",
	} {
		job := exec.Command(testenv.Build(t, "cmd/gorun"), strings.Fields("-n 2 "+flags)...)
		job.Args, job.Env = append(job.Args, testenv.Build(t, "examples/gpu-allreduce")), append(os.Environ(), env...)
		if out, err := job.CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: want a failure with %q, got %v\n%s", flags, want, err, out)
		}
	}
}

// The default workspace has other thresholds than the small one, and staged chunks that are shorter than direct ones.
func TestHeavyDefaultWorkspace(t *testing.T) {
	testenv.Heavy(t)
	if relaunched(t, fakenvml.WithGPUs(3), twoHosts+"a:1,b:2") {
		return
	}
	r := join(t)
	r.withComm("calls", func(r rank) {
		r.ok(checkCalls(r.c, r.device, "", 128, 70_001))
		testAllreduce(r, 5<<20+3, 1)
		testBcast(r, 5<<20+3, 1)
	})
	r.ok(r.host.Close())
}
