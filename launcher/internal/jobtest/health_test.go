//go:build cgo

package jobtest

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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

func TestRefusalOfAFaultyCardNamesItsOverride(t *testing.T) {
	s := siteWithCards(t, cardsIn(fakenvml.Health{RemapFailed: true}))
	s.run("sh", "-c", "echo at").wantCleanExit(2, "must be replaced", "--use-faulty-gpus").wantPlaces()
	s.run("--use-faulty-gpus", "sh", "-c", "echo at $CUDA_VISIBLE_DEVICES").wantCleanExit(0).wantPlaces("at " + standInCard(0))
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

// Each of these has made some tool condemn a healthy card or host.
func TestFalseAlarmsCostNothing(t *testing.T) {
	bridged := func(peer int) []int { return slices.Repeat([]int{peer}, 12) }
	one := func(card fakenvml.Card) fakenvml.Host { return fakenvml.Host{Cards: []fakenvml.Card{card}} }
	t.Parallel()
	for name, c := range map[string]struct {
		host    fakenvml.Host
		change  string // what happens to the card before its rank fails
		warning string // what check says, if anything
	}{
		"an idle card has PCIe generation 1":    {host: one(fakenvml.Card{Percent: 0})},
		"the slot is narrower than the card":    {host: cardsIn(fakenvml.Health{SlotWidth: 8})},
		"no NVLink bridge is fitted":            {host: fakenvml.Host{Cards: []fakenvml.Card{{NVLinks: bridged(1), Health: fakenvml.Health{LinksDown: 12}}, {NVLinks: bridged(2)}, {NVLinks: bridged(1)}}}},
		"Xids 94 and 69 leave the card usable":  {host: fakenvml.Host{Cards: make([]fakenvml.Card, 1), NoRecoveryAction: true}, change: "xid 94 xid 69"},
		"Xid 45 comes as a job ends":            {host: fakenvml.WithGPUs(1), change: "xid 45"},
		"remapping is pending after old errors": {host: cardsIn(fakenvml.Health{RemapPending: true, Uncorrected: 1, LifetimeUncorrected: 4}), warning: "safe to use"},
		"an RTX 4090 answers about remapping":   {host: cardsIn(fakenvml.Health{NoECC: true, RemapFailed: true})},
		"clocks are low or at the power cap":    {host: cardsIn(fakenvml.Health{Clock: 345, ClockReasons: 0x1}, fakenvml.Health{Clock: 1400, ClockReasons: 0x4})},
		"a port is uncabled":                    {host: fakenvml.Host{Cards: make([]fakenvml.Card, 1), Ports: []fakenvml.Port{{Down: true}, {}}}, change: "link_downed 1"},
		"a port has no issm device":             {host: fakenvml.Host{Cards: make([]fakenvml.Card, 1), Ports: []fakenvml.Port{{}}}},
		"IMEX is not ready":                     {host: cardsIn(fakenvml.Health{Recovery: 5})},
	} {
		t.Run(name, func(t *testing.T) {
			s := siteWithCards(t, c.host)
			checked := s.run("check").wantExit(0).stdout.String()
			if strings.Contains(checked, "attention") != (c.warning != "") || !strings.Contains(checked, c.warning) {
				t.Errorf("check says:\n%s", checked)
			}
			script := `echo at $GORUN_ATTEMPT $GORUN_HOST $CUDA_VISIBLE_DEVICES
				[ $GORUN_ATTEMPT$GORUN_RANK != 00 ] || { "$FAKE_NVML_DIR/change" ` + cmp.Or(c.change, "clock 1000") + `; exit 1; }`
			j := s.run("--launcher=local", "--host=node1:1,node2:1,node3:1", "-n=2", "--gpu-share", "--spares", "--max-restarts=1", "--restart-delay=0", "sh", "-c", script)
			wantAll(t, j.wantCleanExit(0).stdout.String(), "at 1 node1 "+standInCard(0), "at 1 node2")
			if said := j.stderr.String(); strings.Contains(said, "avoiding") || strings.Contains(said, "is not used") || strings.Contains(said, "mlx5") {
				t.Errorf("the job says:\n%s", said)
			}
		})
	}
}

func TestCheckAndGPUsShowFindings(t *testing.T) {
	host := cardsIn(fakenvml.Health{Recovery: 1}, fakenvml.Health{PCIeWidth: 8}, fakenvml.Health{ClockReasons: 0x48}, fakenvml.Health{LinksDown: 2})
	for i := range host.Cards {
		host.Cards[i].NVLinks = slices.Repeat([]int{fakenvml.ToSwitch}, 18)
	}
	s := siteWithCards(t, host)
	findings := []string{
		"the driver says that the card needs a reset", "nvidia-smi --gpu-reset",
		"GPU 1: its PCIe link is narrower than it should be (x8 of x16); copies",
		"GPU 2: its clocks are held down (hardware slowdown, hardware thermal slowdown); have an administrator check the card's cooling",
		"GPU 3: it has fewer working NVLinks than the host's other cards (16 of 18); have",
	}
	check, gpus, asJSON := s.run("check"), s.run("gpus", "--connect-timeout=1m"), s.run("gpus", "--connect-timeout=1m", "--format=json")
	wantAll(t, check.wantExit(1).stdout.String(), append(findings, "GPU 0 is unusable")...)
	wantAll(t, gpus.wantExit(0).stdout.String(), append(findings, "3 of 4 GPUs idle, 1 faulty")...)
	wantAll(t, asJSON.wantExit(0).stdout.String(), `"state": "faulty"`, `"kind": "needs_reset"`, `"kind": "narrow_pcie"`, `"remedy": "an administrator must reset`)
}

func TestSampleNamesSlowCard(t *testing.T) {
	slow := fakenvml.Card{Percent: 99, Health: fakenvml.Health{Clock: 1100, ClockReasons: 0x20}}
	s := siteWithCards(t, fakenvml.Host{Cards: []fakenvml.Card{{Percent: 99}, slow, {Percent: 99}}})
	j := s.run("sh", "-c", "echo ready; "+awaitGo).await("ready", 3)
	said := ""
	eventually(func() bool { // a loaded machine may fit too few inspections into one sample
		said = s.run("status", "--sample=500ms", strconv.Itoa(j.Process.Pid)).wantExit(0).stdout.String()
		return strings.Contains(said, "is slow")
	})
	wantAll(t, said, "GPU 1, of rank 1, is slow: 1100 MHz, where the others have 1980; the driver's reason: software thermal slowdown")
	s.write("go", "", 0o644)
	j.wantCleanExit(0)
}

func TestFindingDuringAJobEndsNothing(t *testing.T) {
	s := siteWithCards(t, fakenvml.Host{Cards: make([]fakenvml.Card, 2)})
	j := s.run("-n=1", "sh", "-c", `"$FAKE_NVML_DIR/change" -g 0 xid 45 xid 95; `+awaitGo).
		await("GPU 0: Xid 95, uncontained memory error; an administrator must reset the card", 1)
	s.write("go", "", 0o644)
	if said := j.wantCleanExit(0).stderr.String(); strings.Contains(said, "Xid 45") {
		t.Errorf("an Xid that needs no action was shown:\n%s", said)
	}
}

func TestPortThatWentDownIsFoundAfterAFailure(t *testing.T) {
	s := siteWithCards(t, fakenvml.Host{Cards: make([]fakenvml.Card, 2), Ports: make([]fakenvml.Port, 1)})
	script := `[ $GORUN_RANK = 1 ] || { "$FAKE_NVML_DIR/change" link_downed 2; exit 1; }`
	s.run("--launcher=local", "--host=node1:1,node2:1", "sh", "-c", script).
		wantCleanExit(1, "node1 port mlx5_0:1: the link went down (link_downed grew by 2); have an administrator check")
}

func TestHeavyDriverThatStopsAnswering(t *testing.T) {
	testenv.Heavy(t)
	s := siteWithCards(t, fakenvml.WithGPUs(1))
	s.run("--heartbeat-timeout", shortTimeout.String(), "sh", "-c", `"$FAKE_NVML_DIR/change" hangs 1; exit 3`).
		wantCleanExit(3, "GPU 0: the driver does not answer")
}

func TestHeavyGPUsDoesNotTakeAStuckCardForADeadHost(t *testing.T) {
	testenv.Heavy(t)
	s := siteWithCards(t, cardsIn(fakenvml.Health{Hangs: true}))
	wantAll(t, s.run("gpus", "--connect-timeout=8s").wantExit(0).stdout.String(), "unknown", "its GPU driver has not answered")
}

func TestHealthCheck(t *testing.T) {
	s := siteWithCards(t, fakenvml.WithGPUs(2))
	// Hosts that are all this machine can be told apart only by their cards.
	check := `--health-check=echo $CUDA_VISIBLE_DEVICES >>checked; sleep 1000 & [ ! -e broken-$CUDA_VISIBLE_DEVICES ] || { printf 'fine\nfan \033stopped\n\n'; exit 4; }`
	const failed = "--health-check failed (it exited with status 4: fan ?stopped); mend the host"
	hosts := []string{"--launcher=local", "--host=node1:1,node2:1", "--restart-delay=0", "--max-restarts=1", check}

	script := `echo at $GORUN_ATTEMPT $GORUN_HOST; [ $GORUN_ATTEMPT$GORUN_RANK != 01 ] || { touch broken-$CUDA_VISIBLE_DEVICES; exit 1; }`
	j := s.run(append(hosts, "--min-ranks=1", "sh", "-c", script)...).wantCleanExit(0, "going on without node2", failed)
	wantAll(t, j.stdout.String(), "at 1 node1")
	checked, _ := os.ReadFile(filepath.Join(s.dir, "checked"))
	if want := slices.Sorted(slices.Values(slices.Repeat([]string{standInCard(0), standInCard(1)}, 2))); !slices.Equal(sortedLines(string(checked)), want) {
		t.Errorf("want each host checked once for each attempt, got:\n%s", checked)
	}

	s.run(append(hosts, "echo", "at")...).wantCleanExit(2, "node2: "+failed).wantPlaces()
	s.run("sweep", "--dir=sweep", "--launcher=local", "--host=node1:1,node2:1", "--no-gpu", "--health-check=! mkdir once", "echo", ":::", "1", "2").
		wantCleanExit(0, "--health-check failed", "such tasks go to other hosts")
	wantAll(t, s.run("check", "--health-check=exit 1").wantCleanExit(1).stdout.String(), "--health-check failed (it exited with status 1)")
}
