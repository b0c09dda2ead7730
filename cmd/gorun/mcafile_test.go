package main

import (
	"slices"
	"strings"
	"testing"
)

func TestMCAFileWithAnyLineEnding(t *testing.T) {
	want := []setting{{name: "btl", value: "self", origin: "file:2: btl"}, {name: "-x", value: "A=1", origin: "file:3: -x"}}
	for _, end := range []string{"\n", "\r\n", "\r"} {
		if got := parseMCAFile(strings.Join([]string{"# mine", "btl = self", "-x A=1", ""}, end), "file"); !slices.Equal(got, want) {
			t.Errorf("with %q, got %v", end, got)
		}
	}
}
