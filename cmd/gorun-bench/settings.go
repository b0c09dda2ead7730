package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gorun-hpc/gorun/internal/bench"
)

const usage = `usage: gorun -n RANKS gorun-bench [flags] [OPERATION...]

Times each operation at each size, and checks its result. The operations are
%s.
The first %d run by default. A size is one rank's block of float32s, in bytes.

%s`

type settings struct {
	operations []*operation
	sizes      []bench.Size
	batchTime  time.Duration
	json       bool
	alloc      bool
	gpu        bool
	algorithm  string
}

// parse reads the command line. It writes to help only if asked to, and then returns pflag.ErrHelp.
func parse(args []string, help io.Writer) (s settings, err error) {
	flags := pflag.NewFlagSet("gorun-bench", pflag.ContinueOnError)
	flags.SortFlags = false
	sizes := flags.StringP("sizes", "s", "8-16M", "a `list` of sizes and ranges, such as 8,1K-1M")
	factor := flags.IntP("factor", "f", 8, "the step between the sizes of a range")
	format := flags.String("format", "table", "table or json")
	flags.BoolVar(&s.alloc, "alloc", false, "use buffers from collective.Alloc")
	flags.BoolVar(&s.gpu, "gpu", false, "use buffers on each rank's GPU, and also time host staging, a plain copy and NCCL")
	flags.StringVar(&s.algorithm, "algorithm", "", "force an algorithm: `NAME`, or OPERATION=NAME,...")
	flags.DurationVar(&s.batchTime, "batch-time", defaultBatchTime, fmt.Sprintf("the length of each of the %d timed batches", batches))

	var names []string
	for _, op := range operations {
		names = append(names, op.name)
	}
	known := strings.Join(names, ", ")
	flags.Usage = func() { fmt.Fprintf(help, usage, known, len(bench.Compared), flags.FlagUsages()) }
	if err := flags.Parse(args); err != nil {
		return s, err
	}

	if s.gpu && s.alloc {
		return s, errors.New("--alloc is for host memory, and cannot go with --gpu")
	}

	chosen := bench.Compared
	if flags.NArg() > 0 {
		chosen = strings.Split(strings.Join(flags.Args(), ","), ",")
	}
	for _, name := range chosen {
		i := slices.Index(names, strings.ToLower(name))
		if i < 0 {
			return s, fmt.Errorf("there is no operation %q; choose from %s", name, known)
		}
		if s.gpu && names[i] == "barrier" {
			if flags.NArg() > 0 {
				return s, errors.New("barrier moves no data, and cannot go with --gpu")
			}
			continue
		}
		s.operations = append(s.operations, &operations[i])
	}
	s.json = *format == "json"
	if !s.json && *format != "table" {
		return s, fmt.Errorf("--format is %q, but must be table or json", *format)
	}
	if s.batchTime <= 0 {
		return s, fmt.Errorf("--batch-time is %v, but must be positive", s.batchTime)
	}
	s.sizes, err = bench.ParseSizes(*sizes, *factor)
	return s, err
}
