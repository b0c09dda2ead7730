// Apsp finds the shortest paths between all pairs of points in a data set.
//
//	gorun -n 4 apsp --input X.npy --output D.npy [--neighbors K] [--metric l1|l2]
//
// The input is a NumPy array of integers or floats, with a row for each point. It may have 16,384 points and 2²⁸ values,
// and no NaN or infinity. Points are joined by edges as long as their distance. With --neighbors, an edge is kept only if
// one end is among the other's K nearest. The output is a square array of float64, with inf where there is no path.
// Only rank 0 touches the files, so the hosts need not share them.
//
// Each rank holds a strip of rows of the distance matrix, on its GPU if it has one. It computes half of the strip's
// distances, and gets the others from a transpose. Floyd–Warshall then takes several pivots at a time: their owner
// broadcasts their rows, and every rank relaxes its strip.
//
// GPUs and CPUs give the same bits, with the same number of ranks. SciPy adds a path's edges in another order, so the
// results of reference.py differ in the last bits.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	_ "github.com/gorun-hpc/gorun/collective/ucx" // importing this enables RDMA on hosts that have it
)

type options struct {
	input, output    string
	neighbors        int
	metric           metric
	points, features int
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("apsp: ")
	o, err := parseFlags()
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}
	collective.Main(func(_ context.Context, c *collective.Comm) error {
		signal.Reset(syscall.SIGTERM) // there is no state to save, so let SIGTERM end the program at once
		if err := run(c, o); err != nil {
			return fmt.Errorf("apsp: %w", err)
		}
		return nil
	})
}

func parseFlags() (options, error) {
	var o options
	flag.StringVar(&o.input, "input", "", "a NumPy `file` with a row for each point (default: seeded data)")
	flag.StringVar(&o.output, "output", "", "the NumPy `file` for the matrix of path lengths")
	flag.IntVar(&o.neighbors, "neighbors", 0, "keep an edge only if one end is among the other's `K` nearest (default: keep all)")
	flag.StringVar((*string)(&o.metric), "metric", string(l1), "l1 or l2")
	flag.IntVar(&o.points, "points", 700, "the rows of the seeded data")
	flag.IntVar(&o.features, "features", 4096, "the columns of the seeded data")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: name the data with --input", flag.Arg(0))
	case o.neighbors < 0:
		return o, errors.New("--neighbors cannot be negative")
	case o.metric != l1 && o.metric != l2:
		return o, fmt.Errorf("--metric is %q, but must be l1 or l2", o.metric)
	}
	return o, checkShape(o.points, o.features)
}

// run reads and writes files only on rank 0, so the hosts need no shared file system.
func run(c *collective.Comm, o options) error {
	start := time.Now()
	var points matrix
	if c.Rank() == 0 {
		var err error
		if points, err = prepare(o); err != nil {
			return err
		}
	}
	paths, where, err := solve(c, points, o.metric, o.neighbors)
	if err != nil || c.Rank() != 0 {
		return err
	}
	if err := check(paths, points, o.metric, o.neighbors); err != nil {
		return err
	}
	if o.output != "" {
		if err := writeMatrix(o.output, paths); err != nil {
			return err
		}
	}
	fmt.Printf("%d points × %d features, %d ranks (%s), %.2f s: %s\n",
		points.rows, points.columns, c.Size(), where, time.Since(start).Seconds(), summarize(paths))
	return nil
}

// prepare gets the points, and checks before the work starts that the output can be written.
func prepare(o options) (matrix, error) {
	if o.output != "" {
		if err := checkOutput(o.output); err != nil {
			return matrix{}, err
		}
	}
	if o.input != "" {
		return readMatrix(o.input)
	}
	points, random := newMatrix(o.points, o.features), rand.New(rand.NewPCG(1, 2))
	for i := range points.cells {
		points.cells[i] = random.Float64()
	}
	return points, nil
}
