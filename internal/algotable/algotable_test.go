package algotable

import (
	"math"
	"testing"
)

func TestEveryCallGetsARuleThatCanRun(t *testing.T) {
	for c := range Collectives {
		for facts := range OnDevice << 1 {
			if c != Reduce && c != Allreduce && c != Scan { // only these accept a user's function, which may not commute
				facts |= Commutes
			}
			for _, bytes := range []int{0, 64 * kib, math.MaxInt} {
				for _, forced := range []string{"", "ring", "window"} {
					if rule := Table[c][Choose(c, facts, bytes, forced)]; rule.Needs&^facts != 0 {
						t.Fatalf("%v of %d bytes with facts %b gets %s, which needs %b", c, bytes, facts, rule.Name, rule.Needs)
					}
				}
			}
		}
	}
}

func TestDescribe(t *testing.T) {
	const want = "binomial to 32 KiB; doubletree to 1024 KiB; ring"
	if got := Describe(Bcast, FactsOfSize(8)); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
