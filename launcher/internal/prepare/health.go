package prepare

import (
	"context"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// health is what a job has learned about its hardware from its failures.
type health struct {
	lostGPUs        map[string]bool // by UUID
	failedByNetwork []int           // the attempts after which one of their hosts was found cut off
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

// A suspect is hardware that a restart avoids if the job fits without it.
type suspect struct {
	supervisor.Hardware
	reason string // continues "avoiding node2, "
}

// findSuspects tests the network between hosts, and reads the history of failures. The strongest suspicion comes last.
func (hw *health) findSuspects(ctx context.Context, hosts []*pool.Host, last placement, blamed []*supervisor.Hardware) []suspect {
	probe := hostset.OpenProbe(ctx, hosts)
	defer probe.Close()
	// PyTorch and MPI use only a peer's best address, so it does not help that another works.
	cutOff := cutOffHosts(probe.Run(ctx, 1))

	// Any rank may be the first to notice a broken link. A failure that a broken link explains is not held against that rank.
	isCutOff := func(h *pool.Host) bool {
		return slices.ContainsFunc(cutOff, func(s suspect) bool { return s.Host == h.Number })
	}
	if slices.ContainsFunc(last.active, isCutOff) {
		hw.failedByNetwork = append(hw.failedByNetwork, len(blamed)-1)
	}
	blamed = slices.Clone(blamed)
	for _, attempt := range hw.failedByNetwork {
		blamed[attempt] = nil
	}
	return append(repeatedlyBlamed(blamed), cutOff...)
}

// repeatedlyBlamed returns, oldest first, the GPUs on which two attempts in a row failed, and the hosts on which
// two in a row failed with different GPUs.
func repeatedlyBlamed(blamed []*supervisor.Hardware) []suspect {
	var suspects []suspect
	for i := 1; i < len(blamed); i++ {
		if blamed[i-1] == nil || blamed[i] == nil || blamed[i-1].Host != blamed[i].Host {
			continue
		}
		hardware := *blamed[i]
		if !sameHardware(*blamed[i-1], hardware) {
			hardware.GPUs = nil
		}
		suspects = slices.DeleteFunc(suspects, func(s suspect) bool { return sameHardware(s.Hardware, hardware) })
		suspects = append(suspects, suspect{hardware, "where the job failed twice in a row"})
	}
	return suspects
}

func sameHardware(a, b supervisor.Hardware) bool {
	return a.Host == b.Host && slices.EqualFunc(a.GPUs, b.GPUs, func(a, b mapping.GPU) bool {
		return a.UUID == b.UUID && (a.UUID != "" || a.Index == b.Index)
	})
}

// cutOffHosts returns a few hosts without which no connection fails. A broken connection has two ends, so it
// takes the host with the most failures, and repeats that for the failures that are left. The worst host comes last.
func cutOffHosts(results []hostset.ProbeResult) []suspect {
	failed := slices.DeleteFunc(slices.Clone(results), func(r hostset.ProbeResult) bool { return r.Problem == "" })
	if len(failed) == len(results) { // a firewall may block every probe, and then no host is more suspect than another
		return nil
	}
	var suspects []suspect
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
		reason := fmt.Sprintf("whose network link has failed: %v cannot reach %v (%s)", example.From, example.To, example.Problem)
		suspects = slices.Insert(suspects, 0, suspect{supervisor.Hardware{Host: worst.Number}, reason})
		failed = slices.DeleteFunc(failed, involved)
	}
	return suspects
}
