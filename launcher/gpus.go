package launcher

import (
	"cmp"
	"context"
	"io"

	"github.com/gorun-hpc/gorun/launcher/internal/driver"
	"github.com/gorun-hpc/gorun/launcher/internal/gpuview"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
)

// GPUsOptions changes what [ShowGPUs] does. JSON chooses that format, and Watch keeps the view live until the context ends.
// Wait is how long a host may take to answer before it is shown as unreachable, and is 2 s by default.
type GPUsOptions = gpuview.Options

// ShowGPUs writes what every GPU of the job's hosts is doing, who holds it, and which jobs wait. It claims nothing.
// A host that cannot be reached is shown as such, and is an error only if all are.
func ShowGPUs(ctx context.Context, w io.Writer, job Job, options GPUsOptions) error {
	options.Wait = cmp.Or(options.Wait, gpuview.DefaultWait)
	return driver.Do(ctx, prepare.Job(job), func(s *driver.Session) error {
		contacts, err := s.Job.Placement.AllHosts()
		if err != nil {
			return err
		}
		return gpuview.Show(s.Ctx, w, s.Hosts, contacts, options)
	})
}
