package collective_test

import (
	"encoding/json"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/rig/suite"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

const gpusPerSwitch = 4

func twoSwitches(t *testing.T) json.RawMessage {
	m := topology.Machine{Bridges: []topology.Bridge{{Device: topology.Device{PCI: "0000:00"}}}}
	for s := range 2 {
		bridge := topology.Device{PCI: fmt.Sprintf("0000:%d0:00.0", s+1), Parent: "0000:00", Bandwidth: 16}
		m.Bridges = append(m.Bridges, topology.Bridge{Device: bridge, Switch: true})
		for i := range gpusPerSwitch {
			device := topology.Device{PCI: fmt.Sprintf("0000:%d%d:00.0", s+1, i+2), Parent: bridge.PCI, Bandwidth: 16}
			m.GPUs = append(m.GPUs, topology.GPU{Index: len(m.GPUs), Ordinal: len(m.GPUs), Vendor: topology.NVIDIA, Device: device})
		}
	}
	text, err := json.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestRoutesKeepTrafficInsideSwitches(t *testing.T) {
	machine, gpuOf := twoSwitches(t), []int{0, 5, 6, 3, 4, 1, 2, 7}
	for _, placement := range []string{"aaaaaaaa", "aaaaaaaabbbbbbbb"} {
		for forced, checked := range map[string]algotable.Collective{"allreduce=ring": algotable.Allreduce, "bcast=tree": algotable.Bcast, "reduce=tree": algotable.Reduce} {
			crossing := func(described bool) int64 {
				var total atomic.Int64
				job := forcing(t, jobOf(placement), forced)
				job.Adjust = func(m *bootstrap.Member, config *core.Config) {
					if described {
						m.Machine, m.GPUs = machine, gpuOf
					}
					config.Sent = func(from, to, bytes int) {
						if placement[from] == placement[to] && gpuOf[from%8]/gpusPerSwitch != gpuOf[to%8]/gpusPerSwitch {
							total.Add(int64(bytes))
						}
					}
				}
				mustRun(t, job, func(c *collective.Comm) error {
					return suite.Check(suite.Host(c), 8000, checked)
				})
				return total.Load()
			}
			if routed, inRankOrder := crossing(true), crossing(false); routed == 0 || 2*routed > inRankOrder {
				t.Errorf("%s on %s: %d bytes cross between switches when routed, and %d in rank order", forced, placement, routed, inRankOrder)
			}
		}
	}
}
