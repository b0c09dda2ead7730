package ucx_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	_ "github.com/gorun-hpc/gorun/collective/ucx"
	"github.com/gorun-hpc/gorun/internal/rig/suite"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/transport"
)

// The test binary is also the ranks' program. It does the steps that this variable lists.
const stepsVariable = "GORUN_TEST_STEPS"

var steps = map[string]func(*collective.Comm) error{
	"suite": runSuite, "fresh": sendFreshSlices, "alloc": sendAllocated, "signals": keepSignals, "idle": waitCheaply,
	"sum": sum, "killed": loseARank, "cut": cutTheCable, "loaded": sayIfLoaded,
}

func TestMain(m *testing.M) {
	names := strings.Fields(os.Getenv(stepsVariable))
	if len(names) == 0 {
		testenv.Main(m)
	}
	countPolls()
	if names[0] == "unlinked" {
		names, core.OpenUCX = names[1:], nil
	}
	collective.Main(func(_ context.Context, c *collective.Comm) error {
		for _, name := range names {
			if err := steps[name](c); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return nil
	})
}

func runSuite(c *collective.Comm) error {
	m, lengths := suite.Host(c), []int{7, 2100}
	return suite.Run(m, "", lengths, make([]int64, suite.Room(m, lengths)))
}

const (
	rounds       = 4
	messageBytes = 4 << 20
)

func pass(c *collective.Comm, round int, buf []int64) error {
	from := round % 2
	if c.Rank() == from {
		for i := range buf {
			buf[i] = int64(round<<32 + i)
		}
	}
	if err := collective.Bcast(c, buf, from); err != nil {
		return err
	}
	for i, got := range buf {
		if got != int64(round<<32+i) {
			return fmt.Errorf("round %d: element %d is %#x", round, i, got)
		}
	}
	return nil
}

// sendFreshSlices has new pages at an old address in each round, which a cache of registrations would miss.
func sendFreshSlices(c *collective.Comm) error {
	for round := range rounds {
		if err := pass(c, round, make([]int64, messageBytes/8)); err != nil {
			return err
		}
		debug.FreeOSMemory()
	}
	return nil
}

// sendAllocated does the same with Alloc. On RDMA, it also checks for how long the pages are pinned.
func sendAllocated(c *collective.Comm) error {
	for round := range 2 {
		before := pinnedBytes()
		buf, err := collective.Alloc[int64](c, messageBytes/8)
		if err != nil {
			return err
		}
		err = cmp.Or(pass(c, round, buf), pass(c, round+1, buf[1000:50_000]))
		idle := pinnedBytes()
		if err = cmp.Or(err, collective.Free(c, buf)); err != nil {
			return err
		}
		if freed := idle - pinnedBytes(); before > 0 && freed < messageBytes {
			return fmt.Errorf("freeing %d bytes unpinned %d", messageBytes, freed)
		}
	}
	return nil
}

func pinnedBytes() int {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "VmPin:")
	var kib int
	_, _ = fmt.Sscan(rest, &kib)
	return kib << 10
}

var nowhere *int

func keepSignals(*collective.Comm) (err error) {
	defer func() { _ = recover() }()
	return fmt.Errorf("read %d through nil", *nowhere)
}

// A counted network notes how often it is polled.
type counted struct {
	transport.Network
	transport.Registrar
}

var polls atomic.Int64

func (c counted) Poll(ranks []int) []int {
	polls.Add(1)
	return c.Network.Poll(ranks)
}

func countPolls() {
	open := core.OpenUCX
	core.OpenUCX = func(config transport.Config, fellBack func(int, error)) (transport.Network, error) {
		n, err := open(config, fellBack)
		if err != nil {
			return nil, err
		}
		return counted{n, n.(transport.Registrar)}, nil
	}
}

// waitCheaply counts polls and not time, as load can only make them fewer. A wait that spins makes many thousands a second.
func waitCheaply(c *collective.Comm) error {
	before, start := polls.Load(), time.Now()
	if c.Rank() == 0 {
		time.Sleep(time.Second)
	}
	err := c.Barrier()
	if count, waited := polls.Load()-before, time.Since(start); count > 1000+waited.Milliseconds()/2 {
		return fmt.Errorf("waiting %v took %d polls", waited, count)
	}
	return err
}

func sum(c *collective.Comm) error {
	buf := suite.Pattern(c.Rank(), 0, 50_000)
	return cmp.Or(collective.Allreduce(c, buf, buf, collective.Sum), suite.Expect("sum", buf, suite.Sum(c.Size(), 0, len(buf))))
}

// interrupt has rank 1 do something while large messages pass. Two sums before it make sure that those use UCX.
func interrupt(c *collective.Comm, do func()) (err error) {
	buf := make([]byte, messageBytes/8)
	for round := 0; err == nil; round++ {
		if c.Rank() == 1 && round == 1 {
			time.AfterFunc(time.Millisecond, do)
		}
		err = collective.Bcast(c, buf, round%2)
	}
	return err
}

func loseARank(c *collective.Comm) error {
	return interrupt(c, func() { _ = unix.Kill(os.Getpid(), unix.SIGKILL) })
}

func cutTheCable(c *collective.Comm) error {
	if os.Getenv(guestVariable) == "" {
		return errors.New("only the guest's cable may be cut")
	}
	return interrupt(c, func() { _ = exec.Command("ip", "link", "set", "rxenet1", "down").Run() })
}

func sayIfLoaded(c *collective.Comm) error {
	maps, err := os.ReadFile("/proc/self/maps")
	fmt.Printf("rank %d loaded UCX: %v\n", c.Rank(), strings.Contains(string(maps), "libucp"))
	return err
}
