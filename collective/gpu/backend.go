package gpu

import (
	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/device"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A deviceCall is a checked collective. Bcast has only dst, and buffers may share memory as on the host.
type deviceCall struct {
	kind       status.Kind
	op         reduce.Op
	element    reduce.Type
	root       int
	dst, src   extent
	dsts, srcs []extent // by rank, where counts divide a buffer
}

type extent struct {
	start cuda.Pointer
	bytes int
}

func extentOf(view []byte) extent { return extent{device.Address(view), len(view)} }

func extentsOf(views [][]byte) (extents []extent) {
	for _, view := range views {
		extents = append(extents, extentOf(view))
	}
	return extents
}

// perform carries out a collective whose turn has come, until the device's work is complete. The runner keeps any error.
func (c *communicator) perform(op *core.Collective, work *algorithm.Call) {
	runner := c.lane.Runner
	if c.nccl == nil || op.Kind == status.Barrier || op.Kind == status.Scan || op.Kind == status.Exscan {
		runner.Run(work, op.Root, op.Dst, op.Src)
		c.link.Finish()
		return
	}
	work.Algorithm = string(c.path) // for the profile
	runner.CheckAgreement(work, op.Root, op.Dst, op.Src)
	if runner.Group.Failed() {
		c.nccl.comm.Abort()
		return
	}
	c.device.cuda.BeginExternalWait()
	defer c.device.cuda.EndExternalWait()
	err := c.nccl.queue(&deviceCall{
		kind: op.Kind, op: op.Op, element: work.Type, root: op.Root,
		dst: extentOf(op.Dst), src: extentOf(op.Src), dsts: extentsOf(work.Dsts), srcs: extentsOf(work.Srcs),
	}, c.link.Stream())
	if err == nil {
		err = c.nccl.comm.Wait(c.link.Stream())
	}
	if err != nil {
		_ = runner.Group.FailCall(runner.Group.Call(), err) // first, so that the other ranks abort too
		c.nccl.comm.Abort()
	}
}
