package text

import (
	"strings"
	"testing"
)

func TestHostList(t *testing.T) {
	for names, want := range map[string]string{
		"n8 n9 n10 n12":             "n[8-10],n12",
		"r1n09 r1n10 r2n09":         "r1n[09-10],r2n09",
		"10.0.0.1 10.0.0.2 ::1 ::2": "10.0.0.[1-2],::1,::2",
		"a b c d e":                 "a,b,...,e (5 hosts)",
		"n8 n09 n010 n11":           "n8,n09,n010,n11",
		"n n1 n1":                   "n,n1,n1",
	} {
		var folded HostList
		for name := range strings.FieldsSeq(names) {
			folded.Add(name)
		}
		if got := folded.String(); got != want {
			t.Errorf("%s folds to %s, want %s", names, got, want)
		}
	}
}

func TestSequence(t *testing.T) {
	for want, numbers := range map[string][]int{
		"":               nil,
		"7,0-3":          {7, 0, 1, 2, 3},
		"0,2,4,6,...,16": {0, 2, 4, 6, 8, 10, 12, 14, 16},
	} {
		if got := Sequence(numbers); got != want {
			t.Errorf("%v folds to %s, want %s", numbers, got, want)
		}
	}
}
