package wire

import "github.com/gorun-hpc/gorun/launcher/internal/health"

// Findings are new signs of trouble in the GPUs of an attempt's ranks, or in the host's network ports. They are sent as
// they are noticed. When an attempt is stopped for a reason, every agent looks once more, and sends what it finds before
// OutputDone.
type Findings struct{ Findings []health.Finding }
