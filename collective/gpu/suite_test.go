package gpu_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
)

var (
	wantPath = flag.String("path", "", "the path that the suite's ranks must take")
	thorough = flag.Bool("thorough", false, "try every length both blocking and queued")
	programs = flag.Int("programs", 1, "how many random programs the suite runs in each of three ways")
	large    = flag.Bool("large", false, "also send messages larger than the default workspace")
)

// smallWorkspace has windows of 8 KiB and chunks of 512 bytes, so that short messages fill every pipeline.
const smallWorkspace = 16 << 10

// A rank is one process of a job that runs these tests. All ranks go through the same steps.
type rank struct {
	*testing.T
	host   *collective.Comm
	device *gpu.Device
	c      *gpu.Comm
}

// join skips the test unless gorun started this process.
func join(t *testing.T) rank {
	if os.Getenv("GORUN_RANK") == "" {
		t.Skip("this runs in each rank of a job")
	}
	r := rank{T: t}
	var err error
	r.host, err = collective.Init(context.Background())
	r.ok(err)
	r.device, err = gpu.Open()
	r.ok(err)
	return r
}

func (r rank) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rank) checkPath(c *gpu.Comm) {
	r.Helper()
	if *wantPath != "" && string(c.Path()) != *wantPath {
		r.Fatalf("the path is %s, want %s", c.Path(), *wantPath)
	}
}

// step stops at the first failure, after which the ranks would be out of step.
func (r rank) step(name string, f func(r rank)) {
	if !r.Run(name, func(t *testing.T) { f(rank{t, r.host, r.device, r.c}) }) {
		r.FailNow()
	}
}

func (r rank) withComm(name string, f func(r rank), opts ...gpu.Option) {
	r.step(name, func(r rank) {
		var err error
		r.c, err = gpu.NewComm(r.host, r.device, opts...)
		r.ok(err)
		f(r)
		r.ok(r.host.Barrier()) // so that Close need not leave memory for later
		r.ok(r.c.Close())
	})
}

// TestSuite runs on whichever driver the process finds, real or stand-in.
func TestSuite(t *testing.T) {
	r := join(t)
	r.step("buffers", testBuffers)
	r.step("kernels", testKernels)
	r.step("out of memory", testOutOfMemory)
	var path gpu.Path
	r.withComm("small workspace", func(r rank) {
		path = r.c.Path()
		if r.c.Rank() == 0 {
			fmt.Printf("%d ranks on %s by %s\n", r.c.Size(), r.device.Name(), r.c.Path())
		}
		r.checkPath(r.c)
		r.step("bad input", testBadInput)
		r.step("operators", testOperators)
		r.step("host traffic", testHostTraffic)
		r.step("rounds", testRounds)
		r.step("collectives", func(r rank) { r.ok(checkCalls(r.c, r.device, "", 0, 1, 77, 1203)) })
		r.step("programs", func(r rank) { testPrograms(r, 700) })
		r.step("messages", testMessages)
		r.step("streams", testStreams)
	}, gpu.WithWorkspace(smallWorkspace))

	r.step("reversed halves", func(r rank) {
		var err error
		r.host, err = r.host.Split(r.host.Rank()%2, -r.host.Rank())
		r.ok(err)
		r.withComm("calls", func(r rank) { testPrograms(r, 100) }, gpu.WithWorkspace(smallWorkspace))
		r.ok(r.host.Close())
	})
	r.withComm("staging on request", func(r rank) {
		if r.c.Size() > 1 && r.c.Path() != gpu.HostStaging {
			r.Fatalf("the path is %s", r.c.Path())
		}
		testAllreduce(r, 3000, 0)
	}, gpu.WithWorkspace(smallWorkspace), gpu.WithHostStaging())
	if *large {
		r.withComm("default workspace", func(r rank) {
			r.ok(checkCalls(r.c, r.device, "", 128, 1<<18+3))
			testPrograms(r, 1<<17)
			testAllreduce(r, 40<<20+3, 0)
			testBcast(r, 40<<20+3, 0)
		})
	} else if path != gpu.IPC && r.host.Size() <= 3 && !testing.Short() {
		// Here a staged chunk is smaller than one that goes by IPC.
		r.withComm("16 MiB workspace", func(r rank) { testAllreduce(r, r.c.Size()*300_000, 0) }, gpu.WithWorkspace(16<<20))
	}

	if counts, err := fakecuda.Count(); !errors.Is(err, fakecuda.ErrRealDriver) && (err != nil || counts.LiveObjects != 0) {
		t.Fatalf("%d of the driver's objects were never released (%v)", counts.LiveObjects, err)
	}
	r.ok(errors.Join(r.device.Close(), r.host.Close()))
}

// A guarded buffer lies between cells that no call may change.
type guarded[T comparable] struct {
	gpu.Buffer[T]
	whole  gpu.Buffer[T]
	margin int
}

// upload puts values on the device. A skew moves them that many elements off 16-byte alignment.
func upload[T comparable](r rank, values []T, skew int) guarded[T] {
	r.Helper()
	margin := 16 + skew
	whole, err := gpu.Alloc[T](r.device, len(values)+2*margin)
	r.ok(err)
	g := guarded[T]{whole.Slice(margin, margin+len(values)), whole, margin}
	r.ok(g.CopyFrom(values))
	return g
}

// take returns the buffer's values, and frees it.
func (g guarded[T]) take(r rank) []T {
	r.Helper()
	all := make([]T, g.whole.Len())
	r.ok(errors.Join(g.whole.CopyTo(all), g.whole.Free()))
	if zeros := make([]T, g.margin); !slices.Equal(all[:g.margin], zeros) || !slices.Equal(all[g.margin+g.Len():], zeros) {
		r.Fatal("memory beside a buffer was written")
	}
	return all[g.margin:][:g.Len()]
}

// expect checks the buffer's values, and frees it.
func (g guarded[T]) expect(r rank, what string, want []T) {
	r.Helper()
	for i, got := range g.take(r) {
		if got != want[i] {
			r.Fatalf("%s, rank %d: element %d of %d is %v, want %v", what, r.host.Rank(), i, len(want), got, want[i])
		}
	}
}
