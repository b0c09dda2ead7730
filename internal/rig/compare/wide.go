package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/gorun-hpc/gorun/internal/bench"
)

var (
	wide      = pflag.Bool("wide", false, "compare every call that MPI has too, in the settings host and tcp; --ops and --sizes narrow that")
	seed      = pflag.Uint64("seed", 1, "with --wide, chooses the sizes")
	against   = pflag.String("against", "", "with --wide, another build of the program in calls/, to time as well")
	fastest   = pflag.Bool("fastest", false, "with --wide, take the fastest sample and not the median, which on a busy machine needs many short ones")
	batchTime = pflag.Duration("batch-time", 3*time.Millisecond, "with --wide, the length of a sample")
)

const wideRounds = 7

// A role says what a contender's time is used for.
type role int

const (
	ours role = iota
	otherBuild
	peerInC
	peerInPython
	limit
)

// A contender is a column of the wide comparison.
type contender struct {
	name  string
	role  role
	words []string // the command that starts its worker
	run   func(c wideCell, calls int) (seconds float64, digests [2]uint32, err error)
}

func (c *contender) takes(cell wideCell) bool {
	switch c.role {
	case peerInC, peerInPython:
		return cell.python == (c.role == peerInPython)
	case limit:
		return cell.traffic != local
	}
	return true
}

// A sample is the microseconds of one call, and those of a flag between the cores just before and just after.
type sample struct{ time, before, after float64 }

// A row holds a cell's samples. Its slices are by contender.
type row struct {
	wideCell
	calls   []int // in a sample
	samples [][]sample
}

// chooseCells returns the wide set and the seven, or the cells at the sizes that the user has given.
func chooseCells(chosen []string, sizes []bench.Size) (cells []wideCell) {
	given := pflag.CommandLine.Changed
	for _, op := range wideOperations {
		switch {
		case given("ops") && !slices.Contains(chosen, op.name):
		case given("sizes"):
			cells = slices.Concat(cells, op.at(sizes, wideCell{}), op.at(sizes, wideCell{rewrite: true}))
		case slices.Contains(bench.Compared, op.name):
			cells = slices.Concat(cells, op.drawn(*seed), op.at(sizes, wideCell{seven: true}))
		default:
			cells = append(cells, op.drawn(*seed)...)
		}
	}
	return cells
}

func compareWide(ctx context.Context, chosen []setting, mpis []mpi, ops []string, sizes []bench.Size, binDir string) error {
	cells, outDir := chooseCells(ops, sizes), filepath.Join(binDir, "bench")
	if len(cells) == 0 || len(chosen) == 0 {
		return errors.New("these flags leave nothing to compare")
	}
	machine, err := startCores()
	if err != nil {
		return err
	}
	for _, s := range chosen {
		contenders, err := contendersIn(s, mpis, binDir, machine)
		if err != nil {
			return err
		}
		contenders, _ = partition(contenders, func(c *contender) bool { return slices.ContainsFunc(cells, c.takes) })
		rows, err := measureWide(ctx, contenders, cells, machine, outDir)
		if err != nil {
			return err
		}
		report := newWideReport(s, contenders, rows)
		fmt.Print(report.markdown())
		path := filepath.Join(outDir, "calls-"+s.name)
		if err := errors.Join(os.WriteFile(path+".md", []byte(report.markdown()), 0o644), os.WriteFile(path+".tsv", []byte(report.samples()), 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// contendersIn compiles the twins, and returns the contenders with gorun first.
func contendersIn(s setting, mpis []mpi, binDir string, machine *cores) ([]*contender, error) {
	all := []*contender{{name: "gorun", role: ours, words: append(launchGorun(binDir, s), filepath.Join(binDir, "calls"))}}
	if *against != "" {
		all = append(all, &contender{name: "other", role: otherBuild, words: append(launchGorun(binDir, s), *against)})
	}
	script, err := filepath.Abs(twins + "values.py")
	if err != nil {
		return nil, err
	}
	for _, m := range mpis {
		if m.launch(m.run, s) == nil {
			continue
		}
		program, err := m.compile("calls", filepath.Join(binDir, "bench"))
		if err != nil {
			return nil, err
		}
		all = append(all, &contender{name: m.name, role: peerInC, words: append(m.launch(m.run, s), program)})
		home := tools + "/mpi4py-" + m.name + "/bin/"
		if _, err := os.Stat(home); err == nil {
			all = append(all, &contender{name: "py-" + m.name, role: peerInPython, words: append(m.launch(home+filepath.Base(m.run), s), home+"python", script)})
		}
	}
	if s.hosts == 1 {
		all = append(all, &contender{name: "limit", role: limit, run: machine.run})
	}
	return all, nil
}

// measureWide keeps all the contenders running, so that they can take turns within milliseconds at each cell.
func measureWide(ctx context.Context, contenders []*contender, cells []wideCell, machine *cores, dir string) ([]*row, error) {
	var starts, stops errgroup.Group
	workers := make([]*worker, len(contenders))
	defer func() {
		for _, w := range workers {
			if w != nil {
				stops.Go(func() error { w.close(); return nil })
			}
		}
		_ = stops.Wait()
	}()
	for i, c := range contenders {
		if c.words != nil {
			starts.Go(func() (err error) {
				workers[i], err = startWorker(ctx, c.words, filepath.Join(dir, c.name+".socket"), machine.cpus)
				c.run = workers[i].run
				return err
			})
		}
	}
	if err := starts.Wait(); err != nil {
		return nil, err
	}
	var rows []*row
	for _, cell := range cells {
		r := &row{cell, make([]int, len(contenders)), make([][]sample, len(contenders))}
		if err := r.prepare(contenders); err != nil {
			return nil, err
		}
		rows = append(rows, r)
	}
	for round := range cmp.Or(int(*rounds), wideRounds) {
		for _, r := range rows {
			if err := r.addRound(contenders, round, machine.flag); err != nil {
				return nil, err
			}
		}
	}
	return rows, nil
}

// prepare checks that all the libraries give the same results, and finds how many calls fill a sample.
func (r *row) prepare(contenders []*contender) error {
	var want [2]uint32
	for i, c := range contenders {
		if !c.takes(r.wideCell) {
			continue
		}
		_, digests, err := c.run(r.wideCell, 0)
		if err != nil {
			return err
		}
		if c.role == ours {
			want = digests
		}
		// MPICH finds that hosts which share a machine are one, and so its SplitHost has another size.
		if digests != want && c.role != limit && (r.name != "splithost" || !strings.Contains(c.name, "mpich")) {
			return fmt.Errorf("%v: the results of gorun and %s differ: their digests are %v and %v", r.wideCell, c.name, want, digests)
		}
		r.calls[i] = 2
		for range 2 {
			if _, err := r.time(c, i); err != nil {
				return err
			}
		}
	}
	return nil
}

// time returns the microseconds of a call, and corrects the number of calls in the next sample. That stays even, so
// that both ranks are the root equally often.
func (r *row) time(c *contender, i int) (float64, error) {
	seconds, _, err := c.run(r.wideCell, r.calls[i])
	each := max(seconds, 1e-9) / float64(r.calls[i])
	r.calls[i] = int(min(batchTime.Seconds()/each, 100*float64(r.calls[i])))/2*2 + 2
	return each * 1e6, err
}

// addRound times every contender once more. Each round starts with a different one.
func (r *row) addRound(contenders []*contender, round int, flag func() float64) error {
	before := flag()
	for turn := range contenders {
		i := (round + turn) % len(contenders)
		if !contenders[i].takes(r.wideCell) {
			continue
		}
		microseconds, err := r.time(contenders[i], i)
		if err != nil {
			return err
		}
		after := flag()
		r.samples[i], before = append(r.samples[i], sample{microseconds, before, after}), after
	}
	return nil
}
