package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// A role says what a contender's time is used for.
type role int

const (
	ours role = iota
	otherBuild
	peerInC
	peerInPython
	limit
)

// A contender is a column of the comparison.
type contender struct {
	name  string
	role  role
	skips string   // an operation that it cannot be trusted to finish
	words []string // the command that starts its worker
	run   func(c cell, calls int) (seconds float64, digest uint32, err error)
}

func (c *contender) takes(one cell) bool {
	switch c.role {
	case peerInC, peerInPython:
		return one.python == (c.role == peerInPython) && one.name != c.skips
	case limit:
		return one.traffic != local
	}
	return true
}

// A sample is the microseconds of one call, and those of a flag between the cores just before and just after.
type sample struct{ time, before, after float64 }

// A row holds a cell's samples. Its slices are by contender.
type row struct {
	cell
	length  time.Duration // of a sample
	calls   []int         // in a sample
	samples [][]sample
}

// A rig is what every setting is measured with.
type rig struct {
	binDir  string
	mpis    []mpi
	machine *cores
}

// compare times the cells in one setting.
func (g rig) compare(ctx context.Context, s setting, cells []cell) (*report, error) {
	s.rounds, s.batchTime = cmp.Or(int(*rounds), s.rounds), cmp.Or(*batchTime, s.batchTime)
	contenders, err := g.contendersIn(s)
	if err != nil {
		return nil, err
	}
	contenders, _ = partition(contenders, func(c *contender) bool { return slices.ContainsFunc(cells, c.takes) })
	start := time.Now()
	rows, err := g.measure(ctx, s, contenders, cells)
	if err != nil {
		return nil, err
	}
	log.Printf("%s took %v", s.name, time.Since(start).Round(time.Second))
	return newReport(s, contenders, rows), nil
}

// contendersIn compiles the twins, and returns the contenders with gorun first.
func (g rig) contendersIn(s setting) ([]*contender, error) {
	all := []*contender{{name: "gorun", role: ours, words: launchGorun(g.binDir, filepath.Join(g.binDir, "calls"), s)}}
	if *against != "" {
		all = append(all, &contender{name: "other", role: otherBuild, words: launchGorun(g.binDir, *against, s)})
	}
	script, err := filepath.Abs(twins + "values.py")
	if err != nil {
		return nil, err
	}
	for _, m := range g.mpis {
		if m.launch(m.run, s) == nil {
			continue
		}
		program, err := m.compile(filepath.Join(g.binDir, "bench"))
		if err != nil {
			return nil, err
		}
		inC := &contender{name: m.name, role: peerInC, words: append(m.launch(m.run, s), program)}
		if m.name == "mpich5" && s.hosts > 1 {
			// Between hosts, MPICH 5.0.2 sometimes never finishes a receive from any source, of 15 KB, just after a barrier.
			inC.skips = "wildcards"
		}
		all = append(all, inC)
		home := tools + "/mpi4py-" + m.name + "/bin/"
		if _, err := os.Stat(home); err == nil {
			all = append(all, &contender{name: "py-" + m.name, role: peerInPython, words: append(m.launch(home+filepath.Base(m.run), s), home+"python", script)})
		}
	}
	if s.hosts == 1 && !s.alloc {
		all = append(all, &contender{name: "limit", role: limit, run: g.machine.run})
	}
	return all, nil
}

// measure keeps all the contenders running, so that they can take turns within milliseconds at each cell.
func (g rig) measure(ctx context.Context, s setting, contenders []*contender, cells []cell) ([]*row, error) {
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
				workers[i], err = g.startWorker(ctx, s, c.name, c.words)
				c.run = workers[i].run
				return err
			})
		}
	}
	if err := starts.Wait(); err != nil {
		return nil, err
	}
	var rows []*row
	for _, one := range cells {
		r := &row{one, s.batchTime, make([]int, len(contenders)), make([][]sample, len(contenders))}
		if err := r.prepare(contenders); err != nil {
			return nil, err
		}
		rows = append(rows, r)
	}
	for round := range s.rounds {
		for _, r := range rows {
			if err := r.addRound(contenders, round, g.machine.flag); err != nil {
				return nil, err
			}
		}
	}
	return rows, nil
}

// prepare checks that all the libraries give the same results, and finds how many calls fill a sample.
func (r *row) prepare(contenders []*contender) error {
	var want uint32
	for i, c := range contenders {
		if !c.takes(r.cell) {
			continue
		}
		_, digest, err := c.run(r.cell, 0)
		if err != nil {
			return err
		}
		if c.role == ours {
			want = digest
		}
		// MPICH finds that hosts which share a machine are one, and so its SplitHost has another size.
		if digest != want && c.role != limit && (r.name != "splithost" || !strings.Contains(c.name, "mpich")) {
			return fmt.Errorf("%v: the results of gorun and %s differ: their digests are %v and %v", r.cell, c.name, want, digest)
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
// that two ranks are the root equally often.
func (r *row) time(c *contender, i int) (float64, error) {
	seconds, _, err := c.run(r.cell, r.calls[i])
	each := max(seconds, 1e-9) / float64(r.calls[i])
	r.calls[i] = int(min(r.length.Seconds()/each, 100*float64(r.calls[i])))/2*2 + 2
	return each * 1e6, err
}

// addRound times every contender once more. Each round starts with a different one.
func (r *row) addRound(contenders []*contender, round int, flag func() float64) error {
	before := flag()
	for turn := range contenders {
		i := (round + turn) % len(contenders)
		if !contenders[i].takes(r.cell) {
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
