package algorithm

import (
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/algotable"
)

func TestEveryCallHasAnAlgorithm(t *testing.T) {
	for c := range algotable.Collectives {
		if i := slices.IndexFunc(table[c], func(r rule) bool { return r.run == nil }); i >= 0 {
			t.Errorf("%v has no code for %s", c, table[c][i].Name)
		}
		for i := range 2 * int(algotable.OnDevice) {
			f := algotable.Facts(i)
			if c == algotable.ReduceScatter && f&algotable.Commutes == 0 { // it takes no function of the user's
				continue
			}
			if r := choose(c, f, math.MaxInt, ""); r.Needs&^f != 0 {
				t.Errorf("%v with facts %b gets %s", c, f, r.Name)
			}
		}
	}
}

func TestForcing(t *testing.T) {
	forced, err := ParseForced(" Ring, bcast = binomial,")
	if want := (Forced{algotable.Bcast: "binomial", algotable.Reduce: "ring", algotable.Allreduce: "ring", algotable.ReduceScatter: "ring", algotable.Allgather: "ring"}); err != nil || forced != want {
		t.Errorf("got %q, %v", forced, err)
	}
	if got := choose(algotable.Allreduce, algotable.OneHost|algotable.Commutes, 8, "ring").Name; got != "ring" {
		t.Errorf("forcing ring gives %s", got)
	}
	if got := choose(algotable.Allreduce, algotable.Commutes, 8, "window").Name; got != "doubling" {
		t.Errorf("forcing window across hosts gives %s", got)
	}
}

func TestDocsListEveryAlgorithm(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/library.md")
	if err != nil {
		t.Fatal(err)
	}
	for c := range algotable.Collectives {
		_, row, _ := strings.Cut(string(page), "\n| `"+c.String()+"` |")
		row, _, _ = strings.Cut(row, "\n")
		for _, name := range algotable.Names(c) {
			if !slices.Contains(strings.Split(row, "`"), name) && name != "window" {
				t.Errorf("the row for %v lacks %s", c, name)
			}
		}
	}
}
