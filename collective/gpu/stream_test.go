package gpu_test

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
)

func testStreams(r rank) {
	s, err := r.device.NewStream()
	r.ok(err)
	testQueuedCallsReturn(r, s)
	testTwoStreams(r, s)
	testQueuedErrors(r, s)
	testForeignWork(r)
	r.ok(errors.Join(s.Close(), s.Close()))
	r.refused(r.c.On(s).Barrier(), "the stream is closed")
	r.refused(r.c.On(nil).Barrier(), "the stream is nil")
}

// aheadOfPeers has rank 0 run queue and then whileAlone before any other rank has begun. If queue waited, that would deadlock.
func (r rank) aheadOfPeers(queue, whileAlone func()) {
	if r.c.Rank() != 0 {
		r.ok(errorOf(collective.Recv[byte](r.host, nil, 0, 0)))
	}
	queue()
	if r.c.Rank() == 0 && r.c.Size() > 1 {
		whileAlone()
	}
	for to := 1; to < r.c.Size() && r.c.Rank() == 0; to++ {
		r.ok(collective.Send[byte](r.host, nil, to, 0))
	}
}

func testQueuedCallsReturn(r rank, s *gpu.Stream) {
	const n = 3000
	buf, err := gpu.Alloc[int32](r.device, n)
	r.ok(err)
	src, result := upload(r, input(r.c.Rank(), n), 0), upload(r, make([]int32, n), 0)
	r.aheadOfPeers(func() {
		r.ok(gpu.CopyOn(s, buf, src.Buffer))
		r.ok(gpu.Allreduce(r.c.On(s), buf, buf, collective.Sum))
		r.ok(gpu.CopyOn(s, result.Buffer, buf))
	}, func() {
		r.refused(buf.Free(), "still uses the buffer")
		r.refused(s.Close(), "has not finished")
		r.refused(r.c.Close(), "has not finished")
	})
	r.ok(s.Wait())
	result.expect(r, "a copy behind Allreduce", sum(r.c.Size(), n))
	src.take(r)
	r.ok(buf.Free())
}

func testTwoStreams(r rank, producer *gpu.Stream) {
	const n = 3000
	reducer, err := r.device.NewStream()
	r.ok(err)
	src, buf, result := upload(r, input(r.c.Rank(), n), 0), upload(r, make([]int32, n), 0), make([]int32, n)
	r.ok(gpu.CopyOn(producer, buf.Buffer, src.Buffer))
	r.ok(reducer.After(producer))
	r.ok(gpu.Allreduce(r.c.On(reducer), buf.Buffer, buf.Buffer, collective.Sum))
	r.ok(producer.After(reducer))
	r.ok(buf.CopyToOn(producer, result))
	r.ok(errors.Join(producer.Wait(), reducer.Wait(), reducer.Close()))
	if !slices.Equal(result, sum(r.c.Size(), n)) {
		r.Fatal("a stream did not wait for the other")
	}
	src.take(r)
	buf.take(r)
}

func testQueuedErrors(r rank, s *gpu.Stream) {
	previous, next := r.neighbours()
	c, buf := r.c.On(s), upload(r, input(r.c.Rank(), 10), 0)
	r.refused(gpu.Bcast(c, buf.Buffer, -1), "root")
	r.ok(errorOf(gpu.Sendrecv(c, buf.Slice(0, 1), previous, 0, buf.Slice(5, 10), next, 0)))
	r.ok(gpu.Bcast(c, buf.Buffer, 0))
	r.refused(s.Wait(), "it was dropped")
	r.ok(s.Wait())
	buf.expect(r, "Bcast behind an error", input(0, 10))
}

// testForeignWork queues copies around a collective as another library would: straight to the driver.
func testForeignWork(r rank) {
	const n = 3000
	foreign, err := r.device.Driver().NewStream()
	r.ok(err)
	s, err := r.device.WrapStream(foreign.Handle())
	r.ok(err)
	src, buf, result := upload(r, input(r.c.Rank(), n), 0), upload(r, make([]int32, n), 0), upload(r, make([]int32, n), 0)
	foreign.Copy(cuda.Pointer(buf.Address()), cuda.Pointer(src.Address()), 4*n)
	r.ok(gpu.Allreduce(r.c.On(s), buf.Buffer, buf.Buffer, collective.Sum))
	foreign.Copy(cuda.Pointer(result.Address()), cuda.Pointer(buf.Address()), 4*n)
	r.ok(foreign.Wait())
	result.expect(r, "another library's copy behind Allreduce", sum(r.c.Size(), n))
	r.ok(errors.Join(s.Close(), foreign.Close()))
	src.take(r)
	buf.take(r)
}

// freeAndLoad does what makes the driver wait for the whole device, as another library would: unknown to gorun.
func (r rank) freeAndLoad() {
	other, err := r.device.Driver().Reopen()
	r.ok(err)
	memory, allocErr := other.Alloc(4 << 20)
	module, loadErr := other.Load(queuedPTX)
	r.ok(errors.Join(allocErr, loadErr))
	r.ok(errors.Join(other.Free(memory), errorOf(module.Kernel("reduce_max_int64")), module.Close(), other.Close()))
}

// TestWrappedStream is a step of the kit. It hangs if a wrapped stream is ever made to wait for the host.
func TestWrappedStream(t *testing.T) {
	if os.Getenv("GORUN_RANK") == "" {
		env := withNCCL(t, fakenvml.WithGPUs(2))
		for _, backend := range []string{"native", "nccl"} {
			if out, err := launch(t, env, "-n 2 --timeout 1m -x GORUN_GPU_BACKEND="+backend, t.Name()); err != nil {
				t.Errorf("%s: %v\n%s", backend, err, out)
			}
		}
		return
	}
	const n = 3000
	r := join(t)
	r.withComm("calls", func(r rank) {
		r.checkPath(r.c)
		foreign, err := r.device.Driver().NewStream()
		r.ok(err)
		wrapped, wrapErr := r.device.WrapStream(foreign.Handle())
		own, ownErr := r.device.NewStream()
		r.ok(errors.Join(wrapErr, ownErr))
		a, b := upload(r, input(r.c.Rank(), n), 0), upload(r, input(r.c.Rank(), n), 0)
		r.ok(gpu.Allreduce(r.c.On(wrapped), a.Buffer, a.Buffer, collective.Sum))
		r.freeAndLoad()
		// The call overlaps the other library's work if it is on a stream of gorun's own.
		r.ok(own.After(wrapped))
		r.aheadOfPeers(func() { r.ok(gpu.Allreduce(r.c.On(own), b.Buffer, b.Buffer, collective.Sum)) }, r.freeAndLoad)
		r.ok(wrapped.After(own))
		r.freeAndLoad()
		r.ok(foreign.Wait())
		b.expect(r, "Allreduce on the other stream", sum(r.c.Size(), n))
		a.expect(r, "Allreduce on the wrapped stream", sum(r.c.Size(), n))
		r.ok(errors.Join(wrapped.Wait(), own.Wait(), wrapped.Close(), own.Close(), foreign.Close()))
	}, gpu.WithWorkspace(smallWorkspace))
	r.ok(r.host.Close())
}
