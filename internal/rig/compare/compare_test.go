package main

import (
	"encoding/xml"
	"math"
	"math/bits"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/bench"
)

func TestWideSetIsSeededAndOdd(t *testing.T) {
	var cells, powers, rewritten int
	for _, op := range operations {
		drawn := op.drawn(1)
		if !slices.Equal(drawn, op.drawn(1)) || op.most > 0 && slices.Equal(drawn, op.drawn(2)) {
			t.Errorf("the sizes of %s do not follow the seed", op.name)
		}
		for _, c := range drawn {
			if c.size > op.most || c.size%4 != 0 {
				t.Errorf("%s cannot take %v", op.name, c.size)
			}
			cells++
			if bits.OnesCount(uint(c.size)) == 1 {
				powers++
			}
			if c.rewrite {
				rewritten++
			}
		}
	}
	if powers > cells/10 || rewritten < cells/3 {
		t.Errorf("of %d cells, %d are powers of two and %d are rewritten", cells, powers, rewritten)
	}
}

func TestSamplesAreComparedInOneState(t *testing.T) {
	quick, late := func(time float64) sample { return sample{time, 0.1, 0.1} }, func(time float64) sample { return sample{time, 0.3, 0.3} }
	contenders := []*contender{{name: "gorun"}, {name: "mpi", role: peerInC}, {name: "limit", role: limit}}
	r := &row{cell: cell{operation: operation{name: "barrier"}}, samples: [][]sample{
		{quick(1), late(4), late(4), {100, 0.1, 0.3}},
		{quick(2), quick(2), quick(2), late(8)},
		{quick(1), late(4)},
	}}
	report := newReport(settings[0], contenders, []*row{r})
	if got := report.toPeers(r); math.Abs(got-0.5) > 1e-9 || !report.isAtLimit(r) {
		t.Errorf("got a ratio of %v, want 0.5 and the limit met, in\n%s", got, report.markdown())
	}
	if text := report.markdown(); !strings.Contains(text, "the wide set, over the best peer: 0.50 (1 cell)") || strings.Contains(text, "other build") {
		t.Errorf("got\n%s", text)
	}
}

func TestResultsThatDifferAreRefused(t *testing.T) {
	giving := func(name string, r role, digest uint32) *contender {
		return &contender{name: name, role: r, run: func(cell, int) (float64, uint32, error) { return 1, digest, nil }}
	}
	r := &row{cell: cell{operation: operation{name: "dup"}}, calls: make([]int, 3)}
	err := r.prepare([]*contender{giving("gorun", ours, 1), giving("right", peerInC, 1), giving("wrong", peerInC, 2)})
	if err == nil || !strings.Contains(err.Error(), "dup: the results of gorun and wrong differ") {
		t.Errorf("got the error %v", err)
	}
}

// rowOf has one sample for each contender.
func rowOf(name string, size bench.Size, seven bool, times ...float64) *row {
	r := &row{cell: cell{operation: operation{name: name, most: size}, size: size, seven: seven}}
	for _, time := range times {
		r.samples = append(r.samples, []sample{{time, 1, 1}})
	}
	return r
}

var threeContenders = []*contender{{name: "gorun"}, {name: "mpi", role: peerInC}, {name: "limit", role: limit}}

func TestALimitThatALibraryBeatsIsNone(t *testing.T) {
	for _, c := range []struct {
		gorun, peer, limit float64
		met                bool
	}{{110, 200, 100, true}, {110, 98, 100, true}, {120, 200, 100, false}, {100, 50, 100, false}, {50, 200, 100, false}, {112, 90, 100, false}} {
		r := rowOf("bcast", 8, false, c.gorun, c.peer, c.limit)
		if got := newReport(settings[0], threeContenders, []*row{r}).isAtLimit(r); got != c.met {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestTheManualsFigures(t *testing.T) {
	reports := []*report{newReport(settings[0], threeContenders, []*row{
		rowOf("barrier", 0, true, 4, 2, 1), rowOf("bcast", 1024, true, 4, 40, 4), rowOf("scan", 20, false, 3, 4, 1),
	})}
	for got, want := range map[string]string{
		docsSummary(reports): "| 2 ranks on one host | seven | 15 | 0.45 | 1 of 2 | **2.00**, barrier |\n| 2 ranks on one host | wide | 15 | 0.75 | 0 of 1 | 0.75, scan 20 B |\n",
		docsCells(reports):   "| above 1.1 | barrier: **2.00** |\n| 2 ranks on one host | at the limit | bcast 1 KiB |\n",
		timesCSV(reports):    "\nhost,bcast 1 KiB,mixed,mpi,40.0\n",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
	var picture struct {
		Dots []string `xml:"g>circle>title"`
	}
	err := xml.Unmarshal([]byte(plot(reports)), &picture)
	if want := []string{"barrier: 2.00", "bcast 1 KiB: 0.10"}; err != nil || !slices.Equal(picture.Dots, want) {
		t.Errorf("the plot has the points %q (%v), want %q", picture.Dots, err, want)
	}
}

func TestEachSettingHasItsCells(t *testing.T) {
	want := map[string]int{"host": 196, "alloc": 3, "tcp": 196, "ucx": 31, "crowded": 29}
	for _, s := range settings {
		if got := len(s.cells(operations, []bench.Size{8, 1 << 10, 64 << 10, 1 << 20, 16 << 20})); !s.shaped && got != want[s.name] {
			t.Errorf("%s has %d cells, want %d", s.name, got, want[s.name])
		}
	}
}

func TestWireLimit(t *testing.T) {
	for op, want := range map[string]float64{"bcast": 0.5, "reduce": 0.5, "allreduce": 0.75, "allgather": 1.5, "alltoall": 1.5} {
		if got := wireSeconds(cell{operation: operation{name: op}, size: linkPayload}, 4, 2); math.Abs(got-want) > 1e-9 {
			t.Errorf("%s of a second's bytes on 4 hosts with 2 links takes at least %v s, want %v", op, got, want)
		}
	}
}

func TestTheManualHasItsMarks(t *testing.T) {
	page, err := os.ReadFile("../../../" + docsPage)
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range []string{"collectives", "cells", "shaped"} {
		if _, err := replaceFigures(string(page), part, ""); err != nil {
			t.Error(err)
		}
	}
}

func TestReplaceFigures(t *testing.T) {
	page := "above\n<!-- part: begin -->\nold\n<!-- part: end -->\nbelow\n"
	if got, err := replaceFigures(page, "part", "new\n"); err != nil || got != strings.Replace(page, "old", "new", 1) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := replaceFigures("no marks", "part", "new\n"); err == nil {
		t.Error("a page without marks was accepted")
	}
}
