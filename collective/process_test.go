//go:build !race

package collective_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/internal/rig/suite"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// The tests in this file measure whole processes, which the race detector would distort. Each starts the test binary under gorun.

const roleVariable = "COLLECTIVE_TEST_ROLE"

var roles = map[string]func(c *collective.Comm) error{
	"steady": allocatesNothing, "idle": waitsCheaply, "large": staysSmall, "denied": worksWithoutPtrace, "killed": losesARank,
	"requests": allocatesOnlyRequests,
}

func TestMain(m *testing.M) {
	role := roles[os.Getenv(roleVariable)]
	if role == nil {
		testenv.Main(m)
	}
	c, err := collective.Init(context.Background())
	if err == nil {
		err = cmp.Or(role(c), c.Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func launch(t *testing.T, role, hosts string, flags ...string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	gorun := testenv.Build(t, "cmd/gorun")
	ctx, cancel := context.WithTimeout(t.Context(), 2*jobTimeout)
	defer cancel()
	args := append(flags, "--launcher", "local", "--no-gpu", "--iface", "lo", "--host", hosts, "-x", roleVariable+"="+role, self)
	job := exec.CommandContext(ctx, gorun, args...)
	if output, err := job.CombinedOutput(); err != nil {
		return fmt.Errorf("on %s: %w\n%s", hosts, err, output)
	}
	return nil
}

func mustLaunch(t *testing.T, role string, placements ...string) {
	for _, hosts := range placements {
		if err := launch(t, role, hosts); err != nil {
			t.Error(err)
		}
	}
}

func TestBlockingCallsAllocateNothing(t *testing.T) {
	mustLaunch(t, "steady", "a:2", "a:1,b:1,c:1", "a:2,b:3")
}

func allocatesNothing(c *collective.Comm) error {
	type pair = collective.Located[int32]
	size, peer := c.Size(), c.Rank()^1
	if peer == size {
		peer = collective.NoRank
	}
	for _, n := range []int{2, 3000, 70_000} {
		a, b, pairs := make([]float32, n*size), make([]float32, n*size), make([]pair, n)
		counts, minLoc := make([]int, size), collective.MinLoc[int32]
		for i := range counts {
			counts[i] = n
		}
		var err error
		round := func() {
			if c.Rank()%2 == 0 {
				err = cmp.Or(err, collective.Send(c, a[:n], peer, 0))
			} else {
				err = cmp.Or(err, second(c.Probe(peer, 0)), second(collective.Recv(c, a[:n], peer, 0)))
			}
			err = cmp.Or(err, second(collective.Sendrecv(c, a[:n], peer, 1, b[:n], peer, 1)), c.Barrier(),
				collective.Bcast(c, pairs, 1), collective.Scatter(c, a[:n], b, 0), collective.Gatherv(c, a, b[:n], counts, 1),
				collective.Allgather(c, a, b[:n]), collective.Alltoall(c, a, b), collective.Reduce(c, a[:n], b[:n], collective.Max, 1),
				collective.Allreduce(c, a[:n], b[:n], collective.Sum), collective.ReduceScatter(c, a[:n], b, collective.Sum),
				collective.Scan(c, a[:n], b[:n], collective.Sum), collective.AllreduceFunc(c, pairs, pairs, minLoc))
		}
		least, agreeErr := leastAllocations(c, round, 0)
		err = cmp.Or(err, agreeErr)
		if err != nil || least > 0 {
			return errors.Join(err, fmt.Errorf("with %d elements a round of calls allocates %v times", n, least))
		}
	}
	return nil
}

func TestWaitingIsCheap(t *testing.T) {
	t.Parallel()
	mustLaunch(t, "idle", "a:2,b:1")
}

func cpuTime() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// waitsCheaply has one rank wait in the window and another on a socket.
func waitsCheaply(c *collective.Comm) error {
	const wait = 10 * time.Second
	if err := c.Barrier(); err != nil {
		return err
	}
	before := cpuTime()
	if c.Rank() == 0 {
		time.Sleep(wait)
	}
	err := c.Barrier()
	if used := cpuTime() - before; used > wait/20 {
		return fmt.Errorf("waiting %v took %v of CPU", wait, used)
	}
	return err
}

// The Makefile runs this when no other test is running. Linux shares the CPUs equally among sessions, and each of the
// 64 agents has its own, so other tests would stand still for seconds.
func TestLargeJobsStaySmall(t *testing.T) {
	if testing.Short() {
		t.Skip("starts 512 processes")
	}
	// Over UCX, two CPUs take about as long for this job as the default limits allow.
	if err := launch(t, "large", "n[1-64]:8", "--connect-timeout=3m", "--heartbeat-timeout=3m"); err != nil {
		t.Error(err)
	}
}

func staysSmall(c *collective.Comm) error {
	buf := make([]int32, 1<<16)
	for _, n := range []int{1, len(buf)} {
		for i := range buf {
			buf[i] = 1
		}
		if err := cmp.Or(collective.Allreduce(c, buf[:n], buf[:n], collective.Sum), expect("sum", buf[n-1:n], []int32{int32(c.Size())})); err != nil {
			return err
		}
	}
	files, _ := filepath.Glob("/proc/self/fd/*")
	sockets := 0
	for _, file := range files {
		if target, _ := os.Readlink(file); strings.HasPrefix(target, "socket:") {
			sockets++
		}
	}
	status, err := os.ReadFile("/proc/self/status")
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	mostSockets, mostKiB := 3+bits.Len(uint(c.Size())), 32<<10
	if overUCX { // whose TCP has up to two more for each peer, and which takes 16 MiB of its own
		mostSockets, mostKiB = 3*mostSockets, mostKiB+16<<10
	}
	var kib int
	if _, scanErr := fmt.Sscan(peak, &kib); scanErr != nil || kib > mostKiB || sockets > mostSockets {
		return errors.Join(err, fmt.Errorf("rank %d holds %d KiB and %d sockets", c.Rank(), kib, sockets))
	}
	return c.Barrier()
}

func TestSingleCopyMayBeDenied(t *testing.T) { mustLaunch(t, "denied", "a:2", "a:3") }

// worksWithoutPtrace filters out the calls that a container's default profile may, on one rank each.
func worksWithoutPtrace(c *collective.Comm) error {
	denied := []uint32{unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV}[c.Rank()%2]
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: denied, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errors.Join(err, errno)
	}
	runtime.UnlockOSThread()
	return suite.Check(suite.Host(c), 50_000, algotable.Bcast, algotable.Allgather, algotable.Alltoall, algotable.Gather)
}

func TestKilledRankIsBlamed(t *testing.T) {
	for _, hosts := range []string{"a:2", "a:1,b:1"} {
		if err := says(launch(t, "killed", hosts), "exit status 137", "rank 1"); err != nil {
			t.Error(err)
		}
	}
}

func losesARank(c *collective.Comm) (err error) {
	buf := make([]byte, 4<<20)
	for round := 0; err == nil; round++ {
		if c.Rank() == 1 && round == 3 {
			time.AfterFunc(time.Millisecond, func() { _ = unix.Kill(os.Getpid(), unix.SIGKILL) })
		}
		err = collective.Bcast(c, buf, round%2)
	}
	return err
}

func TestMessageOver2GiBArrivesWhole(t *testing.T) {
	if testing.Short() {
		t.Skip("needs 2 GiB")
	}
	const size, stride = 2<<30 + 12345, 16<<20 - 1
	var buffers [2][]byte // what is not written in the sender's takes no memory
	for i := range buffers {
		var err error
		if buffers[i], err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON); err != nil {
			t.Fatal(err)
		}
		defer func() { _ = unix.Munmap(buffers[i]) }()
		_ = unix.Madvise(buffers[i], unix.MADV_HUGEPAGE)
	}
	for at := size - 1; at >= 0; at -= stride {
		buffers[0][at] = byte(at/stride + 1)
	}
	onEachTransport(t, func(c *collective.Comm) error {
		buf := buffers[c.Rank()]
		if c.Rank() == 0 {
			return collective.Send(c, buf, 1, 0)
		}
		for at := size - 1; at >= 0; at -= 4000 {
			buf[at] = 0xff
		}
		status, err := collective.Recv(c, buf, 0, 0)
		if err == nil && (status.Count != size || !bytes.Equal(buf, buffers[0])) {
			err = fmt.Errorf("%d bytes arrived, and are not the %d that were sent", status.Count, size)
		}
		return err
	})
}

func TestRequestsAllocateOnlyThemselves(t *testing.T) { mustLaunch(t, "requests", "a:2", "a:1,b:1") }

func allocatesOnlyRequests(c *collective.Comm) (err error) {
	in, out, peer := make([]float32, 10), make([]float32, 10), 1-c.Rank()
	round := func() {
		receive, err1 := collective.Irecv(c, in, peer, 0)
		send, err2 := collective.Isend(c, out, peer, 0)
		err = cmp.Or(err, err1, err2, collective.WaitAll(receive, send))
		sum, err1 := collective.Iallreduce(c, in, out, collective.Sum)
		err = cmp.Or(err, err1, collective.WaitAll(sum))
	}
	least, agreeErr := leastAllocations(c, round, 3)
	if least > 3 {
		return fmt.Errorf("three requests allocate %v times", least)
	}
	return cmp.Or(err, agreeErr)
}

// leastAllocations returns how often a round of calls allocates. It tries again while any rank is above the wanted number.
// A wait that load has made long allocates, as does a new thread. What the calls allocate shows in every try.
func leastAllocations(c *collective.Comm, round func(), want float64) (least float64, err error) {
	for range 10 {
		round()
	}
	least, most := math.Inf(1), []float64{math.Inf(1)}
	for try := 0; try < 5 && most[0] > want && err == nil; try++ {
		least = min(least, testing.AllocsPerRun(30, round))
		err = collective.Allreduce(c, most, []float64{least}, collective.Max)
	}
	return least, err
}
