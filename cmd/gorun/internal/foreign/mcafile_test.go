package foreign

import (
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
)

func TestMCAFileWithAnyLineEnding(t *testing.T) {
	want := []flags.Setting{{Name: "btl", Value: "self", Origin: "file:2: btl"}, {Name: "-x", Value: "A=1", Origin: "file:3: -x"}}
	for _, end := range []string{"\n", "\r\n", "\r"} {
		if got := parseMCAFile(strings.Join([]string{"# mine", "btl = self", "-x A=1", ""}, end), "file"); !slices.Equal(got, want) {
			t.Errorf("with %q, got %v", end, got)
		}
	}
}
