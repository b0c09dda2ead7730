package launcher

import (
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/mapping"
)

// A suspect is hardware that a restart avoids if the job fits without it.
type suspect struct {
	supervisor.Hardware
	reason string // continues "avoiding node2, "
}

// findSuspects tests the network between hosts, and reads the history of failures. The strongest suspicion comes last.
func (p *preparer) findSuspects(hosts []*pool.Host, blamed []*supervisor.Hardware) []suspect {
	probe := openProbe(p.session.ctx, hosts)
	defer probe.close()
	// PyTorch and MPI use only a peer's best address, so it does not help that another works.
	cutOff := cutOffHosts(probe.run(p.session.ctx, 1))

	// Any rank may be the first to notice a broken link, so a failure that one explains says nothing about that rank.
	active := p.activeHosts()
	if slices.ContainsFunc(cutOff, func(s suspect) bool { return active[p.session.pool.Hosts()[s.Host]] }) {
		p.failedByNetwork = append(p.failedByNetwork, len(blamed)-1)
	}
	blamed = slices.Clone(blamed)
	for _, attempt := range p.failedByNetwork {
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
func cutOffHosts(results []probeResult) []suspect {
	failed := slices.DeleteFunc(slices.Clone(results), func(r probeResult) bool { return r.problem == "" })
	if len(failed) == len(results) { // a firewall that lets no probe through tells no host from another
		return nil
	}
	var suspects []suspect
	for len(failed) > 0 {
		counts, worst := map[*pool.Host]int{}, failed[0].to
		for _, r := range failed {
			for _, end := range []*pool.Host{r.to, r.from} {
				counts[end]++
				if counts[end] > counts[worst] {
					worst = end
				}
			}
		}
		involved := func(r probeResult) bool { return r.from == worst || r.to == worst }
		example := failed[slices.IndexFunc(failed, involved)]
		reason := fmt.Sprintf("whose network link has failed: %v cannot reach %v (%s)", example.from, example.to, example.problem)
		suspects = slices.Insert(suspects, 0, suspect{supervisor.Hardware{Host: worst.Number}, reason})
		failed = slices.DeleteFunc(failed, involved)
	}
	return suspects
}
