package flags

import (
	"errors"
	"slices"
	"testing"
	"time"
)

func TestSetRemembersOnlyTheCommandLine(t *testing.T) {
	var mode, path string
	set := NewSet()
	set.Add(Flag{Name: "mode", Short: "m", Aliases: []string{"way"}, Value: "on|off", Set: String(&mode)})
	set.Add(Flag{Name: "path", Value: "FILE", Set: String(&path)})
	if set.Find("m") != set.Find("mode") || set.Find("way") != set.Find("mode") || set.Find("other") != nil {
		t.Error("a letter or an alias finds the wrong flag")
	}
	if err := set.Give("mode", "maybe"); err == nil || err.Error() != "want one of on, off" {
		t.Errorf("a value that is no choice gives %v", err)
	}
	if err := errors.Join(set.Give("mode", "on"), set.Find("path").Apply("saved")); err != nil || mode != "on" || path != "saved" {
		t.Fatalf("got %q, %q, %v", mode, path, err)
	}
	if given := set.Given(); !slices.Equal(given, []string{"mode"}) || set.WasGiven("path") {
		t.Errorf("the command line gave %v", given)
	}
}

func TestRanks(t *testing.T) {
	for value, want := range map[string][]int{"0,4-6": {0, 4, 5, 6}, "2 1": {2, 1}, "none": {}, "all": nil} {
		got := []int{9}
		if err := Ranks(&got)(value); err != nil || !slices.Equal(got, want) || (got == nil) != (want == nil) {
			t.Errorf("%q gives %#v, %v", value, got, err)
		}
	}
}

func TestDurationOrOff(t *testing.T) {
	for value, want := range map[string]time.Duration{"0": -1, "1.5": 1500 * time.Millisecond, "2m": 2 * time.Minute} {
		var got time.Duration
		if err := DurationOrOff(&got)(value); err != nil || got != want {
			t.Errorf("%q gives %v, %v", value, got, err)
		}
	}
}
