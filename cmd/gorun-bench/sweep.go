package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/bench"
)

// sweep measures every operation at every size. A table's rows appear as they are measured.
func sweep(c *collective.Comm, mem memory, s settings, out io.Writer) error {
	report := bench.Report{Ranks: c.Size(), Buffers: mem.name, Algorithm: s.algorithm, Results: []bench.Result{}}
	table := out
	if s.json {
		table = io.Discard
	}
	printHeading(table, report, mem.baselines)
	wrong := 0
	for _, op := range s.operations {
		sizes := s.sizes
		switch {
		case op.name == "barrier":
			sizes = []bench.Size{0}
		case op.name == "pingpong" && c.Size() < 2:
			fmt.Fprintln(os.Stderr, "gorun-bench: skipping pingpong, which needs two ranks: run gorun -n 2 gorun-bench")
			continue
		}
		for _, size := range sizes {
			m := timer{c, s.batchTime}
			result, err := m.measure(mem, op, size)
			if err == nil {
				err = m.compare(mem.baselines, op, &result)
			}
			if err != nil {
				return fmt.Errorf("%s of %v: %w", op.name, size, err)
			}
			printRow(table, result, mem.baselines)
			report.Results = append(report.Results, result)
			wrong += result.Wrong
		}
	}
	if s.json {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(report); err != nil {
			return err
		}
	}
	if wrong > 0 && c.Rank() == 0 {
		return fmt.Errorf("%d elements were wrong", wrong)
	}
	return nil
}

// compare adds the times of baselines to a result.
func (m timer) compare(baselines []baseline, op *operation, result *bench.Result) error {
	for _, y := range baselines {
		if y.memory == nil {
			*y.field(result) = result.Microseconds
			continue
		}
		other, err := m.measure(*y.memory, cmp.Or(y.op, op), result.Bytes)
		if err != nil {
			return err
		}
		*y.field(result) = other.Microseconds
		result.Wrong += other.Wrong
	}
	return nil
}

func printHeading(w io.Writer, report bench.Report, baselines []baseline) {
	fmt.Fprintf(w, "# ranks: %d; buffers: %s", report.Ranks, report.Buffers)
	if report.Algorithm != "" {
		fmt.Fprintf(w, "; algorithm: %s", report.Algorithm)
	}
	fmt.Fprintf(w, "\n%-13s %10s %12s %11s %11s %6s", "# operation", "size", "time (us)", "alg (GB/s)", "bus (GB/s)", "wrong")
	for _, y := range baselines {
		fmt.Fprintf(w, " %12s", y.name+" (us)")
	}
	fmt.Fprintln(w)
}

func printRow(w io.Writer, r bench.Result, baselines []baseline) {
	fmt.Fprintf(w, "%-13s %10v %12.3f %11.2f %11.2f %6d", r.Op, r.Bytes, r.Microseconds, r.Bandwidth, r.BusBandwidth, r.Wrong)
	for _, y := range baselines {
		fmt.Fprintf(w, " %12.3f", *y.field(&r))
	}
	fmt.Fprintln(w)
}
