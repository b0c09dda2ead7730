package mapping_test

import (
	"testing"

	. "github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

func TestIdleGPUsAreShownAfterTheJobs(t *testing.T) {
	shared := func(name string) Node {
		node := live(name, 8)
		node.Use = []topology.Use{{Busy: true}, {}, {Busy: true, Light: true}}
		node.Claims = []Claim{{Holder: "bob", GPUs: []int{3}}, {Holder: "eve", GPUs: []int{4}, Reserved: true}}
		node.Env = map[string]string{cudaVisible: "0,1,2,3,4,5,7"}
		return node
	}
	show := Policy{Torch: true, ShowIdleGPUs: true, GPUIDs: GPUIDsIndex}
	counted := show
	counted.GPUsPerRank = 1
	runScenarios(t, variables(cudaVisible), []scenario{
		{name: "none that others use, hold or wait for", ranks: 1, policy: show, nodes: shared, want: "1,5,7"},
		{name: "none if the user has counted them", ranks: 1, policy: counted, nodes: shared, want: "1"},
	})
}
