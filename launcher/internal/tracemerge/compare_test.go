package tracemerge

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// calls gives each letter a collective, called from a line of its own.
var calls = map[rune]struct {
	operation string
	size      int
}{
	'a': {"all_reduce", 4}, 'b': {"all_reduce", 4}, 'g': {"all_reduce", 4}, 'w': {"all_reduce", 6},
	'r': {"broadcast", 4}, 's': {"broadcast", 4}, 'x': {"all_to_all", 2}, 'y': {"all_to_all", 3}, '|': {"barrier", 0},
}

// traces returns ranks that have made the calls with these letters, and wait in the last. "?" gives no answer.
func traces(programs ...string) (all []wire.Trace) {
	var members []int
	for rank := range programs {
		members = append(members, rank)
	}
	for _, program := range programs {
		g := wire.TracedGroup{Name: "0", Backend: "gloo", First: 1, Members: members, Pending: true}
		for i, letter := range program {
			call := wire.TracedCall{Operation: calls[letter].operation, Callers: []stack.Frame{{Function: string(letter), File: "/p/t.py", Line: int(letter)}}}
			if size := calls[letter].size; size > 0 {
				call.Inputs = []wire.Tensor{{Type: "Float", Shape: []int{size}}}
			}
			g.Order, g.Calls = append(g.Order, i), append(g.Calls, call)
		}
		trace := wire.Trace{Answered: program != "?"}
		if trace.Answered && program != "" {
			trace.Groups = []wire.TracedGroup{g}
		}
		all = append(all, trace)
	}
	return all
}

func TestFindings(t *testing.T) {
	for _, c := range []struct {
		programs, want string
		culprits       []int
	}{
		{"gga ggw gga", "disagree on collective #3:\n  ranks 0,2 called all_reduce of Float[4] in a (t.py:97)\n  rank 1 called all_reduce of Float[6] in w", []int{1}},
		{"ggg gg|", "disagree on collective #3:\n  rank 0 called all_reduce of Float[4] in g (t.py:103)\n  rank 1 called barrier in |", []int{1}},
		{"agagagag aggagag| agagagag", "#3, which rank 1 skipped:\n  ranks 0,2 called all_reduce of Float[4] in a", []int{1}},
		{"aggagagagagagag| agagagagagagagag", "#3, which rank 0 skipped", []int{0}},
		{"agagagag aggagag", "#3, which rank 1 skipped", []int{1}},
		{"agggagggaggg aggggggaggg|", "#5, which rank 1 skipped", []int{1}},
		{"ragagagag saggagag|", "#4, which rank 1 skipped", []int{1}},
		{"gabggr gbaggw gabggr", "#2, and call it and the next in different orders", []int{1}},
		{"ggg gg ggg", "collective #3 waits for rank 1 to call it:\n  ranks 0,2 called", nil},
		{"g  g", "collective #1 waits for rank 1 to call it", nil},
		{"agbgagbgagbgag| bgagbgagbgagbg", "collective #15 waits for rank 1", nil},
		{"gga ? ggw", "in w (t.py:119)\nno record of collectives came from rank 1", nil},
	} {
		res := Compare(traces(strings.Split(c.programs, " ")...))
		if got := strings.Join(res.Lines(false), "\n"); !strings.Contains(got, c.want) || !slices.Equal(res.Culprits(), c.culprits) {
			t.Errorf("%s: got culprits %v and\n%s\nwant %v and\n%s", c.programs, res.Culprits(), got, c.culprits, c.want)
		}
	}
}

func TestRecordsThatCannotBeLinedUpShowNothing(t *testing.T) {
	all := traces(strings.Repeat("ar", 50), strings.Repeat("ar", 50))
	for rank := range all {
		g := &all[rank].Groups[0]
		g.First, g.Estimated = 5000+rank, true
	}
	if res := Compare(all); res.Found() {
		t.Errorf("got %q", res.Lines(false))
	}
}

// Each healthy loop has calls that all ranks share, and branches by rank. One rank is late for the last collective.
func TestHealthyRanksNeverDisagree(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		size, steps := 2+random.IntN(3), 1+random.IntN(6)
		programs, body := make([]string, size), random.Perm(5)[:1+random.IntN(5)]
		for step := range steps {
			for _, part := range body {
				choices := []string{"g g", "w w", "r s", "x y", "ag bg"}[part]
				for rank := range programs {
					special := rank == 0
					if part == 2 || part == 4 {
						special = rank == step%size
					}
					programs[rank] += strings.Fields(choices)[map[bool]int{false: 1}[special]]
				}
			}
		}
		late := random.IntN(size)
		programs[late] = programs[late][:len(programs[late])-1]
		lines := Compare(traces(programs...)).Lines(false)
		if len(lines) == 0 || !strings.HasSuffix(lines[0], fmt.Sprintf("waits for rank %d to call it:", late)) {
			t.Fatalf("%q: got %q", programs, lines)
		}
	}
}
