package topology_test

import (
	"fmt"
	"log"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

func ExampleLoad() {
	m, err := topology.Load("testdata/server.json")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("GPU 5 is near CPUs", m.GPUs[5].CPUs, "and", m.NearestNICs(5)[0].Name())
	fmt.Println("to GPUs 4, 6 and 0:", m.Between(5, 4), m.Between(5, 6), m.Between(5, 0))
	// Output:
	// GPU 5 is near CPUs 24-47,72-95 and mlx5_2
	// to GPUs 4, 6 and 0: NV12 NODE SYS
}

func ExampleRouter() {
	m, err := topology.Load("testdata/server.json")
	if err != nil {
		log.Fatal(err)
	}
	// Ranks 0 and 2 have GPUs on one socket, and ranks 1 and 3 on the other.
	router, err := topology.NewRouter(m, []int{0, 4, 1, 5})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("ring:", router.Ring())
	fmt.Println("parents:", router.Tree(0))
	// Output:
	// ring: [0 2 1 3]
	// parents: [-1 0 0 1]
}
