package gpu_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

var (
	fault  = flag.String("fault", "", "what goes wrong in TestFault")
	queued = flag.Bool("queued", false, "in TestFault, queue the calls on another library's stream")
)

// TestFault has rank 1 go wrong, and the others say what they were told.
func TestFault(t *testing.T) {
	r := join(t)
	signal.Ignore(syscall.SIGTERM) // gorun would end the ranks before they could speak
	whole, err := gpu.NewComm(r.host, r.device, gpu.WithWorkspace(smallWorkspace))
	r.ok(err)
	foreign, err := r.device.Driver().NewStream()
	r.ok(err)
	stream, err := r.device.WrapStream(foreign.Handle())
	r.ok(err)
	c, buf := whole, upload(r, input(whole.Rank(), 50_000), 0).Buffer
	if *queued {
		c = whole.On(stream)
	}
	r.awaitSetups()
	switch {
	case *fault == "sends as all do":
		err = gpu.Send(c, buf, (c.Rank()+1)%c.Size(), 0)
	case *fault == "counts otherwise":
		err = gpu.Gatherv(c, buf.Slice(0, 3), buf.Slice(10, 11+c.Rank()%2), []int{1, 1, 1}, 0)
	case c.Rank() != 1:
	case *fault == "is killed":
		time.AfterFunc(20*time.Millisecond, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
	case *fault == "passes fewer":
		buf = buf.Slice(0, 49_999)
	case *fault == "stays on the host":
		values := make([]int32, buf.Len())
		err = collective.Allreduce(r.host, values, values, collective.Sum)
	case *fault == "receives":
		_, err = gpu.Recv(c, buf, 0, 0)
	case *fault == "panics":
		defer r.device.Close()
		defer whole.Close()
		panic("the data set is missing")
	case *fault == "has a bad kernel":
		r.ok(fakecuda.Fail(foreign.Handle()))
	case *fault == "loses its device":
		r.ok(r.device.Close())
		device, err := gpu.Open()
		r.ok(err)
		buf, err = gpu.Alloc[int32](device, buf.Len())
		r.ok(err)
	}
	for err == nil {
		err = gpu.Allreduce(c, buf, buf, collective.Max)
		if *queued && err == nil {
			err = errors.Join(gpu.Allreduce(c, buf, buf, collective.Max), stream.Wait())
		}
	}
	_ = foreign.Wait() // which returns only if no work on the stream waits for the failed call
	if gpu.Bcast(c, buf, 0) != nil && c.Close() != nil {
		fmt.Printf("rank %d failed for good: %v\n", c.Rank(), err)
	}
	t.FailNow()
}

// awaitSetups returns once every rank has finished its setup, which a fault would otherwise interrupt on a slow rank.
// A quicker rank's fault may fail the barrier itself. The next call then fails too, and reports it.
func (r rank) awaitSetups() { _ = r.host.Barrier() }

type faultCase struct {
	fault, flags string
	queued       bool
	want         []string
}

func TestFaultsAreErrors(t *testing.T) {
	runFaults(t, []faultCase{
		{"is killed", "-n 3", true, []string{"rank 1"}},
		{"receives", "-n 3", false, []string{"gpu.Recv", "gpu.Allreduce"}},
		{"panics", "-n 3", false, []string{"the data set is missing", "rank 1"}},
	})
}

func TestHeavyFaultsAreErrors(t *testing.T) {
	testenv.Heavy(t)
	runFaults(t, []faultCase{
		{"is killed", "-n 3", false, []string{"rank 1"}},
		{"is killed", "-n 3 -x " + fakecuda.NoIPC, false, []string{"rank 1"}},
		{"is killed", twoHosts + "a:1,b:2", true, []string{"rank 1"}},
		{"passes fewer", "-n 3", true, []string{"49999"}},
		{"passes fewer", twoHosts + "a:1,b:2", false, []string{"49999"}},
		{"counts otherwise", "-n 3", false, []string{"mismatched counts in gpu.Gatherv", "sent 8 bytes"}},
		{"counts otherwise", twoHosts + "a:1,b:2", true, []string{"mismatched counts in gpu.Gatherv", "sent 8 bytes"}},
		{"stays on the host", "-n 3", false, []string{"mismatched collectives", "gpu.Allreduce"}},
		{"receives", twoHosts + "a:1,b:2", true, []string{"gpu.Recv", "gpu.Allreduce"}},
		{"sends as all do", "-n 3", false, []string{"deadlock", "gpu.Send"}},
		{"has a bad kernel", "-n 3", true, []string{"rank 1 on", "cannot finish gpu.Allreduce", "CUDA_ERROR"}},
		{"loses its device", "-n 3", false, []string{"the device is closed"}},
	})
}

func runFaults(t *testing.T, cases []faultCase) {
	env := standIn(t, fakenvml.WithGPUs(3))
	for _, c := range cases {
		t.Run(fmt.Sprint(c.fault, " ", c.flags, " queued=", c.queued), func(t *testing.T) {
			t.Parallel()
			out, err := launch(t, env, "--grace 1m "+c.flags, "TestFault", "-fault="+c.fault, fmt.Sprint("-queued=", c.queued))
			for _, want := range append(c.want, "rank 0 failed for good", "rank 2 failed for good") {
				if err == nil || !strings.Contains(out, want) {
					t.Fatalf("want a failure with %q, got %v\n%s", want, err, out)
				}
			}
		})
	}
}

func TestNilCommIsAnError(t *testing.T) {
	r, buf := rank{T: t}, gpu.Buffer[int32]{}
	for _, c := range []*gpu.Comm{nil, new(gpu.Comm), new(gpu.Comm).On(nil)} {
		r.refused(c.Barrier(), "gpu.Barrier: the communicator is nil")
		r.refused(gpu.Alltoall(c, buf, buf), "the communicator is nil")
		r.refused(gpu.Send(c, buf, 0, 0), "the communicator is nil")
		r.refused(errorOf(gpu.Irecv(c, buf, 0, 0)), "the communicator is nil")
		r.ok(c.Close())
		if c.Rank() != -1 || c.Size() != 0 || c.Path() != "" {
			t.Errorf("it has rank %d of %d", c.Rank(), c.Size())
		}
	}
	r.refused(errorOf(gpu.NewComm(nil, nil)), "the communicator is nil")
}

func TestCloseDoesNotAwaitALateRank(t *testing.T) {
	if relaunched(t, fakenvml.WithGPUs(2), "-n 2") {
		return
	}
	r := join(t)
	c, err := gpu.NewComm(r.host, r.device, gpu.WithWorkspace(smallWorkspace))
	r.ok(err)
	if c.Rank() == 0 {
		r.ok(c.Close())
	}
	r.ok(errors.Join(r.host.Barrier(), c.Close(), r.host.Barrier()))
	upload(r, input(0, 1), 0).take(r) // whose Alloc frees what Close had to leave
	if counts, err := fakecuda.Count(); err != nil || counts.LiveObjects != 0 {
		t.Fatalf("%d of the driver's objects were never released (%v)", counts.LiveObjects, err)
	}
	r.ok(errors.Join(r.device.Close(), r.host.Close()))
}
