package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net"
	"runtime"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/exchange"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

var scaleHosts = flag.Int("scale.hosts", 1024, "the most hosts that TestHeavyMemoryGrowsLinearly simulates")

const (
	ranksPerHost = 8
	// fencedPerRank is about what an Open MPI rank puts into its first fence.
	fencedPerRank = 256
)

// simulatedHosts are agents in this process, whose ranks make one MPI fence and exit.
type simulatedHosts struct {
	t       *testing.T
	hosts   int
	fenced  sync.WaitGroup
	measure func()
}

type pipeStream struct{ net.Conn }

func (p pipeStream) CloseWrite() error { return p.Close() }
func (pipeStream) Diagnostics() string { return "" }

// simulate runs a job on hosts whose agents are played by serve.
func simulate(t *testing.T, job prepare.Job, serve func(name string, stream net.Conn)) error {
	hostset.ServesAgents.Store(true)
	job.Method, job.HeartbeatTimeout, job.ConnectTimeout = option.MethodSSH, -1, time.Hour
	return runSession(t.Context(), job, nil, func(s *Session) event.Result {
		s.Hosts.Dial = func(_ context.Context, host hostfile.Host) (pool.Stream, bool, error) {
			near, far := net.Pipe()
			go serve(host.Name, far)
			return pipeStream{near}, false, nil
		}
		return runRanks(s)
	}).Err()
}

func (c *simulatedHosts) serve(name string, stream net.Conn) {
	conn := wire.NewAgentEnd(stream, stream)
	defer conn.Close()
	for envelope, err := conn.Receive(); err == nil; envelope, err = conn.Receive() {
		switch m := envelope.Message.(type) {
		case wire.Setup:
			conn.Send(wire.Ready{BootID: name, Machine: eightGPUs(name), Quota: 64, Programs: make([]wire.Problem, 1)})
		case wire.Claim:
			conn.Answer(envelope, wire.ClaimResult{})
		case wire.Start:
			c.run(conn, stream, envelope.Step, m.Ranks[0].ID)
			return
		}
	}
}

// run only counts what it is sent. Decoded, each agent's copy of the fence would swamp the launcher's memory.
func (c *simulatedHosts) run(conn *wire.AgentEnd, stream io.Reader, step, firstRank int) {
	send := func(message wire.ToLauncher) { conn.Post(wire.Envelope[wire.ToLauncher]{Step: step, Message: message}) }
	port := exchange.NewPort("job", func(message []byte) { send(wire.Wireup{Data: message}) }, exchange.Handlers{})
	port.Gather("fence", c.hosts, make([]byte, ranksPerHost*fencedPerRank), nil)
	if n, err := io.CopyN(io.Discard, stream, int64(c.hosts*ranksPerHost*fencedPerRank)); err != nil {
		c.t.Errorf("the fence gave %d bytes: %v", n, err)
	}
	c.fenced.Done()
	c.measure()
	for i := range ranksPerHost {
		send(wire.Exit{Rank: firstRank + i, UsedMPI: true})
	}
	conn.Send(wire.OutputDone{})
	_, _ = io.Copy(io.Discard, stream)
}

func eightGPUs(name string) []byte {
	var machine topology.Machine
	for cpu := range 64 {
		core := topology.Core{CPUs: topology.NewCPUSet(cpu)}
		machine.CPUs, machine.Cores = machine.CPUs.Union(core.CPUs), append(machine.Cores, core)
	}
	for i := range ranksPerHost {
		device := topology.Device{PCI: fmt.Sprintf("0000:%02x:00.0", i+1), CPUs: machine.CPUs}
		gpu := topology.GPU{Index: i, Ordinal: i, Device: device, Vendor: topology.NVIDIA, UUID: fmt.Sprintf("GPU-%s-%d", name, i)}
		machine.GPUs = append(machine.GPUs, gpu)
	}
	text, _ := json.Marshal(machine)
	return text
}

func memory(name string) float64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64()) / (1 << 20)
}

// fence runs a job on so many hosts, and returns the MiB that are in use just after its fence, by launcher and agents together.
func fence(t *testing.T, hosts int) (kept float64) {
	c := &simulatedHosts{t: t, hosts: hosts}
	c.fenced.Add(hosts)
	c.measure = sync.OnceFunc(func() {
		c.fenced.Wait()
		// The links' idle buffers are in a sync.Pool, which only a second collection empties. Their number depends on scheduling.
		runtime.GC()
		runtime.GC()
		kept = memory("/gc/heap/live:bytes")
	})
	job := prepare.Job{Programs: []option.Program{{Args: []string{"simulated"}}}}
	for i := range hosts {
		job.Placement.Hosts = append(job.Placement.Hosts, hostfile.Host{Name: fmt.Sprintf("node%d.invalid", i)})
	}
	job.Placement.Programs = []mapping.Program{{Ranks: hosts * ranksPerHost}}
	if err := simulate(t, job, c.serve); err != nil {
		t.Fatal(err)
	}
	return kept
}

func TestHeavyMemoryGrowsLinearly(t *testing.T) {
	testenv.Heavy(t)
	var perHost float64
	for _, hosts := range []int{*scaleHosts / 4, *scaleHosts / 2, *scaleHosts} {
		kept, peak := fence(t, hosts), memory("/memory/classes/total:bytes") // the runtime unmaps nothing
		t.Logf("%d hosts: %.0f MiB kept after the fence, %.0f MiB at the peak", hosts, kept, peak)
		perHost = cmp.Or(perHost, kept/float64(hosts))
		if kept > 1.25*perHost*float64(hosts) || peak > 1024 {
			t.Errorf("%d hosts take too much", hosts)
		}
	}
}
