package pool

import (
	"context"

	"github.com/gorun-hpc/gorun/launcher/internal/transfer"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// Stage makes every host get a source's files before it is ready. It must be called before a host is added, or under DelaySetup.
func (p *Pool) Stage(files *transfer.Source) { p.files.Store(files) }

// DelaySetup lets hosts log in, but sends their agents nothing until end is called. It must be called before a host is added.
func (p *Pool) DelaySetup() (end func()) {
	p.delays.Add(1)
	return p.delays.Done
}

// StagedNames is as [transfer.Source.NamesFrom], or nil if nothing is staged.
func (p *Pool) StagedNames(dir string) map[string]bool {
	if files := p.files.Load(); files != nil {
		return files.NamesFrom(dir)
	}
	return nil
}

// Staged returns how many bytes of files have arrived, of those that hosts have asked for.
func (p *Pool) Staged() (received, expected int64) {
	if files := p.files.Load(); files != nil {
		return files.Progress()
	}
	return 0, 0
}

func (h *Host) staging() *wire.Staging {
	if files := h.pool.files.Load(); files != nil {
		return files.Staging(h.String())
	}
	return nil
}

// serveFiles passes a message from the agent's transfer.Receiver on to the source.
func (h *Host) serveFiles(ctx context.Context, message wire.ToLauncher) {
	if files := h.pool.files.Load(); files != nil {
		files.Handle(ctx, h.conn.Load().LauncherEnd, message)
	}
}

// noteStaging remembers a host that needs no files.
func (h *Host) noteStaging(ready wire.Ready) {
	if files := h.pool.files.Load(); files != nil && ready.Problem.Status == 0 && ready.WorkDir == "" {
		files.SetInPlace(h.String())
	}
}
