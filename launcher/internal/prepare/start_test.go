package prepare

import (
	"slices"
	"strconv"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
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

func TestOffLimitGPUs(t *testing.T) {
	machine := &topology.Machine{GPUs: []topology.GPU{
		0: {},                                          // a rank's
		1: {},                                          // shown to the ranks, as under torchrun's flags
		2: {},                                          // neither
		3: {Fault: "lost"},                             // it might hang a query
		4: {MIG: true, CardUUID: "a", DriverID: "1/0"}, // a rank's
		5: {MIG: true, CardUUID: "a", DriverID: "1/1"},
		6: {MIG: true, CardUUID: "a", DriverID: "2/0"},
		7: {MIG: true, CardUUID: "b", DriverID: "1/0"},
	}}
	for i := range machine.GPUs {
		machine.GPUs[i].Index, machine.GPUs[i].Vendor, machine.GPUs[i].UUID = i, topology.NVIDIA, strconv.Itoa(i)
	}
	plan := &mapping.Plan{Ranks: []mapping.Rank{{GPUs: []mapping.GPU{{Index: 0}}}, {GPUs: []mapping.GPU{{Index: 4}}}}}
	host := &mapping.Host{Ranks: []int{0, 1}, VisibleGPUs: &mapping.VisibleGPUs{Vendor: topology.NVIDIA, Idle: []mapping.GPU{{Index: 1}}}}
	b := &startBuilder{placement: placement{plan: plan}, job: &Job{}}
	if got, want := b.offLimitGPUs(host, machine), []int{1, 2, 6, 7}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
