package prepare

import (
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

func TestBoundRanksStayWithinTheQuota(t *testing.T) {
	cpus, _ := topology.ParseCPUSet("0-127")
	for _, c := range []struct{ quota, ranks, bound, want int }{
		{quota: 8, ranks: 2, bound: 64, want: 4},
		{quota: 8, ranks: 2, bound: 1, want: 1},
		{quota: 2, ranks: 8, bound: 16, want: 1},
		{quota: 128, ranks: 2, bound: 100, want: 100}, // no quota, and an uneven pin
	} {
		host := &pool.Description{Ready: wire.Ready{Quota: c.quota}, Machine: &topology.Machine{CPUs: cpus}}
		if got := withinQuota(c.bound, host, c.ranks); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
