package pool

import (
	"context"
	"io"
	"os"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// stagedPart is the unit of sending. Each host has one in memory at a time.
const stagedPart = 64 << 10

// sendFiles sends a host the files that it lacks. One that cannot be read arrives short, which the agent reports.
func (h *Host) sendFiles(ctx context.Context, missing []int) {
	files := h.pool.options.Setup.Files
	for _, i := range missing {
		h.pool.staged.total.Add(files[i].Size)
	}
	for _, i := range missing {
		if ctx.Err() != nil {
			return
		}
		if file, err := os.Open(files[i].Source); err == nil {
			h.sendParts(ctx, file)
			_ = file.Close()
		}
		h.Send(0, wire.FilePart{})
	}
}

func (h *Host) sendParts(ctx context.Context, file io.Reader) {
	for ctx.Err() == nil {
		part := make([]byte, stagedPart)
		n, _ := file.Read(part)
		if n == 0 {
			return
		}
		h.Send(0, wire.FilePart{Data: part[:n]})
		h.conn.Load().Flush(ctx)
		h.pool.staged.sent.Add(int64(n))
	}
}
