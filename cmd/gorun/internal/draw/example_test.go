package draw_test

import (
	"log"
	"os"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/draw"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

func ExampleText() {
	cpu0, cpu1 := topology.NewCPUSet(0), topology.NewCPUSet(1)
	m := &topology.Machine{Name: "laptop", CPUs: cpu0.Union(cpu1), Cores: []topology.Core{{CPUs: cpu0}, {CPUs: cpu1}}}
	if err := draw.Text(os.Stdout, m, []draw.Rank{{Rank: 0, CPUs: cpu1}}); err != nil {
		log.Fatal(err)
	}
	// Output:
	// laptop  2 cores, 2 threads, 0 GPUs
	// └─ 2 cores
	//
	// Rank  CPUs  GPUs  NIC
	// 0     1     -     -
}
