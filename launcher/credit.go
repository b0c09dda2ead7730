package launcher

import (
	"context"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// The output of all hosts together may hold outputBudget in the launcher, within these bounds for each.
	outputBudget    = 32 << 20
	minOutputWindow = 32 << 10
	maxOutputWindow = 1 << 20
	// longLineBudget is the room, beside that, which hosts borrow for long lines.
	longLineBudget = 16 << 20
)

func outputWindow(hosts int) int {
	return min(max(outputBudget/hosts, minOutputWindow), maxOutputWindow)
}

// show hands output on, and returns its credit once it is written. It never blocks.
func (s *session) show(h *host, o *wire.Output) {
	if o.IsLong() {
		s.out.Write(o.Rank, o.Stderr, o.Data, h.repay)
		return
	}
	cost := int64(o.Cost())
	s.out.Write(o.Rank, o.Stderr, o.Data, func() {
		if h.owed.Add(cost) >= int64(s.setup.OutputWindow/4) {
			h.send(wire.Down{Credit: int(h.owed.Swap(0))})
		}
	})
}

// lend sets room aside for a host's next long line, until that is written or ctx ends. It never blocks.
func (s *session) lend(ctx context.Context, h *host, bytes int) {
	ctx, h.repay = context.WithCancel(ctx)
	room := int64(min(bytes, longLineBudget))
	go func() {
		if s.longLines.Acquire(ctx, room) == nil {
			h.send(wire.Down{Lent: true})
			context.AfterFunc(ctx, func() { s.longLines.Release(room) })
		}
	}()
}
