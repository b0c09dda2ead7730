package cudaipc_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/collectivetest"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/transport/cudaipc"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// pair is the Peers of two ranks on one host.
type pair struct{ *collective.Comm }

func (pair) Local() []int                           { return []int{0, 1} }
func (p pair) AllgatherLocal(dst, src []byte) error { return collective.Allgather(p.Comm, dst, src) }
func (p pair) BarrierLocal() error                  { return p.Barrier() }

func TestRanksReadWhatPeersPublish(t *testing.T) {
	const onStandIn = "GORUN_TEST_ON_STAND_IN"
	if os.Getenv(onStandIn) == "" {
		env := fakecuda.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(1)})
		again := exec.Command(os.Args[0], "-test.run=^TestRanksReadWhatPeersPublish$")
		again.Env = append(append(os.Environ(), env...), onStandIn+"=1")
		if out, err := again.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	for _, useIPC := range []bool{true, false} {
		collectivetest.Run(t, 2, func(c *collective.Comm) error { return swap(pair{c}, useIPC) })
	}
}

// swap publishes two messages in turn, and reads the peer's if it can.
func swap(p pair, useIPC bool) error {
	message := func(rank, round int) []byte { return bytes.Repeat([]byte{byte(rank), byte(round), 9}, 100) }
	other := 1 - p.Rank()
	device, err := cuda.Open(0)
	if err != nil {
		return err
	}
	e, err := cudaipc.New(device, device.DefaultStream(), cudaipc.MinWorkspace)
	if err != nil {
		return err
	}
	if err := e.Connect(p, useIPC); err != nil {
		return err
	}
	if direct := slices.Equal(e.DirectPeers(), []int{other}); direct != useIPC || e.FullyConnected() != useIPC {
		return fmt.Errorf("with useIPC %v, the direct peers are %v and Meshed is %v", useIPC, e.DirectPeers(), e.FullyConnected())
	}
	for round := 0; useIPC && round < 2; round++ {
		got := message(p.Rank(), round)
		if err := errors.Join(p.Barrier(), device.Upload(e.Window(), got), e.Publish(), device.Download(got, e.Published(other))); err != nil {
			return err
		}
		if !bytes.Equal(got, message(other, round)) {
			return fmt.Errorf("in round %d the message starts %v", round, got[:6])
		}
	}
	return errors.Join(e.Disconnect(), p.Barrier(), e.FreeWhen(func() bool { return true }), device.Close())
}
