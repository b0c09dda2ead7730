package launcher

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

// negotiateWith plans a job on one simulated host of eight GPUs, whose agent gives these answers in turn.
func negotiateWith(t *testing.T, busy mapping.GPUBusy, answers ...wire.ToLauncher) error {
	serve := func(stream net.Conn) {
		conn := wire.NewAgentEnd(stream, stream)
		defer conn.Close()
		for envelope, err := conn.Receive(); err == nil; envelope, err = conn.Receive() {
			switch envelope.Message.(type) {
			case wire.Setup:
				conn.Send(wire.Ready{Machine: eightGPUs("node"), Quota: 64})
			case wire.Claim, wire.QueryUsage:
				if len(answers) == 0 {
					return
				}
				conn.Answer(envelope, answers[0])
				answers = answers[1:]
			}
		}
	}
	request := mapping.Request{Hosts: []hostfile.Host{{Name: "node.invalid"}}, Policy: mapping.Policy{GPUBusy: busy}, GPUEnv: map[string]string{}}
	return inSession(t.Context(), Job{Placement: request, Method: MethodSSH, Supervision: option.Supervision{HeartbeatTimeout: -1}}, func(s *session) error {
		options := s.poolOptions()
		options.Dial = func(context.Context, hostfile.Host) (pool.Stream, bool, error) {
			near, far := net.Pipe()
			go serve(far)
			return pipeStream{near}, false, nil
		}
		s.pool = pool.New(options)
		_, err := s.makePlan()
		return err
	})
}

func TestGPUsThatCannotBeClaimedAreRefused(t *testing.T) {
	t.Parallel()
	failed := wire.ClaimResult{Problem: "permission denied"}
	if err := negotiateWith(t, "", failed); !strings.Contains(fmt.Sprint(err), "--gpu-busy avoid") {
		t.Errorf("by default: %v, want a refusal", err)
	}
	if err := negotiateWith(t, mapping.GPUBusyAvoid, failed); err != nil {
		t.Errorf("with avoid: %v", err)
	}
}

func TestTheLoserOfARaceLooksTwiceBeforeItGivesUp(t *testing.T) {
	t.Parallel()
	lost, held := wire.ClaimResult{LostRace: true}, wire.Usage{Claims: []wire.OtherClaim{{Holder: "bob", GPUs: []int{0}}}}
	if err := negotiateWith(t, "", lost, held, wire.Usage{}, wire.ClaimResult{}); err != nil {
		t.Errorf("after the other job let go: %v", err)
	}
	if err := negotiateWith(t, "", lost, held, held); !strings.Contains(fmt.Sprint(err), "bob") {
		t.Errorf("while the other job holds on: %v, want a refusal", err)
	}
}
