package main

import (
	"math"
	"math/bits"
	"slices"
	"strings"
	"testing"
)

func TestWideSetIsSeededAndOdd(t *testing.T) {
	var cells, powers, rewritten int
	for _, op := range wideOperations {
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
	r := &row{wideCell: wideCell{operation: operation{name: "barrier"}}, samples: [][]sample{
		{quick(1), late(4), late(4), {100, 0.1, 0.3}},
		{quick(2), quick(2), quick(2), late(8)},
		{quick(1), late(4)},
	}}
	report := newWideReport(settings[0], contenders, []*row{r})
	if got := report.toPeers(r); math.Abs(got-0.5) > 1e-9 || !report.isAtLimit(r) {
		t.Errorf("got a ratio of %v, want 0.5 and the limit met, in\n%s", got, report.markdown())
	}
	if text := report.markdown(); !strings.Contains(text, "the wide set, over the best peer: 0.50 (1 cell)") || strings.Contains(text, "other build") {
		t.Errorf("got\n%s", text)
	}
}

func TestResultsThatDifferAreRefused(t *testing.T) {
	giving := func(name string, r role, digest uint32) *contender {
		return &contender{name: name, role: r, run: func(wideCell, int) (float64, [2]uint32, error) { return 1, [2]uint32{7, digest}, nil }}
	}
	r := &row{wideCell{operation: operation{name: "dup"}}, make([]int, 3), nil}
	err := r.prepare([]*contender{giving("gorun", ours, 1), giving("right", peerInC, 1), giving("wrong", peerInC, 2)})
	if err == nil || !strings.Contains(err.Error(), "dup: the results of gorun and wrong differ") {
		t.Errorf("got the error %v", err)
	}
}
