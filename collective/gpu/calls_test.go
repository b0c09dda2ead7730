package gpu_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"unsafe"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
	"github.com/gorun-hpc/gorun/internal/rig/suite"
)

// input returns a rank's data. Every rank can make every other's, and so knows each result.
func input(rank, n int) []int32 {
	values := make([]int32, n)
	for i := range values {
		values[i] = int32(uint32(i+n)*2654435761>>7) ^ int32(rank+1)*40503
	}
	return values
}

func sum(ranks, n int) []int32 {
	total := make([]int32, n)
	for rank := range ranks {
		for i, value := range input(rank, n) {
			total[i] += value
		}
	}
	return total
}

// testPrograms compares random programs on the GPU with the same on the host.
func testPrograms(r rank, longest int) {
	r.ok(inEachMode(r.c, r.device, func(m suite.Memory, round int) error {
		for i := range *programs {
			if err := suite.Compare(suite.Host(r.host), m, uint64(1000*r.c.Size()+3*i+round), longest); err != nil {
				return err
			}
		}
		return nil
	}))
}

func testAllreduce(r rank, n, skew int) {
	mine, want := input(r.c.Rank(), n), sum(r.c.Size(), n)
	src, dst := upload(r, mine, skew), upload(r, make([]int32, n), 0)
	r.ok(gpu.Allreduce(r.c, dst.Buffer, src.Buffer, collective.Sum))
	r.ok(gpu.Allreduce(r.c, src.Buffer, src.Buffer, collective.Sum))
	dst.expect(r, "Allreduce", want)
	src.expect(r, "Allreduce in place", want)
}

func testBcast(r rank, n, skew int) {
	root := skew * (r.c.Size() - 1)
	buf := upload(r, input(r.c.Rank(), n), skew)
	r.ok(gpu.Bcast(r.c, buf.Buffer, root))
	buf.expect(r, "Bcast", input(root, n))
}

// testSend has each rank send to rank 0, which takes them as they come and answers with elements of an odd size.
func testSend(r rank, n, skew int) {
	me := r.c.Rank()
	answer := make([][3]byte, n)
	for i := range answer {
		answer[i] = [3]byte{byte(i), byte(i >> 8), 7}
	}
	if me != 0 {
		out, in := upload(r, input(me, n), skew), upload(r, make([][3]byte, n), skew)
		r.ok(gpu.Send(r.c, out.Buffer, 0, 10+me))
		_, err := gpu.Recv(r.c, in.Buffer, 0, math.MaxInt32)
		r.ok(err)
		in.expect(r, "Recv", answer)
		out.expect(r, "the source of Send", input(me, n))
		return
	}
	for range r.c.Size() - 1 {
		in := upload(r, make([]int32, n+5), skew)
		status, err := gpu.Recv(r.c, in.Buffer, collective.AnySource, collective.AnyTag)
		r.ok(err)
		if status.Tag != 10+status.Source || status.Count != n {
			r.Fatalf("got %+v for a message of %d elements", status, n)
		}
		in.expect(r, "Recv", append(input(status.Source, n), 0, 0, 0, 0, 0))
	}
	out := upload(r, answer, 0)
	for to := 1; to < r.c.Size(); to++ {
		r.ok(gpu.Send(r.c, out.Buffer, to, math.MaxInt32))
	}
	out.expect(r, "the source of Send", answer)
}

func testOperators(r rank) {
	testType(r, func(x float64) float32 { return float32(x) })
	testType(r, func(x float64) float64 { return x })
	testType(r, func(x float64) collective.Float16 { return collective.NewFloat16(float32(x)) })
	testType(r, func(x float64) collective.BFloat16 { return collective.NewBFloat16(float32(x)) })
	testType(r, func(x float64) int32 { return int32(math.Float32bits(float32(x))) })
	testType(r, func(x float64) int64 { return int64(math.Float64bits(x)) })
}

// testType compares a GPU's reductions with the host's kernels, applied in rank order.
func testType[T gpu.Number](r rank, convert func(float64) T) {
	special := []float64{math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1), 1, -1, 2, -0.5}
	inRankOrder := r.c.Path() == gpu.IPC && os.Getenv("GORUN_ALGORITHM") == "" || r.c.Size() <= 2
	values := func(rank, n int) []T {
		random, values := rand.New(rand.NewPCG(uint64(rank), uint64(n))), make([]T, n)
		for i := range values {
			switch {
			case i%2 == 0 || !inRankOrder: // the order makes no difference to these
				values[i] = convert(special[random.IntN(len(special))])
			case i%4 == 1:
				values[i] = convert(random.NormFloat64())
			default: // any bits, subnormal numbers among them
				bits := random.Uint64()
				values[i] = *(*T)(unsafe.Pointer(&bits))
			}
		}
		return values
	}
	for _, op := range []collective.Op{collective.Sum, collective.Prod, collective.Min, collective.Max} {
		for _, n := range []int{203, 1203} {
			want := values(0, n)
			for rank := 1; rank < r.c.Size(); rank++ {
				reduce.Apply(reduce.Op(op), reduce.TypeOf[T](), reduce.Bytes(want), reduce.Bytes(want), reduce.Bytes(values(rank, n)))
			}
			buf := upload(r, values(r.c.Rank(), n), 0)
			r.ok(gpu.Allreduce(r.c, buf.Buffer, buf.Buffer, op))
			got := buf.take(r)
			for i := range got {
				bothNaN := isNaN(got[i]) && isNaN(want[i])
				if !bothNaN && !slices.Equal(reduce.Bytes(got[i:i+1]), reduce.Bytes(want[i:i+1])) {
					r.Fatalf("%v of %d %T: element %d is %v, but the host gets %v", op, n, got[i], i, got[i], want[i])
				}
			}
			first := slices.Clone(got)
			r.ok(collective.Bcast(r.host, first, 0))
			if !slices.Equal(reduce.Bytes(got), reduce.Bytes(first)) {
				r.Fatalf("%v of %d %T: rank %d has other bits than rank 0", op, n, got[0], r.c.Rank())
			}
		}
	}
}

func isNaN[T gpu.Number](x T) bool {
	if narrow, ok := any(x).(interface{ Float32() float32 }); ok {
		return isNaN(narrow.Float32())
	}
	return math.IsNaN(float64(x))
}

// testHostTraffic asks the stand-in what left the device. Go cannot read its memory, so that is all that did.
func testHostTraffic(r rank) {
	const n = 5003
	one, all := upload(r, input(r.c.Rank(), n), 0), upload(r, input(r.c.Rank(), n*r.c.Size()), 0)
	before, countErr := fakecuda.Count()
	r.ok(gpu.Bcast(r.c, all.Buffer, 0))
	r.ok(gpu.Scatter(r.c, one.Buffer, all.Buffer, 0))
	r.ok(gpu.Gather(r.c, all.Buffer, one.Buffer, 0))
	r.ok(gpu.Allgather(r.c, all.Buffer, one.Buffer))
	r.ok(gpu.Alltoall(r.c, all.Buffer, all.Buffer))
	r.ok(gpu.ReduceScatter(r.c, one.Buffer, all.Buffer, collective.Sum))
	for _, buf := range []gpu.Buffer[int32]{one.Slice(0, 9), one.Buffer} {
		r.ok(gpu.Reduce(r.c, buf, buf, collective.Sum, 0))
		r.ok(gpu.Allreduce(r.c, buf, buf, collective.Sum))
	}
	if r.c.Rank() > 0 {
		_, err := gpu.Recv(r.c, one.Buffer, r.c.Rank()-1, 0)
		r.ok(err)
	}
	if r.c.Rank() < r.c.Size()-1 {
		r.ok(gpu.Send(r.c, one.Buffer, r.c.Rank()+1, 0))
	}
	after, _ := fakecuda.Count()
	r.ok(errors.Join(one.whole.Free(), all.whole.Free()))
	if errors.Is(countErr, fakecuda.ErrRealDriver) {
		r.Skip("only the stand-in counts copies")
	}
	r.ok(countErr)
	if copied := after.BytesToHost - before.BytesToHost; r.c.Path() != gpu.NCCL && (copied == 0) != (r.c.Path() == gpu.IPC) {
		r.Fatalf("%d bytes were copied to the host on the path %s", copied, r.c.Path())
	}
}

// testRounds sends two workspaces' worth, as 256 MiB is by default. Ranks that share a GPU take a turn at each wait.
func testRounds(r rank) {
	buf := upload(r, input(r.c.Rank(), smallWorkspace/2), 0)
	before, err := fakecuda.Count()
	r.ok(gpu.Allreduce(r.c, buf.Buffer, buf.Buffer, collective.Sum))
	after, _ := fakecuda.Count()
	buf.expect(r, "Allreduce", sum(r.c.Size(), buf.Len()))
	// Only a power of two divides a window evenly.
	even := r.c.Size()&(r.c.Size()-1) == 0
	most := 6 // one for each window, and two more
	if r.c.Size() == 2 {
		most = 4
	}
	if waits := after.Synchronizations - before.Synchronizations; err == nil && even && r.c.Path() == gpu.IPC && os.Getenv("GORUN_ALGORITHM") == "" && waits > most {
		r.Fatalf("four windows took %d synchronizations, want at most %d", waits, most)
	}
}
