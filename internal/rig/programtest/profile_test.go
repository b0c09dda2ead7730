package programtest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/profile"
)

type event struct {
	Name, Ph string
	Ts, Dur  float64
	Tid      int
	Args     struct {
		Rank, Bytes   int
		Peer, Awaited *int
		Algorithm     string
		Unfinished    bool
	}
}

// profiled returns each rank's calls too.
func profiled(t *testing.T, role string, flags ...string) (output string, status int, calls [3][]event) {
	t.Helper()
	t.Parallel()
	path := filepath.Join(t.TempDir(), "calls.json")
	output, status = launch(t, role, append(flags, "--profile", path)...)
	var trace struct{ TraceEvents []event }
	text, err := os.ReadFile(path)
	if err := cmp.Or(err, json.Unmarshal(text, &trace)); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	busyUntil := map[int]float64{}
	for _, e := range trace.TraceEvents {
		if e.Ph == "X" {
			if e.Ts < busyUntil[e.Tid]-1e-4 {
				t.Fatalf("%+v overlaps the call before it, so a viewer would drop it", e)
			}
			busyUntil[e.Tid], calls[e.Args.Rank] = e.Ts+e.Dur, append(calls[e.Args.Rank], e)
		}
	}
	return output, status, calls
}

func find(t *testing.T, calls []event, name string) event {
	t.Helper()
	i := slices.IndexFunc(calls, func(e event) bool { return e.Name == name })
	if i < 0 {
		t.Fatalf("there is no %s in %+v", name, calls)
	}
	return calls[i]
}

// arrivalsVariable names a directory in which each rank of isLate makes a file when it has started.
const arrivalsVariable = "PROGRAMTEST_ARRIVALS"

// awaitArrivals waits for the other ranks without the library, whose calls the profile would count.
func awaitArrivals(c *collective.Comm) error {
	dir := os.Getenv(arrivalsVariable)
	err := os.WriteFile(filepath.Join(dir, fmt.Sprint(c.Rank())), nil, 0o600)
	for arrived := []os.DirEntry{}; err == nil && len(arrived) < c.Size(); time.Sleep(time.Millisecond) {
		arrived, err = os.ReadDir(dir)
	}
	return err
}

func isLate(_ context.Context, c *collective.Comm) error {
	if err := awaitArrivals(c); err != nil {
		return err
	}
	buf := make([]float64, 100)
	if c.Rank() == 1 {
		time.Sleep(time.Second)
	}
	err := collective.Allreduce(c, buf, buf, collective.Sum)
	switch c.Rank() {
	case 0:
		err = cmp.Or(err, collective.Send(c, buf[:3], 2, 7))
	case 2:
		_, received := collective.Recv(c, buf, collective.AnySource, collective.AnyTag)
		err = cmp.Or(err, received)
	}
	request, started := c.Ibarrier()
	return cmp.Or(err, started, collective.WaitAll(request))
}

func TestProfileNamesTheLateRank(t *testing.T) {
	output, status, calls := profiled(t, "late", "-x", arrivalsVariable+"="+t.TempDir())
	wantOutput(t, output, status, 0, "profile of 3 of 3 ranks", "OUT OF CALLS", "The others wait for rank 1 on a")
	if e := find(t, calls[0], "Allreduce"); e.Args.Bytes != 800 || e.Args.Algorithm != "twolevel" || e.Args.Awaited == nil || *e.Args.Awaited != 1 {
		t.Errorf("rank 0's reduction is %+v", e)
	}
	send, recv := find(t, calls[0], "Send"), find(t, calls[2], "Recv")
	if recv.Args.Bytes != 24 || recv.Args.Peer == nil || *recv.Args.Peer != 0 || recv.Ts+recv.Dur < send.Ts {
		t.Errorf("%+v was received as %+v", send, recv)
	}
	if find(t, calls[1], "Ibarrier in the background").Tid == find(t, calls[1], "Ibarrier").Tid {
		t.Error("the background has the program's row")
	}
}

func isKilled(_ context.Context, c *collective.Comm) error {
	buf := []int{0}
	return collective.AllreduceFunc(c, buf, buf, func(_, _, _ []int) { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
}

func TestProfileKeepsTheCallOfAKilledRank(t *testing.T) {
	output, status, calls := profiled(t, "killed")
	wantOutput(t, output, status, 137, "gorun: profile of")
	if !slices.ContainsFunc(slices.Concat(calls[:]...), func(e event) bool { return e.Name == "Allreduce" && e.Args.Unfinished }) {
		t.Errorf("no call is unfinished: %+v", calls)
	}
}

func failsOnce(_ context.Context, c *collective.Comm) error {
	if os.Getenv("GORUN_ATTEMPT") == "0" {
		return cmp.Or(c.Barrier(), errors.New("out of cheese"))
	}
	_, err := collective.AllreduceOne(c, 1, collective.Sum)
	return err
}

func TestProfileIsOfTheLastAttempt(t *testing.T) {
	output, status, calls := profiled(t, "once", "--max-restarts", "1")
	wantOutput(t, output, status, 0, "out of cheese", "profile of 3 of 3 ranks")
	for rank, made := range calls {
		if len(made) != 1 || made[0].Name != "Allreduce" {
			t.Errorf("rank %d made %+v", rank, made)
		}
	}
}

const manyCalls = 70_000

func callsOften(_ context.Context, c *collective.Comm) (err error) {
	for tag := 0; tag < manyCalls && c.Rank() == 0 && err == nil; tag++ {
		err = collective.Send[byte](c, nil, collective.NoRank, tag)
	}
	return cmp.Or(err, c.Barrier())
}

func TestProfileIsBounded(t *testing.T) {
	output, status, calls := profiled(t, "many")
	wantOutput(t, output, status, 0, fmt.Sprintf("last %d calls; this summary has all %d", profile.Capacity(3), manyCalls+3))
	if kept := calls[0]; len(kept) != profile.Capacity(3) || kept[len(kept)-1].Name != "Barrier" {
		t.Errorf("rank 0 has %d calls, or not the latest", len(kept))
	}
}

func TestProfiledCallsAllocateNothing(t *testing.T) {
	output, status, _ := profiled(t, "steady")
	wantOutput(t, output, status, 0)
}

func TestProfileThatCannotBeWritten(t *testing.T) {
	output, status := launch(t, "panic", "--profile", filepath.Join(t.TempDir(), "missing", "calls.json"))
	wantOutput(t, output, status, 2, "--profile", "no such file")
	output, status = launch(t, "steady", "--profile", "/dev/full")
	wantOutput(t, output, status, 1, "cannot write the profile")
}
