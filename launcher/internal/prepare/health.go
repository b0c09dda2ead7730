package prepare

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	policy "github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// linkTestLifetime is how long one test of the network serves. A restart with no pause thus uses the test of its verdict.
const linkTestLifetime = 2 * time.Second

// health is what a job has learned about its hardware from its failures.
type health struct {
	lostGPUs    map[string]bool // by UUID
	brokenLinks []blame.BrokenLink
	linksTested time.Time
}

// rediscover refreshes the hosts' descriptions, and remembers the GPUs that are faulty or gone.
// Such a GPU stays out of the job, although it may seem healthy again later.
func (hw *health) rediscover(ctx context.Context, hosts []*pool.Host) {
	before := make([]*topology.Machine, len(hosts))
	for i, h := range hosts {
		before[i] = h.Description().Machine
	}
	pool.Rediscover(ctx, hosts)
	for i, h := range hosts {
		for _, gpu := range before[i].GPUs {
			healthy := func(now topology.GPU) bool { return now.UUID == gpu.UUID && now.Fault == "" }
			if gpu.UUID != "" && (gpu.Fault != "" || !slices.ContainsFunc(h.Description().Machine.GPUs, healthy)) {
				hw.lostGPUs[gpu.UUID] = true
			}
		}
	}
}

func (hw *health) usesLostGPU(plan *mapping.Plan) bool {
	return slices.ContainsFunc(plan.Ranks, func(rank mapping.Rank) bool {
		return slices.ContainsFunc(rank.GPUs, func(gpu mapping.GPU) bool { return hw.lostGPUs[gpu.UUID] })
	})
}

// recovered returns the indexes of a host's GPUs that were lost, and show no fault at present.
func (hw *health) recovered(h *pool.Host) (indexes []int) {
	for _, gpu := range h.Description().Machine.GPUs {
		if hw.lostGPUs[gpu.UUID] && gpu.Fault == "" {
			indexes = append(indexes, gpu.Index)
		}
	}
	return indexes
}

// testLinks returns the hosts that are cut off from the others, the worst last.
func (hw *health) testLinks(ctx context.Context, hosts []*pool.Host) []blame.BrokenLink {
	if time.Since(hw.linksTested) > linkTestLifetime {
		probe := hostset.OpenProbe(ctx, hosts)
		defer probe.Close()
		// PyTorch and MPI use only a peer's best address, so it does not help that another works.
		hw.brokenLinks, hw.linksTested = cutOffHosts(probe.Run(ctx, 1)), time.Now()
	}
	return slices.Clone(hw.brokenLinks)
}

// cutOffHosts returns a few hosts without which no connection fails. A broken connection has two ends, so it
// takes the host with the most failures, and repeats that for the failures that are left. The worst host comes last.
func cutOffHosts(results []hostset.ProbeResult) []blame.BrokenLink {
	failed := slices.DeleteFunc(slices.Clone(results), func(r hostset.ProbeResult) bool { return r.Problem == "" })
	if len(failed) == len(results) { // a firewall may block every probe, and then no host is more suspect than another
		return nil
	}
	var broken []blame.BrokenLink
	for len(failed) > 0 {
		counts, worst := map[*pool.Host]int{}, failed[0].To
		for _, r := range failed {
			for _, end := range []*pool.Host{r.To, r.From} {
				counts[end]++
				if counts[end] > counts[worst] {
					worst = end
				}
			}
		}
		involved := func(r hostset.ProbeResult) bool { return r.From == worst || r.To == worst }
		example := failed[slices.IndexFunc(failed, involved)]
		text := fmt.Sprintf("%v cannot reach %v (%s)", example.From, example.To, example.Problem)
		broken = slices.Insert(broken, 0, blame.BrokenLink{Host: worst.Number, Example: text})
		failed = slices.DeleteFunc(failed, involved)
	}
	return broken
}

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
