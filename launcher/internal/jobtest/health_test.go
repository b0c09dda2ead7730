//go:build cgo

package jobtest

import (
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// A cardSite is a local site with stand-in cards, whose jobs run on this host under its own name.
type cardSite struct {
	*site
	driver string // the stand-in's directory
}

func siteWithCards(t *testing.T, host fakenvml.Host) cardSite {
	t.Parallel()
	s, env := localSite(t), fakenvml.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: host})
	s.env = append(s.env, env...)
	return cardSite{s, strings.TrimPrefix(env[0], "LD_LIBRARY_PATH=")}
}

func (s cardSite) run(args ...string) *job {
	return s.command(testenv.Build(s, "cmd/gorun"), args...).begin()
}

func cardsIn(states ...fakenvml.Health) (host fakenvml.Host) {
	for _, state := range states {
		host.Cards = append(host.Cards, fakenvml.Card{Health: state})
	}
	return host
}

func standInCard(index int) string { return fakenvml.UUID(fakenvml.AnyHost, index) }

func TestCardThatNeedsResetIsNotGivenOut(t *testing.T) {
	s := siteWithCards(t, cardsIn(fakenvml.Health{Recovery: 1}, fakenvml.Health{RemapFailed: true}, fakenvml.Health{}))
	s.run("sh", "-c", "echo at $CUDA_VISIBLE_DEVICES").
		wantCleanExit(0, "GPU 0 "+standInCard(0)+" is not used: the driver says that the card needs a reset: an administrator must reset", "must be replaced").
		wantPlaces("at " + standInCard(2))
}

func TestRestartLeavesCardThatNeedsReset(t *testing.T) {
	for name, c := range map[string]struct {
		change    string
		oldDriver bool
	}{
		"the driver says so":            {change: "recovery 1"},
		"an older driver raises an Xid": {change: "xid 95", oldDriver: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := siteWithCards(t, fakenvml.Host{Cards: make([]fakenvml.Card, 2), NoRecoveryAction: c.oldDriver})
			script := `echo at $GORUN_ATTEMPT $CUDA_VISIBLE_DEVICES; [ $GORUN_ATTEMPT = 1 ] || { "$FAKE_NVML_DIR/change" ` + c.change + `; exit 1; }`
			s.run("-n=1", "--max-restarts=1", "--restart-delay=0", "sh", "-c", script).
				wantCleanExit(0).wantPlaces("at 0 "+standInCard(0), "at 1 "+standInCard(1))
		})
	}
}
