package prepare

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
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
