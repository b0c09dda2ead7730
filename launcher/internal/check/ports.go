package check

import (
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// downPorts returns, for each machine, the RDMA adapters that have no link although those of that name have one on at
// least half of the machines. One that is down on most is uncabled on purpose.
func downPorts(machines []*topology.Machine) [][]health.Finding {
	up, down := map[string]int{}, map[string]int{}
	for _, m := range machines {
		for _, nic := range m.NICs {
			if nic.Down {
				down[nic.Name()]++
			} else {
				up[nic.Name()]++
			}
		}
	}
	findings := make([][]health.Finding, len(machines))
	for i, m := range machines {
		for _, nic := range m.NICs {
			if nic.RDMA && nic.Down && up[nic.Name()] >= down[nic.Name()] {
				f := health.New(health.PortIsDown, "")
				f.Port = nic.Name()
				findings[i] = append(findings[i], f)
			}
		}
	}
	return findings
}
