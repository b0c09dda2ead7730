package pmi

import (
	"bufio"
	"errors"
	"maps"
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

func FuzzParse(f *testing.F) {
	f.Add("cmd=put kvsname=job key=k value=a=b")
	f.Fuzz(func(t *testing.T, line string) {
		for key, value := range Parse(line) {
			if key == "" || strings.ContainsAny(key, " =") || !strings.Contains(" "+line+" ", " "+key+"="+value+" ") {
				t.Errorf("found %q = %q", key, value)
			}
		}
	})
}
