package gpu_test

import (
	"cmp"
	"errors"
	"unsafe"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	"github.com/gorun-hpc/gorun/internal/rig/suite"
	"github.com/gorun-hpc/gorun/internal/status"
)

// deviceMemory is the suite.Memory of package gpu. With a stream, everything from Load to Unload is queued.
type deviceMemory struct {
	*gpu.Comm
	stream    *gpu.Stream
	whole     gpu.Buffer[int64]
	device    *gpu.Device
	space     []int64
	allocated []gpu.Buffer[int64]
}

func (m *deviceMemory) Load(space []int64) (err error) {
	if m.whole.Len() < len(space) {
		if m.whole, err = gpu.Alloc[int64](m.device, 2*len(space)); err != nil {
			return err
		}
		m.allocated = append(m.allocated, m.whole)
	}
	m.space = space
	if m.stream == nil {
		return m.mirror(space).CopyFrom(space)
	}
	return m.mirror(space).CopyFromOn(m.stream, space)
}

func (m *deviceMemory) Unload() error {
	if m.stream == nil {
		return m.mirror(m.space).CopyTo(m.space)
	}
	return cmp.Or(m.mirror(m.space).CopyToOn(m.stream, m.space), m.stream.Wait())
}

// mirror returns where a part of the space is on the device.
func (m *deviceMemory) mirror(part []int64) gpu.Buffer[int64] {
	if len(part) == 0 {
		return gpu.Buffer[int64]{}
	}
	at := int(uintptr(unsafe.Pointer(&part[0]))-uintptr(unsafe.Pointer(&m.space[0]))) / 8
	return m.whole.Slice(at, at+len(part))
}

func (m *deviceMemory) Do(k suite.Call) (r *collective.Request, s collective.Status, err error) {
	c, dst, src := m.Comm, m.mirror(k.Dst), m.mirror(k.Src)
	if m.stream != nil {
		c = c.On(m.stream)
	}
	switch k.Kind {
	case status.Send:
		err = gpu.Send(c, src, k.To, k.SendTag)
	case status.Recv:
		s, err = gpu.Recv(c, dst, k.From, k.RecvTag)
	case status.Sendrecv:
		s, err = gpu.Sendrecv(c, dst, k.From, k.RecvTag, src, k.To, k.SendTag)
	case status.Isend:
		r, err = gpu.Isend(c, src, k.To, k.SendTag)
	case status.Irecv:
		r, err = gpu.Irecv(c, dst, k.From, k.RecvTag)
	case status.Barrier:
		err = c.Barrier()
	case status.Bcast:
		err = gpu.Bcast(c, dst, k.Root)
	case status.Scatter:
		err = gpu.Scatter(c, dst, src, k.Root)
	case status.Scatterv:
		err = gpu.Scatterv(c, dst, src, k.SrcCounts, k.Root)
	case status.Gather:
		err = gpu.Gather(c, dst, src, k.Root)
	case status.Gatherv:
		err = gpu.Gatherv(c, dst, src, k.DstCounts, k.Root)
	case status.Allgather:
		err = gpu.Allgather(c, dst, src)
	case status.Allgatherv:
		err = gpu.Allgatherv(c, dst, src, k.DstCounts)
	case status.Alltoall:
		err = gpu.Alltoall(c, dst, src)
	case status.Alltoallv:
		err = gpu.Alltoallv(c, dst, k.DstCounts, src, k.SrcCounts)
	case status.Reduce:
		err = gpu.Reduce(c, dst, src, collective.Sum, k.Root)
	case status.Allreduce:
		err = gpu.Allreduce(c, dst, src, collective.Sum)
	case status.ReduceScatter:
		err = gpu.ReduceScatter(c, dst, src, collective.Sum)
	case status.Scan:
		err = gpu.Scan(c, dst, src, collective.Sum)
	case status.Exscan:
		err = gpu.Exscan(c, dst, src, collective.Sum)
	default:
		panic("a GPU has no " + k.Kind.String())
	}
	return r, s, err
}

// inEachMode runs a check with blocking calls, on a stream of the device's own, and on a wrapped one.
// Ranks take the modes in different orders, since any matches any other.
func inEachMode(c *gpu.Comm, d *gpu.Device, check func(m suite.Memory, round int) error) error {
	own, ownErr := d.NewStream()
	foreign, foreignErr := d.Driver().NewStream()
	if err := cmp.Or(ownErr, foreignErr); err != nil {
		return err
	}
	wrapped, err := d.WrapStream(foreign.Handle())
	m, streams := &deviceMemory{Comm: c, device: d}, []*gpu.Stream{nil, own, wrapped}
	for round := 0; round < len(streams) && err == nil; round++ {
		m.stream = streams[(round+c.Rank()/2)%len(streams)]
		err = check(m, round)
	}
	if err != nil {
		return err
	}
	err = c.Barrier()
	for _, buf := range m.allocated {
		err = errors.Join(err, buf.Free())
	}
	return errors.Join(err, own.Close(), wrapped.Close(), foreign.Close())
}

// checkCalls runs the suite's collectives that have the named algorithm, with the lengths shared out among the modes.
func checkCalls(c *gpu.Comm, d *gpu.Device, algorithm string, lengths ...int) error {
	return inEachMode(c, d, func(m suite.Memory, round int) error {
		share := lengths
		if !*thorough {
			share = []int{lengths[round%len(lengths)], lengths[len(lengths)-1]}
		}
		return suite.Run(m, algorithm, share, make([]int64, suite.Room(m, share)))
	})
}
