package wire

import "github.com/gorun-hpc/gorun/launcher/internal/health"

// Findings are new signs of trouble in the GPUs of an attempt's ranks, or in the host's network ports. They are sent as
// they are noticed. When an attempt is stopped for a reason, every agent looks once more, and sends what it finds before
// OutputDone.
type Findings struct{ Findings []health.Finding }

// CheckHealth asks the agent to run a site's own test, while no rank runs. It is a question, answered by HealthChecked.
type CheckHealth struct {
	Command string   // for sh
	GPUs    []string // the UUIDs of the job's NVIDIA GPUs on the host, to which the command is limited if there are any
}

// HealthChecked says how a CheckHealth failed, or is zero.
type HealthChecked struct{ Problem string }
