package foreign

import (
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
)

// Open MPI 4 reads these numbers in the same way, and calls a value with quotes or a comment invalid.
func TestMCASwitchIsOnOnlyIfItsValueSaysSo(t *testing.T) {
	for line, want := range map[string]string{
		"rmaps_base_oversubscribe = 1":              "oversubscribe",
		"rmaps_base_oversubscribe = 2":              "oversubscribe",
		"rmaps_base_oversubscribe = Yes":            "oversubscribe",
		"rmaps_base_oversubscribe = on":             "oversubscribe",
		"rmaps_base_oversubscribe = false":          "",
		"rmaps_base_oversubscribe = off":            "",
		"rmaps_base_oversubscribe = 00":             "",
		"rmaps_base_oversubscribe = 0 # never":      "refused",
		`rmaps_base_oversubscribe = "0"`:            "refused",
		"orte_abort_on_non_zero_status = 0":         "keep-going",
		"orte_abort_on_non_zero_status = 0 # go on": "refused",
		"btl = self # only the ranks look at this":  "",
	} {
		settings, err := new(Translator).MCAParameters(parseMCAFile(line, "file"), false)
		got := ""
		switch {
		case err != nil && strings.HasPrefix(err.Error(), "file:1: ") && strings.Contains(err.Error(), "want 1 or 0"):
			got = "refused"
		case err != nil:
			got = err.Error()
		case len(settings) > 0:
			got = settings[0].Name
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestHydrasSwitchIsOff(t *testing.T) {
	t.Setenv("HYDRA_DEBUG", "OFF")
	settings, err := new(Translator).Variables()
	if err != nil || slices.ContainsFunc(settings, func(s flags.Setting) bool { return s.Name == "verbose" }) {
		t.Errorf("got %v, %v", settings, err)
	}
}

func TestRulingOutAnUnusedMapperIsAccepted(t *testing.T) {
	for value, accepted := range map[string]bool{"^mindist": true, "^mindist,seq": true, "mindist": false, "^seq,round_robin": false} {
		settings, err := new(Translator).MCAParameters([]flags.Setting{{Name: "rmaps", Value: value}}, true)
		if len(settings) > 0 || (err == nil) != accepted {
			t.Errorf("rmaps=%s: got %v, %v", value, settings, err)
		}
	}
}
