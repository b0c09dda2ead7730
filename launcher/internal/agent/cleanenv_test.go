package agent

import (
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

func TestCUDAIsAtRiskOnlyIfTheVariablesHideAGPU(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		hostGPUs      int
		torch, atRisk bool
	}{{2, false, true}, {2, true, false}, {3, true, true}} {
		s := &step{host: &host{}}
		s.host.machine = &topology.Machine{GPUs: make([]topology.GPU, c.hostGPUs)}
		s.host.resolver.Setup = &wire.Setup{Torch: c.torch}
		for position := range 2 {
			s.ranks = append(s.ranks, &rank{Rank: wire.Rank{GPUs: []wire.GPU{{Position: position}}}})
		}
		if got := s.librariesAtRisk(s.ranks[0])&environ.CUDA != 0; got != c.atRisk {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
