package event

import (
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
)

// HealthFinding is a sign of trouble in the hardware of a running job. It ends nothing by itself.
type HealthFinding struct {
	Host    string
	Finding health.Finding
}

func (e HealthFinding) Text() string { return note("%s", e.Finding.Advise(e.Host)) }

// SlowHealthCheck says what a job that has yet to start is waiting for.
type SlowHealthCheck struct{ Hosts []string }

func (e SlowHealthCheck) Text() string {
	return note("waiting for --health-check on %s", text.List(e.Hosts))
}
