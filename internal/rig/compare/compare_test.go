package main

import (
	"encoding/xml"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/bench"
)

// echo is a library whose time for a point is a function of the point and of how often it was asked.
func echo(name string, launches *[]string, microseconds func(p point, round int) float64) library {
	asked := map[point]int{}
	return library{
		name: name, title: name, parse: parseMPIBench,
		command: func(_ setting, h batch) []string {
			lines := "a warning from the library\n"
			for _, p := range h.points() {
				lines += fmt.Sprintf("%s %d %f\n", p.op, int(p.size), microseconds(p, asked[p]))
				asked[p]++
			}
			if len(h.ops) > 0 {
				*launches = append(*launches, name)
			}
			return []string{"echo", lines}
		},
	}
}

func TestContest(t *testing.T) {
	var launches []string
	c := newComparison(settings[0], []library{
		echo("ours", &launches, func(p point, round int) float64 { return []float64{100, 4, 1}[round] }),
		echo("small", &launches, func(p point, _ int) float64 { return 2 + float64(p.size) }),
		echo("large", &launches, func(point, int) float64 { return 32 }),
	}, []string{"barrier", "bcast"}, []bench.Size{1024})
	for round := range 3 {
		if err := c.addRound(t.Context(), round); err != nil {
			t.Fatal(err)
		}
	}
	if want := strings.Fields("ours small large ours small large small large ours"); !slices.Equal(launches[:len(want)], want) {
		t.Errorf("the launches began %v, want %v", launches, want)
	}
	if mean, worst := c.score(); math.Abs(mean-0.5) > 1e-9 || worst.op != "barrier" {
		t.Errorf("the score is %v with %v worst, want 0.5 and barrier", mean, worst)
	}
	tables := strings.Join(strings.Fields(markdown([]*comparison{c})), " ")
	for _, want := range []string{
		"| 2 ranks on one host | 15 | 0.50 | 0.55, met | 2.00, missed: barrier |",
		"| barrier | 4.00 | 2.00 | 32.0 | **2.00** |",
		"| bcast 1 KiB | 4.00 | 1026 | 32.0 | 0.12 |",
	} {
		if !strings.Contains(tables, want) {
			t.Errorf("no %q in %s", want, tables)
		}
	}

	if got, want := docsSummary([]*comparison{c}), "| 2 ranks on one host | 15 | 0.50 | 1 of 2 | **2.00**, barrier |\n"; !strings.HasSuffix(got, want) {
		t.Errorf("the manual's summary is %q, want it to end in %q", got, want)
	}
	if got, want := timesCSV([]*comparison{c}), "\n2 ranks on one host,bcast 1 KiB,small,1026\n"; !strings.Contains(got, want) {
		t.Errorf("no %q in %s", want, got)
	}

	var picture struct {
		Dots []string `xml:"g>circle>title"`
	}
	err := xml.Unmarshal([]byte(plot([]*comparison{c})), &picture)
	if want := []string{"barrier: 2.00", "bcast 1 KiB: 0.12"}; err != nil || !slices.Equal(picture.Dots, want) {
		t.Errorf("the plot has the points %q (%v), want %q", picture.Dots, err, want)
	}
}

func TestHeatsCoverEachPointOnce(t *testing.T) {
	sizes := []bench.Size{8, 64 << 10, 16 << 20}
	for _, s := range settings {
		var got []point
		for _, cell := range newComparison(s, nil, bench.Compared, sizes).cells {
			got = append(got, cell.point)
		}
		want := batch{ops: bench.Compared, sizes: sizes}.points()
		if s.alloc {
			want = []point{{"allreduce", 64 << 10}, {"allreduce", 16 << 20}}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s measures %v, want %v", s.name, got, want)
		}
	}
}

func TestWireLimit(t *testing.T) {
	for op, want := range map[string]float64{"bcast": 0.5, "reduce": 0.5, "allreduce": 0.75, "allgather": 1.5, "alltoall": 1.5} {
		if got := wireSeconds(point{op, linkPayload}, 4, 2); math.Abs(got-want) > 1e-9 {
			t.Errorf("%s of a second's bytes on 4 hosts with 2 links takes at least %v s, want %v", op, got, want)
		}
	}
}

func TestTheManualHasItsMarks(t *testing.T) {
	page, err := os.ReadFile("../../../" + docsPage)
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range []string{"collectives", "shaped"} {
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
