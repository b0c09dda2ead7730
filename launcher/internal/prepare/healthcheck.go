package prepare

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	policy "github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// slowHealthCheck is how long --health-check may take before the user is told what the job is waiting for.
const slowHealthCheck = 5 * time.Second

// errUnhealthy says that a host has failed --health-check, and been given that as its problem. The next plan either does
// without the host, or refuses the job and names the problem.
var errUnhealthy = errors.New("a host has failed --health-check")

// checkHealth runs --health-check on those of a plan's hosts that have yet to pass it for this attempt.
func (p *Preparer) checkHealth(placed placement) error {
	if p.placer.job.HealthCheck == "" {
		return nil
	}
	hosts := slices.DeleteFunc(slices.Clone(placed.active), func(h *pool.Host) bool { return p.healthy[h] })
	problems, err := p.placer.RunHealthCheck(hosts, placed.nvidiaGPUs())
	for i, problem := range problems {
		p.healthy[hosts[i]] = problem == ""
		if problem != "" {
			hosts[i].Fail(wire.Problem{Status: wire.StatusUsage, Text: problem}) // not that of a lost host, which a sweep would try again
			err = errUnhealthy
		}
	}
	return err
}

// nvidiaGPUs returns the UUIDs of the NVIDIA GPUs that the plan gives out on each host.
func (p placement) nvidiaGPUs() map[*pool.Host][]string {
	uuids := map[*pool.Host][]string{}
	for i, h := range p.hosts {
		for _, rank := range p.plan.Hosts[i].Ranks {
			for _, gpu := range p.plan.Ranks[rank].GPUs {
				isNVIDIA := func(found topology.GPU) bool { return found.UUID == gpu.UUID && found.Vendor == topology.NVIDIA }
				if gpu.UUID != "" && !slices.Contains(uuids[h], gpu.UUID) && slices.ContainsFunc(h.Description().Machine.GPUs, isNVIDIA) {
					uuids[h] = append(uuids[h], gpu.UUID)
				}
			}
		}
	}
	return uuids
}

// RunHealthCheck runs --health-check on hosts that are ready, all at once, and returns the problem of each or "".
// On a host that is listed in gpus, the command sees only those. Without the flag it returns nil.
func (p *Placer) RunHealthCheck(hosts []*pool.Host, gpus map[*pool.Host][]string) ([]string, error) {
	if p.job.HealthCheck == "" {
		return nil, nil
	}
	problems, answered := make([]string, len(hosts)), make([]atomic.Bool, len(hosts))
	defer jobclock.AfterFunc(slowHealthCheck, func() {
		var slow event.SlowHealthCheck
		for i, h := range hosts {
			if !answered[i].Load() {
				slow.Hosts = append(slow.Hosts, h.String())
			}
		}
		p.emit(slow)
	}).Stop()
	var asking sync.WaitGroup
	for i, h := range hosts {
		asking.Go(func() {
			defer answered[i].Store(true)
			answer, err := pool.Ask[wire.HealthChecked](p.ctx, h, wire.CheckHealth{Command: p.job.HealthCheck, GPUs: gpus[h]})
			if err != nil {
				problems[i] = err.Error()
			} else if answer.Problem != "" {
				finding := policy.New(policy.HealthCheckFailed, answer.Problem)
				problems[i] = finding.Text() + "; " + finding.Remedy
			}
		})
	}
	asking.Wait()
	if p.ctx.Err() != nil {
		return nil, event.Interruption(p.ctx)
	}
	return problems, nil
}
