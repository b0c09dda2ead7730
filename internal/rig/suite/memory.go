package suite

import (
	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A Call is any call of the library's. Its buffers are parts of the space that was given to Load. Reductions are sums.
type Call struct {
	Kind                 status.Kind
	Dst, Src             []int64
	DstCounts, SrcCounts []int
	Root                 int
	From, RecvTag        int
	To, SendTag          int
}

// A Memory makes calls on one rank, with buffers on the host or on a GPU. Its calls may be queued, and then return no Status.
type Memory interface {
	Rank() int
	Size() int
	// Load gives it the space in which the buffers of the next calls lie.
	Load(space []int64) error
	Do(Call) (*collective.Request, collective.Status, error)
	// Unload finishes the calls, and leaves their results in the space.
	Unload() error
}

// Host returns the Memory of package collective.
func Host(c *collective.Comm) Memory { return host{c} }

type host struct{ *collective.Comm }

func (host) Load([]int64) error { return nil }
func (host) Unload() error      { return nil }

func (h host) Do(k Call) (r *collective.Request, s collective.Status, err error) {
	c := h.Comm
	switch k.Kind {
	case status.Send:
		err = collective.Send(c, k.Src, k.To, k.SendTag)
	case status.Recv:
		s, err = collective.Recv(c, k.Dst, k.From, k.RecvTag)
	case status.Sendrecv:
		s, err = collective.Sendrecv(c, k.Dst, k.From, k.RecvTag, k.Src, k.To, k.SendTag)
	case status.Isend:
		r, err = collective.Isend(c, k.Src, k.To, k.SendTag)
	case status.Irecv:
		r, err = collective.Irecv(c, k.Dst, k.From, k.RecvTag)
	case status.Barrier:
		err = c.Barrier()
	case status.Bcast:
		err = collective.Bcast(c, k.Dst, k.Root)
	case status.Scatter:
		err = collective.Scatter(c, k.Dst, k.Src, k.Root)
	case status.Scatterv:
		err = collective.Scatterv(c, k.Dst, k.Src, k.SrcCounts, k.Root)
	case status.Gather:
		err = collective.Gather(c, k.Dst, k.Src, k.Root)
	case status.Gatherv:
		err = collective.Gatherv(c, k.Dst, k.Src, k.DstCounts, k.Root)
	case status.Allgather:
		err = collective.Allgather(c, k.Dst, k.Src)
	case status.Allgatherv:
		err = collective.Allgatherv(c, k.Dst, k.Src, k.DstCounts)
	case status.Alltoall:
		err = collective.Alltoall(c, k.Dst, k.Src)
	case status.Alltoallv:
		err = collective.Alltoallv(c, k.Dst, k.DstCounts, k.Src, k.SrcCounts)
	case status.Reduce:
		err = collective.Reduce(c, k.Dst, k.Src, collective.Sum, k.Root)
	case status.Allreduce:
		err = collective.Allreduce(c, k.Dst, k.Src, collective.Sum)
	case status.ReduceScatter:
		err = collective.ReduceScatter(c, k.Dst, k.Src, collective.Sum)
	case status.Scan:
		err = collective.Scan(c, k.Dst, k.Src, collective.Sum)
	case status.Exscan:
		err = collective.Exscan(c, k.Dst, k.Src, collective.Sum)
	default:
		panic("the suite has no " + k.Kind.String())
	}
	return r, s, err
}
