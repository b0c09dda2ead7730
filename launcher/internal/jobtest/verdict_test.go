//go:build cgo

package jobtest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/launcher"
)

// In its first two attempts, a rank raises an Xid and fails if it has the first card. The host's other card is idle.
func TestEachGroupOfXidsHasItsVerdictAndRestart(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change    string
		oldDriver bool
		fault     launcher.Fault
		lead      string
		cards     []int // of each attempt
	}{
		"the card needs a reset":       {"xid 119", false, "gpu", "a GPU is at fault: ", []int{0, 1}},
		"the driver wants a reset":     {"recovery 1 xid 48", false, "gpu", "GPU 0: Xid 48, uncorrectable memory error, ", []int{0, 1}},
		"the driver wants nothing":     {"xid 48", false, "gpu", "Xid 48", []int{0, 0, 1}},
		"the driver cannot be asked":   {"xid 74", true, "gpu", "Xid 74", []int{0, 1}},
		"a fatal error of NVLink":      {"recovery 1 xid 145", false, "gpu", "the card needs a reset", []int{0, 1}},
		"a harmless error of NVLink":   {"xid 145", false, "unknown", "exited with status 1", []int{0, 0, 0}},
		"the card is still usable":     {"xid 94", false, "gpu", "Xid 94", []int{0, 0, 0}},
		"the program":                  {"xid 31", false, "program", "the program is at fault: ", []int{0, 0, 0}},
		"the cause is open":            {"xid 39", false, "unknown", "Xid 39", []int{0, 0, 1}},
		"nothing to do, or an effect":  {"xid 63 xid 45", false, "unknown", "exited with status 1", []int{0, 0, 0}},
		"a number that is not defined": {"xid 999", false, "unknown", "exited with status 1", []int{0, 0, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			s := siteWithCards(t, fakenvml.Host{Cards: make([]fakenvml.Card, 2), NoRecoveryAction: c.oldDriver})
			script := fmt.Sprintf(`echo at $GORUN_ATTEMPT $CUDA_VISIBLE_DEVICES; [ $GORUN_ATTEMPT != 2 -a $CUDA_VISIBLE_DEVICES = %s ] || exit 0
				%s; echo CUDA error >&2; exit 1`, standInCard(0), change+c.change)
			var places []string
			for attempt, card := range c.cards {
				places = append(places, fmt.Sprint("at ", attempt, " ", standInCard(card)))
			}
			s.run("-n=1", "--max-restarts=2", "--restart-delay=0", "--report=report.json", "sh", "-c", script).wantCleanExit(0).wantPlaces(places...)
			first := s.report().Attempts[0]
			if lead, _, _ := strings.Cut(first.Message, "\n"); first.Fault != c.fault || !strings.Contains(lead, c.lead) {
				t.Errorf("got %+v, want the fault %s and a first line with %q", first, c.fault, c.lead)
			}
		})
	}
}

func TestXidOfAHostMovesItsRanksAtOnce(t *testing.T) {
	t.Parallel()
	env := fakenvml.Env(t, map[string]fakenvml.Host{"node1": fakenvml.WithGPUs(3), "node2": fakenvml.WithGPUs(3), "node3": fakenvml.WithGPUs(3)})
	s := sshSite(t, env...)
	const script = `[ $GORUN_ATTEMPT = 0 ] || exec echo at $GORUN_RANK $GORUN_HOST; [ $GORUN_RANK != 3 ] || { ` + change + `xid 79; exit 1; }`
	s.script(script, "-n=4", "--spares", "--max-restarts=1", "--report=report.json").begin().
		wantExit(0, "gorun: a host is at fault: node2 GPU 1: Xid 79", "avoiding node2, ").wantPlaces("at 0 node1", "at 1 node1", "at 2 node3", "at 3 node3")
	if first := s.report().Attempts[0]; first.Fault != launcher.FaultHost {
		t.Errorf("got %+v", first)
	}
}

func TestSweepPutsBackOnlyWhatHardwareHasEnded(t *testing.T) {
	s := siteWithCards(t, fakenvml.WithGPUs(2))
	script := `echo $0 $CUDA_VISIBLE_DEVICES >>ran; [ $0 != bug ] || exit 3; [ $CUDA_VISIBLE_DEVICES != ` + standInCard(0) + ` ] || { ` + change + `xid 48; exit 1; }`
	s.run("sweep", "--dir=out", "--max-gpus=1", "sh", "-c", script, ":::", "a", "b", "bug").wantExit(1, "a GPU is at fault", "uses up no retry", "gets no more tasks")
	want := []string{"a " + standInCard(0), "a " + standInCard(1), "b " + standInCard(1), "bug " + standInCard(1)}
	if got := strings.Split(strings.TrimSpace(s.contentOf("ran")), "\n"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	wantAll(t, s.contentOf("out/results.jsonl"), `"fault":"gpu"`, `"fault":"program"`)
}

func TestRanksThatGoOnGetAVerdictToo(t *testing.T) {
	s := siteWithCards(t, fakenvml.WithGPUs(2))
	s.run("-n=2", "--keep-going", "sh", "-c", `[ $GORUN_RANK = 0 ] || { `+change+`xid 48; exit 1; }`).wantCleanExit(1, "a GPU is at fault")
}
