package pool

import (
	"context"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// The output of all hosts together may hold outputBudget in the launcher, within these bounds for each.
	outputBudget    = 32 << 20
	minOutputWindow = 32 << 10
	maxOutputWindow = 2 << 20
	// longLineBudget is further room, which hosts ask for one long line at a time.
	longLineBudget = 16 << 20
	// bulkOutput is the length of output that shows a rank to be printing as fast as it can.
	bulkOutput = 32 << 10
)

func outputWindow(hosts int) int {
	return min(max(outputBudget/max(hosts, 1), minOutputWindow), maxOutputWindow)
}

// show passes output on, and returns its credit once it has been written. It never blocks.
func (h *Host) show(step int, o wire.Output) {
	if len(o.Data) >= bulkOutput { // fewer reads wake the agent or the SSH server less often
		h.conn.Load().ReadAhead(h.window / 4)
	}
	if o.IsLong() {
		h.pool.options.Show(step, o, h.freeLongLine)
		return
	}
	cost := int64(o.Cost())
	h.pool.options.Show(step, o, func() {
		o.Recycle()
		if h.owed.Add(cost) >= int64(h.window/4) {
			h.Send(0, wire.Credit{Bytes: int(h.owed.Swap(0))})
		}
	})
}

// grantLongCredit reserves room for a host's next long line, until that is written or ctx ends. It never blocks.
func (h *Host) grantLongCredit(ctx context.Context, bytes int) {
	ctx, h.freeLongLine = context.WithCancel(ctx)
	room := int64(min(bytes, longLineBudget))
	go func() {
		if h.pool.longLines.Acquire(ctx, room) == nil {
			h.Send(0, wire.LongCredit{})
			context.AfterFunc(ctx, func() { h.pool.longLines.Release(room) })
		}
	}()
}
