package pmi

import (
	"bufio"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for line, want := range map[string]Message{
		"":                                    {},
		"cmd=put key=k value=segments=9":      {"cmd": "put", "key": "k", "value": "segments=9"},
		" cmd=get_result  rc=1 msg=not found": {"cmd": "get_result", "rc": "1", "msg": "not"},
		"cmd=put value= =x":                   {"cmd": "put", "value": ""},
	} {
		if got := Parse(line); !maps.Equal(got, want) {
			t.Errorf("Parse(%q) = %v, want %v", line, got, want)
		}
	}
}

func TestLinesAreBounded(t *testing.T) {
	lines := Lines(strings.NewReader(strings.Repeat("x", MaxLine+1)))
	if lines.Scan() || !errors.Is(lines.Err(), bufio.ErrTooLong) {
		t.Errorf("an endless line gave %v", lines.Err())
	}
}

func TestFormatMapping(t *testing.T) {
	for want, hostOf := range map[string][]int{
		"(vector,(0,1,1))":                 {0, 0, 0, 0},
		"(vector,(0,2,3),(2,1,1))":         {0, 0, 0, 1, 1, 1, 2},
		"(vector,(0,2,1))":                 {0, 1, 0, 1, 0},
		"(vector,(1,1,1),(0,1,2),(2,1,1))": {1, 0, 0, 2},
	} {
		if got := FormatMapping(hostOf); got != want {
			t.Errorf("FormatMapping(%v) = %s, want %s", hostOf, got, want)
		}
	}
}

func TestMappingRoundTrips(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		hostOf, hosts := make([]int, 1+random.IntN(20)), 1+random.IntN(4)
		for rank := range hostOf {
			hostOf[rank] = random.IntN(hosts)
		}
		text := FormatMapping(hostOf)
		if got, err := ParseMapping(text, len(hostOf)); err != nil || !slices.Equal(got, hostOf) {
			t.Fatalf("%v became %s and then %v, %v", hostOf, text, got, err)
		}
	}
}

func TestParseMappingRefuses(t *testing.T) {
	for _, text := range []string{"", "(vector)", "(vector,(0,1,4),(1,1", "(vector,(0,0,1))", "(vector,(0,1,0))", "(vector,(-1,1,1))", "(list,(0,1,1))"} {
		if got, err := ParseMapping(text, 4); err == nil {
			t.Errorf("ParseMapping(%q) = %v", text, got)
		}
	}
}

func FuzzParseMapping(f *testing.F) {
	f.Add("(vector,(0,1,4),(1,1,1),(2,1,2))", uint8(7))
	f.Add("(vector,(0,9223372036854775807,9223372036854775807))", uint8(3))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		if hostOf, err := ParseMapping(text, int(size)); err == nil && len(hostOf) != int(size) {
			t.Errorf("placed %d of %d ranks", len(hostOf), size)
		}
	})
}
