package textfile

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestReadDecodesByTheByteOrderMark(t *testing.T) {
	for _, raw := range []string{"aé", "\xef\xbb\xbfaé", "\xff\xfea\x00\xe9\x00", "\xfe\xff\x00a\x00\xe9"} {
		if got, err := Read(strings.NewReader(raw), "file"); got != "aé" || err != nil {
			t.Errorf("%q gives %q, %v", raw, got, err)
		}
	}
}

func TestLinesDropCommentsAndKeepNumbers(t *testing.T) {
	got := maps.Collect(Lines("\ufeff a # one\r\n// two\rb//c\n"))
	if want := map[int]string{1: "a", 2: "", 3: "b//c"}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestKeyLines(t *testing.T) {
	got, err := KeyLines("# a = 1\nb = \"c = \\\" [\"\nd = [\n[1],\n]\n[table]\ne = '#'\n")
	if want := []int{2, 3, 6, 7}; !slices.Equal(got, want) || err != nil {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}
	if _, err := KeyLines("a = " + strings.Repeat("[", 33)); err == nil {
		t.Error("deep nesting was accepted")
	}
}
