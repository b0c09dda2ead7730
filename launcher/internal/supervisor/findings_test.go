package supervisor

import (
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func TestWhichFindingsAreShown(t *testing.T) {
	succeeded := []Input{exits(1, 0, 0), exits(1, 1, 0), exits(1, 2, 0), exits(1, 3, 0)}
	failed := []Input{exits(1, 0, exitStatus(3))}
	for name, c := range map[string]struct {
		before []Input
		xid    int
		shown  bool
	}{
		"a program's, while it runs":      {nil, 31, true},
		"a program's, after its success":  {succeeded, 31, true},
		"a program's, after its failure":  {failed, 31, false},
		"the hardware's, after a failure": {failed, 48, true},
		"one that needs no action":        {nil, 45, false},
	} {
		s := newScript(Config{})
		s.feed(prepared(2, 0, 1))
		s.feed(c.before...)
		findings := wire.Findings{Findings: []health.Finding{health.ForXid(c.xid, health.RecoveryNone).On(0, "")}}
		shown := slices.ContainsFunc(s.Apply(s.clock, Received{Host: 0, Message: findings}), func(a Action) bool {
			emit, _ := a.(Emit)
			_, ok := emit.Event.(event.HealthFinding)
			return ok
		})
		if shown != c.shown {
			t.Errorf("%s: shown is %v", name, shown)
		}
	}
}
