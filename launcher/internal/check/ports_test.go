package check

import (
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

func TestPortIsJudgedByItsPeers(t *testing.T) {
	host := func(down ...string) *topology.Machine {
		m := &topology.Machine{}
		for _, name := range []string{"eth0", "mlx5_0", "mlx5_1"} {
			m.NICs = append(m.NICs, topology.NIC{Names: []string{name}, RDMA: name != "eth0", Down: slices.Contains(down, name)})
		}
		return m
	}
	found := downPorts([]*topology.Machine{host("eth0"), host("mlx5_0", "mlx5_1"), host("mlx5_1")})
	if len(found[0])+len(found[2]) != 0 || len(found[1]) != 1 || found[1][0].Port != "mlx5_0" {
		t.Errorf("want only mlx5_0 of the second host, got %+v", found)
	}
	if alone := downPorts([]*topology.Machine{host("mlx5_0")}); alone[0] != nil {
		t.Errorf("a host with no peers has %+v", alone)
	}
}
