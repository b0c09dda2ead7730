package launcher_test

import (
	"context"
	"log"
	"os"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/mapping"
)

func ExampleRun() {
	launcher.ServeIfAgent() // first in main

	hosts, err := hostfile.ParseList("a:2,b:1")
	if err != nil {
		log.Fatal(err)
	}
	err = launcher.Run(context.Background(), launcher.Job{
		Programs:  []launcher.Program{{Args: []string{"sh", "-c", "echo rank $GORUN_RANK on $GORUN_HOST"}}},
		Placement: mapping.Request{Hosts: hosts, Policy: mapping.Policy{NoGPU: true}},
		Method:    launcher.MethodLocal, // leave this out to reach the hosts by SSH
		Stdout:    os.Stdout,
	})
	if err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// rank 0 on a
	// rank 1 on a
	// rank 2 on b
}
