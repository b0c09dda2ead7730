package gpu_test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakenccl"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

const askNCCL = "GORUN_GPU_BACKEND=nccl "

func withNCCL(t *testing.T, host fakenvml.Host) []string {
	return fakenccl.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: host})
}

var (
	// These reach one rank alone, as a host's own setup would.
	rankSetting = flag.String("rank-setting", "", "RANK:NAME=VALUE, for the environment of that rank")
	nanLength   = flag.Int("nan-length", 1001, "elements in each block of TestNaNWins")
)

func applyRankSetting(t *testing.T) {
	if setting, mine := strings.CutPrefix(*rankSetting, os.Getenv("GORUN_RANK")+":"); mine {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
}

func onDevice(r rank, values []float32) gpu.Buffer[float32] {
	buf, err := gpu.Alloc[float32](r.device, len(values))
	r.ok(err)
	r.ok(buf.CopyFrom(values))
	return buf
}

// TestTwoComms says which path each of two Comms takes, and that it works.
func TestTwoComms(t *testing.T) {
	applyRankSetting(t)
	r := join(t)
	for range 2 {
		c, err := gpu.NewComm(r.host, r.device, gpu.WithWorkspace(1<<20))
		r.ok(err)
		total := []float32{1}
		buf := onDevice(r, total)
		r.ok(gpu.Allreduce(c, buf, buf, collective.Sum))
		r.ok(buf.CopyTo(total))
		fmt.Printf("%v ranks by %s.\n", total[0], c.Path())
		r.ok(buf.Free())
		r.ok(c.Close())
	}
	r.ok(r.host.Close())
}

func TestAllRanksChooseOneBackend(t *testing.T) {
	env := withNCCL(t, fakenvml.Host{Cards: []fakenvml.Card{{}, {}, {Slices: 2}}})
	without := fakecuda.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(2)})
	const hosts, oneHost = "--launcher local --host a,b", "-n 2"
	second, slice := "1:CUDA_VISIBLE_DEVICES=1", "1:CUDA_VISIBLE_DEVICES="+fakenvml.SliceUUID(fakenvml.AnyHost, 2, 0)
	for _, c := range []struct {
		name, flags, settings, rankSetting string
		path                               gpu.Path
		notice                             string
	}{
		{"one host", oneHost, "", "", gpu.IPC, ""},
		{"asked for", oneHost, "GORUN_GPU_BACKEND=NCCL", "", gpu.NCCL, ""},
		{"asked for by one", oneHost, "", "1:GORUN_GPU_BACKEND=nccl", gpu.NCCL, ""},
		{"asked against by one", oneHost, askNCCL, "1:GORUN_GPU_BACKEND=native", gpu.IPC, "rank 1 has GORUN_GPU_BACKEND=native"},
		{"two hosts", hosts, "", second, gpu.NCCL, ""},
		{"native", hosts, "GORUN_GPU_BACKEND=native", second, gpu.HostStaging, ""},
		{"staging", hosts, "GORUN_CUDA_IPC=0", second, gpu.HostStaging, ""},
		{"shared GPU", hosts + " --gpu-share", "CUDA_VISIBLE_DEVICES=0", "", gpu.HostStaging, "ranks 0 and 1 share a GPU"},
		{"MIG", hosts, "", slice, gpu.HostStaging, "rank 1 has a MIG slice"},
		{"absent", hosts, strings.Join(without, " "), second, gpu.HostStaging, "NCCL is not installed"},
		{"old on one", oneHost, askNCCL, "1:" + fakenccl.Version(21212), gpu.IPC, "rank 1: NCCL 2.12.12 is too old"},
		{"oldest", oneHost, askNCCL + fakenccl.Version(22602), "", gpu.NCCL, ""},
		{"no id", oneHost, askNCCL + fakenccl.NoNetwork, "", gpu.IPC, "no socket interface"},
		{"one refused", oneHost, askNCCL + fakenccl.Refuse(1), "", gpu.IPC, "rank 1: NCCL: unhandled system error: cannot register"},
		{"first call fails", oneHost, askNCCL + fakenccl.Break(1, 1), "", gpu.IPC, "rank 1: NCCL: network error"},
		{"refused to share", "-n 2 --gpu-share", askNCCL + "CUDA_VISIBLE_DEVICES=0", "", gpu.IPC, "Duplicate GPU"},
		{"allowed to share", "-n 2 --gpu-share", askNCCL + "CUDA_VISIBLE_DEVICES=0 NCCL_MULTI_RANK_GPU_ENABLE=1", "", gpu.NCCL, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			settings := append(env[:len(env):len(env)], strings.Fields(c.settings+" "+fakenccl.Verbose)...)
			out, err := launch(t, settings, c.flags, "TestTwoComms", "-rank-setting="+c.rankSetting)
			if err != nil || strings.Count(out, "2 ranks by "+string(c.path)+".\n") != 4 {
				t.Fatalf("want %s on both ranks, twice, got %v\n%s", c.path, err, out)
			}
			if notices := strings.Count(out, "and not NCCL"); notices != min(len(c.notice), 1) || !strings.Contains(out, c.notice) {
				t.Errorf("want one notice with %q, or none if that is empty:\n%s", c.notice, out)
			}
			// Each Comm tries NCCL out once before the program's call.
			if c.path == gpu.NCCL && (strings.Count(out, "ncclAllReduce") != 8 || strings.Count(out, ": ncclComm") != 4) {
				t.Errorf("NCCL did not do the work, or was not closed:\n%s", out)
			}
		})
	}
	out, err := launch(t, env, oneHost, "TestTwoComms", "-rank-setting=1:GORUN_GPU_BACKEND=rccl")
	if err == nil || !strings.Contains(out, `rank 1: GORUN_GPU_BACKEND is "rccl", but must be auto, native or nccl`) {
		t.Errorf("%v\n%s", err, out)
	}
}

// relaunchedWithNCCL runs the calling test in two ranks that ask for the stand-in NCCL, and returns their output.
// It returns false if this process is one of those ranks.
func relaunchedWithNCCL(t *testing.T, settings ...string) (string, bool) {
	t.Helper()
	if os.Getenv("GORUN_RANK") != "" {
		return "", false
	}
	env := slices.Concat(withNCCL(t, fakenvml.WithGPUs(2)), strings.Fields(askNCCL), settings)
	out, err := launch(t, env, "-n 2 --timeout 1m", t.Name())
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return out, true
}

// Freeing and loading wait for the whole device. Meanwhile they must not keep out a kernel that a peer's kernel needs.
func TestFreeDuringNCCLCalls(t *testing.T) {
	if _, done := relaunchedWithNCCL(t); done {
		return
	}
	reduceOnSeveralComms(t, func(r rank) {
		spare, err := gpu.Alloc[int32](r.device, 1)
		r.ok(err)
		r.ok(spare.Free())
	})
}

func TestLoadDuringNCCLCalls(t *testing.T) {
	if _, done := relaunchedWithNCCL(t); done {
		return
	}
	var modules []*gpu.Module // closing one would wait for the calls, and so hide a fault in loading
	reduceOnSeveralComms(t, func(r rank) {
		module, err := r.device.Load(".version 6.3\n.target sm_70\n")
		r.ok(err)
		modules = append(modules, module)
	})
}

// TestAnotherLibraryFreesDuringNCCLCalls is also a step of the kit. gorun cannot keep that library's calls apart from its own.
func TestAnotherLibraryFreesDuringNCCLCalls(t *testing.T) {
	if _, done := relaunchedWithNCCL(t); done {
		return
	}
	reduceOnSeveralComms(t, rank.freeAndLoad)
}

// NCCL 2.19 to 2.25 can crash when one thread makes calls on two communicators.
func TestSeveralCommsOnAnOlderNCCL(t *testing.T) {
	out, done := relaunchedWithNCCL(t, fakenccl.Version(22501))
	if !done {
		reduceOnSeveralComms(t, func(rank) { runtime.Gosched() })
	} else if !strings.Contains(out, "NCCL 2.25.1 is too old: install 2.26.2 or later") {
		t.Errorf("want a notice that names both versions:\n%s", out)
	}
}

// reduceOnSeveralComms queues calls on several Comms, in opposite orders on two ranks, and repeats meanwhile until they have
// finished. Goroutines make the queued calls, and may take turns on one thread.
func reduceOnSeveralComms(t *testing.T, meanwhile func(rank)) {
	const calls = 6
	r := join(t)
	var comms [6]*gpu.Comm
	var streams [len(comms)]*gpu.Stream
	var hosts []*collective.Comm
	for i := range comms {
		host, err := r.host.Split(0, r.host.Rank())
		r.ok(err)
		comms[i], err = gpu.NewComm(host, r.device, gpu.WithWorkspace(smallWorkspace))
		r.ok(err)
		r.checkPath(comms[i])
		hosts = append(hosts, host)
		streams[i], err = r.device.NewStream()
		r.ok(err)
	}
	buf := upload(r, slices.Repeat([]int32{1}, len(comms)), 0)
	for range calls {
		for step := range comms {
			i := step
			if r.host.Rank()%2 == 1 {
				i = len(comms) - 1 - step
			}
			r.ok(gpu.Allreduce(comms[i].On(streams[i]), buf.Slice(i, i+1), buf.Slice(i, i+1), collective.Sum))
		}
	}
	finished := make(chan error, 1)
	go func() {
		var err error
		for _, s := range streams {
			err = errors.Join(err, s.Wait())
		}
		finished <- err
	}()
	for len(finished) == 0 {
		meanwhile(r)
	}
	r.ok(<-finished)
	for i, c := range comms {
		r.ok(errors.Join(c.Close(), hosts[i].Close()))
	}
	buf.expect(r, "the sums", slices.Repeat([]int32{1 << calls}, len(comms)))
	r.ok(r.host.Close())
}

// Rank 1 closes only after rank 0's Close has returned. The rehearsed hosts are one host to NCCL.
func TestHeavyNCCLCloseDoesNotAwaitALateRank(t *testing.T) {
	testenv.Heavy(t)
	if os.Getenv("GORUN_RANK") == "" {
		env := append(withNCCL(t, fakenvml.WithGPUs(2)), strings.Fields(askNCCL+"NCCL_MULTI_RANK_GPU_ENABLE=1 "+fakenccl.Verbose)...)
		for _, flags := range []string{"-n 2", twoHosts + "a,b"} {
			out, err := launch(t, env, "--timeout 1m "+flags, t.Name())
			if err != nil || strings.Count(out, "ncclCommDestroy") != 2 {
				t.Errorf("%s: want both ranks to destroy their communicator, got %v\n%s", flags, err, out)
			}
		}
		return
	}
	r := join(t)
	c, err := gpu.NewComm(r.host, r.device, gpu.WithWorkspace(smallWorkspace))
	r.ok(err)
	if c.Rank() == 0 {
		r.ok(c.Close())
		upload(r, input(0, 1), 0).take(r) // freeing must not wait for rank 1 either
	}
	r.ok(errors.Join(r.host.Barrier(), c.Close(), r.host.Barrier()))
	r.ok(errors.Join(r.device.Close(), r.host.Close()))
}

// The stand-in ends the process if a communicator is ended with no context current.
func TestNCCLEndsInTheRanksContext(t *testing.T) {
	if out, done := relaunchedWithNCCL(t, fakenccl.Verbose); done {
		if strings.Count(out, ": ncclComm") != 4 {
			t.Errorf("want each rank to end two communicators:\n%s", out)
		}
		return
	}
	r := join(t)
	first, firstErr := gpu.NewComm(r.host, r.device, gpu.WithWorkspace(smallWorkspace))
	second, secondErr := gpu.NewComm(r.host, r.device, gpu.WithWorkspace(smallWorkspace))
	r.ok(errors.Join(firstErr, secondErr, first.Close(), r.device.Close()))
	r.refused(second.Close(), "the device is closed")
	r.ok(r.host.Close())
}

// NVIDIA's library finds the stand-in driver wanting. It listens, so it runs on throwaway hosts.
func TestRealNCCLRefusesAndTheJobGoesOn(t *testing.T) {
	folder := testenv.Tool(t, "nccl", "lib")
	cluster := testcluster.Start(t, "node1", "node2")
	env := fakecuda.Env(t, map[string]fakenvml.Host{"node1": fakenvml.WithGPUs(1), "node2": fakenvml.WithGPUs(1)})
	for i, pair := range env {
		if strings.HasPrefix(pair, "LD_LIBRARY_PATH=") {
			env[i] += ":" + folder
		}
	}
	for _, host := range cluster.Hosts {
		cluster.Setenv(t, host, env...)
	}
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	out, err := cluster.Command(testcluster.Head, testenv.Build(t, "cmd/gorun"), "-q", "--timeout", "5m", "--host", "node1,node2",
		program, "-test.run=^TestTwoComms$").CombinedOutput()
	if err != nil || strings.Count(string(out), "2 ranks by host staging.") != 4 || strings.Count(string(out), "unhandled cuda error") != 1 {
		t.Fatalf("want one notice, and the native path, got %v\n%s", err, out)
	}
	t.Logf("%s", out)
}

// TestNaNWins puts a NaN in every seventh element, each time on another rank.
func TestNaNWins(t *testing.T) {
	r := join(t)
	c, err := gpu.NewComm(r.host, r.device, gpu.WithWorkspace(1<<20))
	r.ok(err)
	if c.Path() != gpu.NCCL {
		t.Fatalf("the path is %s", c.Path())
	}
	me, ranks, n := c.Rank(), c.Size(), *nanLength
	value := func(rank, i int) float32 {
		if i%7 == 0 && i/7%ranks == rank {
			return float32(math.NaN())
		}
		return float32((i + 3*rank) % 101)
	}
	values := make([]float32, n*ranks)
	for i := range values {
		values[i] = value(me, i)
	}
	check := func(name string, first, length int, call func(buf gpu.Buffer[float32]) error) {
		buf, got := onDevice(r, values), make([]float32, length)
		r.ok(call(buf))
		r.ok(buf.Slice(0, length).CopyTo(got))
		r.ok(buf.Free())
		for i := range got {
			want := value(0, first+i)
			for rank := range ranks {
				want = max(want, value(rank, first+i))
			}
			if got[i] != want && !(math.IsNaN(float64(want)) && math.IsNaN(float64(got[i]))) {
				t.Fatalf("%s: element %d is %v, want %v", name, i, got[i], want)
			}
		}
	}
	check("Allreduce", 0, n*ranks, func(buf gpu.Buffer[float32]) error { return gpu.Allreduce(c, buf, buf, collective.Max) })
	check("ReduceScatter", me*n, n, func(buf gpu.Buffer[float32]) error { return gpu.ReduceScatter(c, buf.Slice(0, n), buf, collective.Max) })
	atRoot := map[bool]int{true: n * ranks}[me == 1]
	check("Reduce", 0, atRoot, func(buf gpu.Buffer[float32]) error { return gpu.Reduce(c, buf, buf, collective.Max, 1) })
	r.ok(c.Close())
	r.ok(r.host.Close())
}

func wantNaNToWin(t *testing.T, ranks, length int) {
	env := append(withNCCL(t, fakenvml.WithGPUs(ranks)), strings.TrimSpace(askNCCL))
	if out, err := launch(t, env, fmt.Sprint("-n ", ranks), "TestNaNWins", fmt.Sprint("-nan-length=", length)); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestNCCLKeepsNaNWithMoreRanksThanTheKernelHasSources(t *testing.T) { wantNaNToWin(t, 10, 1001) }

func TestHeavyNCCLKeepsNaNInMessagesLargerThanItsSpareMemory(t *testing.T) {
	testenv.Heavy(t)
	wantNaNToWin(t, 3, 3_000_001)
}

var ncclFault = flag.String("nccl-fault", "", "what rank 1 does in TestRankUnderNCCL")

// TestRankUnderNCCL reduces until it fails, and then shows that its stream is free.
func TestRankUnderNCCL(t *testing.T) {
	r := join(t)
	signal.Ignore(syscall.SIGTERM) // gorun would end the ranks before they could speak
	c, err := gpu.NewComm(r.host, r.device, gpu.WithWorkspace(1<<20))
	r.ok(err)
	r.checkPath(c)
	stream, err := r.device.NewStream()
	r.ok(err)
	buf := onDevice(r, make([]float32, 100))
	if *ncclFault == "is killed" {
		buf = onDevice(r, make([]float32, 1<<20)) // so that the ranks are mostly in NCCL's kernels
	}
	r.awaitSetups()
	if c.Rank() == 1 && *ncclFault == "closes alone" {
		r.ok(c.Close())
		t.Fatal("rank 1 has an error of its own")
	}
	if c.Rank() == 1 && *ncclFault == "is killed" {
		time.AfterFunc(200*time.Millisecond, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
	}
	part := buf
	if c.Rank() == 1 && *ncclFault == "passes fewer" {
		part = buf.Slice(0, 99)
	}
	for err == nil {
		// Of blocking and queued calls, each rank has one kind.
		if c.Rank() == 0 {
			err = gpu.Allreduce(c, part, part, collective.Sum)
		} else if err = gpu.Allreduce(c.On(stream), part, part, collective.Sum); err == nil {
			err = stream.Wait()
		}
	}
	r.ok(buf.Free()) // which waits for any kernel that is still running
	fmt.Printf("rank %d has its GPU back after: %v\n", c.Rank(), err)
	t.FailNow()
}

func TestFaultsUnderNCCLEndTheJobAndFreeTheGPUs(t *testing.T) {
	env := withNCCL(t, fakenvml.WithGPUs(3))
	for _, c := range []struct{ fault, setting, want string }{
		{"loses its link", fakenccl.Break(1, 3), "the link went down"},
		{"dies in a kernel", fakenccl.Die(1, 3), "rank 1"},
		{"closes alone", "", "an error of its own"},
		{"passes fewer", "", "99"},
	} {
		t.Run(c.fault, func(t *testing.T) {
			t.Parallel()
			settings := append(strings.Fields(askNCCL+c.setting+" "+fakenccl.Verbose), env...)
			out, err := launch(t, settings, "--grace 1m -n 3", "TestRankUnderNCCL", "-nccl-fault="+c.fault)
			for _, want := range []string{c.want, "rank 0 has its GPU back", "rank 2 has its GPU back"} {
				if err == nil || !strings.Contains(out, want) || strings.Contains(out, "misuse") {
					t.Fatalf("want a failure with %q, got %v\n%s", want, err, out)
				}
			}
		})
	}
}
