package main

import (
	"log"
	"unsafe"

	"github.com/gorun-hpc/gorun/collective"
)

// windowLength is the number of messages that the window operation has under way at once.
const windowLength = 32

// operation returns a call on blocks of n elements, and what frees its resources. The root goes round the ranks.
func (r *rank) operation(name string, n int) (call func(root int), free func()) {
	if name == "halo" { // a ring of two blocks of two rows each
		grid := must(r.Cart([]int{2}, []bool{true}))
		halo := must(collective.NewHalo[float32](grid, []int{2, n}, 1))
		return func(int) { check(halo.Exchange(r.in[:4*n])) }, func() { check(halo.Close()) }
	}
	for _, family := range []func(int) map[string]func(int){r.messages, r.collectives, r.communicators, r.values} {
		if call := family(n)[name]; call != nil {
			return call, func() {}
		}
	}
	log.Fatalf("there is no operation %q", name)
	return nil, nil
}

func (r *rank) messages(n int) map[string]func(int) {
	c, peer, in, out := r.Comm, r.peer, r.in[:n], r.out[:n]
	oneWay := func(receive func()) func(int) {
		return func(root int) {
			switch r.self { // any further ranks stay idle
			case root & 1:
				check(collective.Send(c, in, peer, 0))
			case root&1 ^ 1:
				receive()
			}
		}
	}
	receive := func() { must(collective.Recv(c, out, peer, 0)) }
	requests := make([]*collective.Request, windowLength)
	post := func() []*collective.Request {
		requests[0] = must(collective.Irecv(c, out, peer, 0))
		requests[1] = must(collective.Isend(c, in, peer, 0))
		return requests[:2]
	}
	return map[string]func(int){
		"pingpong":  oneWay(receive),
		"wildcards": oneWay(func() { must(collective.Recv(c, out, collective.AnySource, collective.AnyTag)) }),
		"probe":     oneWay(func() { must(collective.Recv(c, out[:must(c.Probe(peer, 0)).Count], peer, 0)) }),
		"iprobe": oneWay(func() {
			for !ready(c.Iprobe(peer, 0)) {
			}
			receive()
		}),
		"recvslice": oneWay(func() {
			got, _, err := collective.RecvSlice[float32](c, peer, 0)
			check(err)
			out[0] = got[n-1]
		}),
		"sendrecv": func(int) { must(collective.Sendrecv(c, out, peer, 0, in, peer, 0)) },
		"replace":  func(int) { must(collective.Sendrecv(c, in, peer, 0, in, peer, 0)) },
		"waitall":  func(int) { check(collective.WaitAll(post()...)) },
		"waitany": func(int) {
			for range post() {
				i, _, err := collective.WaitAny(requests[:2]...)
				check(err)
				requests[i] = nil
			}
		},
		"test": func(int) {
			for _, request := range post() {
				for !ready(request.Test()) {
				}
			}
		},
		"cancel": func(int) {
			if must(collective.Irecv(c, r.out[:1], peer, 0)).Cancel() {
				r.out[0] = 1
			}
		},
		"window": func(root int) {
			for i := range requests {
				if root == r.self {
					requests[i] = must(collective.Isend(c, r.in[i*n:][:n], peer, i))
				} else {
					requests[i] = must(collective.Irecv(c, r.out[i*n:][:n], peer, i))
				}
			}
			check(collective.WaitAll(requests...))
		},
	}
}

func ready(done bool, _ collective.Status, err error) bool { return must(done, err) }

func add(dst, a, b []float32) {
	for i := range dst {
		dst[i] = a[i] + b[i]
	}
}

func (r *rank) collectives(n int) map[string]func(int) {
	const sum = collective.Sum
	all := min(r.Size()*n, room)
	c, in, out, ins, outs := r.Comm, r.in[:n], r.out[:n], r.in[:all], r.out[:all]
	// In the v forms rank 1's block is half as long as rank 0's.
	counts := []int{n, n / 2}
	own, total := counts[r.self&1], n+n/2
	owns := []int{own, own}
	wait := func(request *collective.Request, err error) { must(must(request, err).Wait()) }
	return map[string]func(int){
		"barrier":        func(int) { check(c.Barrier()) },
		"bcast":          func(root int) { check(collective.Bcast(c, in, root)) },
		"reduce":         func(root int) { check(collective.Reduce(c, out, in, sum, root)) },
		"allreduce":      func(int) { check(collective.Allreduce(c, out, in, sum)) },
		"allgather":      func(int) { check(collective.Allgather(c, outs, in)) },
		"alltoall":       func(int) { check(collective.Alltoall(c, outs, ins)) },
		"gather":         func(root int) { check(collective.Gather(c, outs, in, root)) },
		"scatter":        func(root int) { check(collective.Scatter(c, out, ins, root)) },
		"reducescatter":  func(int) { check(collective.ReduceScatter(c, out, ins, sum)) },
		"scan":           func(int) { check(collective.Scan(c, out, in, sum)) },
		"exscan":         func(int) { check(collective.Exscan(c, out, in, sum)) },
		"gatherv":        func(root int) { check(collective.Gatherv(c, outs[:total], in[:own], counts, root)) },
		"scatterv":       func(root int) { check(collective.Scatterv(c, out[:own], ins[:total], counts, root)) },
		"allgatherv":     func(int) { check(collective.Allgatherv(c, outs[:total], in[:own], counts)) },
		"alltoallv":      func(int) { check(collective.Alltoallv(c, outs[:2*own], owns, ins[:total], counts)) },
		"allreduceone":   func(int) { r.out[0] = must(collective.AllreduceOne(c, r.in[1], sum)) },
		"allreducefunc":  func(int) { check(collective.AllreduceFunc(c, out, in, add)) },
		"reducefunc":     func(root int) { check(collective.ReduceFunc(c, out, in, add, root)) },
		"scanfunc":       func(int) { check(collective.ScanFunc(c, out, in, add)) },
		"maxloc":         func(int) { check(collective.AllreduceFunc(c, located(out), located(in), collective.MaxLoc)) },
		"ibarrier":       func(int) { wait(c.Ibarrier()) },
		"ibcast":         func(root int) { wait(collective.Ibcast(c, in, root)) },
		"iallreduce":     func(int) { wait(collective.Iallreduce(c, out, in, sum)) },
		"iallgather":     func(int) { wait(collective.Iallgather(c, outs, in)) },
		"ialltoall":      func(int) { wait(collective.Ialltoall(c, outs, ins)) },
		"ireducescatter": func(int) { wait(collective.IreduceScatter(c, out, ins, sum)) },
	}
}

// located views a buffer as pairs of 16 bytes, like MPI_DOUBLE_INT.
func located(buf []float32) []collective.Located[float64] {
	return unsafe.Slice((*collective.Located[float64])(unsafe.Pointer(unsafe.SliceData(buf))), len(buf)/4)
}

// communicators each make one, pass a barrier on it and close it.
func (r *rank) communicators(int) map[string]func(int) {
	use := func(c *collective.Comm, err error) {
		check(err)
		r.out[0] = float32(c.Size())
		check(c.Barrier())
		check(c.Close())
	}
	return map[string]func(int){
		"split":     func(int) { use(r.Split(0, r.peer)) },
		"splithost": func(int) { use(r.SplitHost()) },
		"dup":       func(int) { use(r.Dup()) },
		"cart": func(int) { // a grid has no communicator of its own to close
			r.out[0] = float32(must(r.Cart([]int{2, 1}, []bool{true, false})).Comm().Size())
			check(r.Barrier())
		},
	}
}

type record struct {
	Name string
	Step int
	Data []float32
}

// values each keep the last element that they have received, for the digest.
func (r *rank) values(n int) map[string]func(int) {
	c, own := r.Comm, record{"sample", 7, r.in[:n]}
	both, slices := []record{own, own}, [][]float32{own.Data, own.Data}
	keep := func(v record) { r.out[0] = v.Data[n-1] }
	return map[string]func(int){
		"sendvalue": func(root int) {
			if root == r.self {
				check(collective.SendValue(c, own, r.peer, 0))
				return
			}
			v, _, err := collective.RecvValue[record](c, r.peer, 0)
			keep(must(v, err))
		},
		"bcastvalue": func(root int) {
			v := own
			check(collective.BcastValue(c, &v, root))
			keep(v)
		},
		"scattervalues": func(root int) { keep(must(collective.ScatterValues(c, both, root))) },
		"gathervalues": func(root int) {
			if all := must(collective.GatherValues(c, own, root)); root == r.self {
				keep(all[r.peer])
			}
		},
		"allgathervalues": func(int) { keep(must(collective.AllgatherValues(c, own))[r.peer]) },
		"alltoallslices":  func(int) { r.out[0] = must(collective.AlltoallSlices(c, slices))[r.peer][n-1] },
	}
}
