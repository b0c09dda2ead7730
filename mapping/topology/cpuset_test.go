package topology

import (
	"flag"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line may override it
	os.Exit(m.Run())
}

func TestParseCPUSet(t *testing.T) {
	for text, want := range map[string]string{"": "", "3": "3", "0-3,8-11\n": "0-3,8-11", " 4 , 0 - 2,3,": "0-4", "1-5,2-3": "1-5"} {
		if got, err := ParseCPUSet(text); err != nil || got.String() != want {
			t.Errorf("ParseCPUSet(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range []string{"-1", "3-1", "a", "1-", "1-2-3", "0x1", "16384", "0-99999999999999999999"} {
		if got, err := ParseCPUSet(text); err == nil {
			t.Errorf("ParseCPUSet(%q) = %q, want an error", text, got)
		}
	}
}

func TestParseMask(t *testing.T) {
	for mask, want := range map[string]string{"0xf0000000,,,0x1": "0,124-127", "00ff,00000003": "0-1,32-39", "0x0": ""} {
		if got, err := parseMask(mask); err != nil || got.String() != want {
			t.Errorf("parseMask(%q) = %q, %v; want %q", mask, got, err, want)
		}
	}
}

func TestSetOperationsMatchMembership(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ids := rapid.SliceOf(rapid.IntRange(0, 20))
		inA, inB := ids.Draw(t, "a"), ids.Draw(t, "b")
		a, b := NewCPUSet(inA...), NewCPUSet(inB...)
		where := func(test func(inA, inB bool) bool) CPUSet {
			return NewCPUSet(slices.DeleteFunc(upTo(21), func(id int) bool { return !test(slices.Contains(inA, id), slices.Contains(inB, id)) })...)
		}
		both, onlyA := where(func(a, b bool) bool { return a && b }), where(func(a, b bool) bool { return a && !b })
		if !a.Intersect(b).Equal(both) || !a.Minus(b).Equal(onlyA) || !a.Union(b).Equal(where(func(a, b bool) bool { return a || b })) {
			t.Errorf("%v and %v: intersection %v, difference %v, union %v", a, b, a.Intersect(b), a.Minus(b), a.Union(b))
		}
		if a.Overlaps(b) == both.IsEmpty() || a.SubsetOf(b) != onlyA.IsEmpty() {
			t.Errorf("%v and %v: overlap %v, subset %v", a, b, a.Overlaps(b), a.SubsetOf(b))
		}
		want := slices.Compact(slices.Sorted(slices.Values(inA)))
		if !slices.Equal(a.IDs(), want) || a.Len() != len(want) || !slices.Equal(slices.DeleteFunc(upTo(22), func(id int) bool { return !a.Contains(id) }), want) {
			t.Errorf("%v does not hold exactly %v", a, want)
		}
	})
}

func FuzzParseCPUSet(f *testing.F) {
	f.Add("0-3, 8,10-11")
	f.Fuzz(func(t *testing.T, text string) {
		set, err := ParseCPUSet(text)
		if err != nil {
			return
		}
		if again, err := ParseCPUSet(set.String()); err != nil || !again.Equal(set) {
			t.Errorf("%q reads back as %q, %v", set, again, err)
		}
	})
}
