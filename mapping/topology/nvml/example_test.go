package nvml_test

import (
	"fmt"
	"log"

	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

func ExampleDiscover() {
	m, err := nvml.Discover()
	if err != nil {
		log.Fatal(err)
	}
	for _, i := range m.UsableGPUs() {
		fmt.Println(m.GPUs[i].UUID, "is near CPUs", m.GPUs[i].CPUs)
	}
}
