package supervisor

import (
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

func TestRanksWithoutTheirVariables(t *testing.T) {
	report := func(rank int, state wire.CleanStartState, container string) Input {
		return Received{Host: rank / 2, Step: 1, Message: wire.CleanStart{Rank: rank, Text: "ran alone", State: state, Container: container}}
	}
	for name, c := range map[string]struct {
		reports      []Input
		warnings     int
		stops, fails bool
	}{
		"may yet join":       {reports: []Input{report(0, wire.MayYetJoin, ""), report(2, wire.MayYetJoin, "")}, warnings: 1},
		"cannot join":        {reports: []Input{report(2, wire.CannotJoin, "")}, stops: true, fails: true},
		"has exited":         {reports: []Input{report(2, wire.ExitedAlone, "")}, fails: true},
		"same container":     {reports: []Input{report(0, wire.ExitedAlone, "app"), report(2, wire.ExitedAlone, "app")}, fails: true},
		"containers of each": {reports: []Input{report(0, wire.ExitedAlone, "app 0"), report(2, wire.ExitedAlone, "app 2")}},
	} {
		s := newScript(Config{Supervision: option.Supervision{MaxRestarts: 1}})
		s.feed(prepared(2, 0, 1))
		warnings, stops := 0, false
		for _, input := range c.reports {
			for _, action := range s.Apply(s.clock, input) {
				emit, _ := action.(Emit)
				if _, isWarning := emit.Event.(event.CleanStartSeen); isWarning {
					warnings++
				}
				_, isSend := action.(Send)
				stops = stops || isSend
			}
		}
		s.feed(exits(1, 0, 0), exits(1, 1, 0), exits(1, 2, 0), exits(1, 3, 0))
		s.feed(Received{Host: 0, Message: wire.OutputDone{}}, Received{Host: 1, Message: wire.OutputDone{}})
		if warnings != c.warnings || stops != c.stops || s.ended == nil {
			t.Fatalf("%s: %d warnings, stops is %v, and the result is %+v", name, warnings, stops, s.ended)
		}
		f := s.ended.Failure
		if (f != nil) != c.fails || c.fails && (f.Status != 1 || f.Cause != event.Exit || f.Rank != 2 || !strings.Contains(f.Err.Error(), "ran alone")) {
			t.Errorf("%s: the failure is %+v", name, f)
		}
	}
}
