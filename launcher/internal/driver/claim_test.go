package driver

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

// runWithAnswers runs a job on one simulated host of eight GPUs, whose agent gives these answers in turn.
func runWithAnswers(t *testing.T, busy mapping.GPUBusy, answers ...wire.ToLauncher) error {
	serve := func(_ string, stream net.Conn) {
		conn := wire.NewAgentEnd(stream, stream)
		defer conn.Close()
		for envelope, err := conn.Receive(); err == nil; envelope, err = conn.Receive() {
			switch m := envelope.Message.(type) {
			case wire.Setup:
				conn.Send(wire.Ready{Machine: eightGPUs("node"), Quota: 64, Programs: make([]wire.Problem, 1)})
			case wire.Claim, wire.QueryUsage:
				if len(answers) == 0 {
					return
				}
				conn.Answer(envelope, answers[0])
				answers = answers[1:]
			case wire.Start:
				for _, rank := range m.Ranks {
					conn.Post(wire.Envelope[wire.ToLauncher]{Step: envelope.Step, Message: wire.Exit{Rank: rank.ID}})
				}
			case wire.Stop:
				conn.Send(wire.OutputDone{})
			}
		}
	}
	hosts := []hostfile.Host{{Name: "node.invalid"}}
	request := mapping.Request{Hosts: hosts, Policy: mapping.Policy{GPUBusy: busy}, GPUEnv: map[string]string{}}
	return simulate(t, prepare.Job{Programs: []option.Program{{Args: []string{"simulated"}}}, Placement: request}, serve)
}

func TestGPUsThatCannotBeClaimedAreRefused(t *testing.T) {
	t.Parallel()
	failed := wire.ClaimResult{Problem: "permission denied"}
	if err := runWithAnswers(t, "", failed); !strings.Contains(fmt.Sprint(err), "--gpu-busy avoid") {
		t.Errorf("by default: %v, want a refusal", err)
	}
	if err := runWithAnswers(t, mapping.GPUBusyAvoid, failed); err != nil {
		t.Errorf("with avoid: %v", err)
	}
}

func TestTheLoserOfARaceAsksTwiceBeforeItGivesUp(t *testing.T) {
	t.Parallel()
	lost, held := wire.ClaimResult{LostRace: true}, wire.Usage{Claims: []wire.OtherClaim{{Holder: "bob", GPUs: []int{0}}}}
	if err := runWithAnswers(t, "", lost, held, wire.Usage{}, wire.ClaimResult{}); err != nil {
		t.Errorf("after the other job let go: %v", err)
	}
	if err := runWithAnswers(t, "", lost, held, held); !strings.Contains(fmt.Sprint(err), "bob") {
		t.Errorf("while the other job holds on: %v, want a refusal", err)
	}
}
