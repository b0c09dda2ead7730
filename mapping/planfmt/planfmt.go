// Package planfmt prints a plan: as a summary, a table, JSON or a mapping file, or as its changes from an earlier plan.
package planfmt

import "github.com/gorun-hpc/gorun/mapping"

const outputBuffer = 64 << 10

func hostsWithRanks(p *mapping.Plan) []*mapping.Host {
	hosts := make([]*mapping.Host, 0, len(p.Hosts))
	for i := range p.Hosts {
		if len(p.Hosts[i].Ranks) > 0 {
			hosts = append(hosts, &p.Hosts[i])
		}
	}
	return hosts
}

// sharesGPUs reports whether two ranks have the same GPU.
func sharesGPUs(p *mapping.Plan) bool {
	uuids := map[string]bool{}
	var takenOn []int // for each index, one more than the last host on which it was given
	for i := range p.Hosts {
		for _, rank := range p.Hosts[i].Ranks {
			for _, g := range p.Ranks[rank].GPUs {
				for len(takenOn) <= g.Index {
					takenOn = append(takenOn, 0)
				}
				if takenOn[g.Index] == i+1 || uuids[g.UUID] {
					return true
				}
				takenOn[g.Index] = i + 1
				if g.UUID != "" {
					uuids[g.UUID] = true
				}
			}
		}
	}
	return false
}

// A hostClaim is what another job holds, and on which host.
type hostClaim struct {
	Host string `json:"host"`
	Port int    `json:"port,omitempty"`
	mapping.Claim
}

func inUse(p *mapping.Plan) []hostClaim {
	var list []hostClaim
	for i := range p.Hosts {
		h := &p.Hosts[i]
		for _, other := range h.InUse() {
			list = append(list, hostClaim{h.Name, h.Port, other})
		}
	}
	return list
}
