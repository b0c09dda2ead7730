// Gosum prints the sum of its job's ranks, and how many of them share its host.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gorun-hpc/gorun/collective"
)

func main() {
	world, err := collective.Init(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	host, err := world.SplitHost()
	if err != nil {
		log.Fatal(err)
	}
	sum := []int{world.Rank()}
	err = collective.Allreduce(world, sum, sum, collective.Sum)
	fmt.Printf("%d: sum %d, %d here\n", world.Rank(), sum[0], host.Size())
	if err := errors.Join(err, host.Close(), world.Close()); err != nil {
		log.Fatal(err)
	}
}
