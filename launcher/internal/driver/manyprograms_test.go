package driver

import (
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

// A countingConn adds up the bytes that pass in both directions.
type countingConn struct {
	net.Conn
	total *atomic.Int64
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.total.Add(int64(n))
	return n, err
}

func (c countingConn) Write(p []byte) (int, error) {
	c.total.Add(int64(len(p)))
	return c.Conn.Write(p)
}

// trafficPerHost runs n programs on n simulated hosts, and returns the bytes of one host's messages. It leaves out
// the layout, which lists the whole job, and of which the launcher keeps one copy.
func trafficPerHost(t *testing.T, n int) int64 {
	var total atomic.Int64
	serve := func(name string, stream net.Conn) {
		conn := wire.NewAgentEnd(stream, stream)
		defer conn.Close()
		for envelope, err := conn.Receive(); err == nil; envelope, err = conn.Receive() {
			switch m := envelope.Message.(type) {
			case wire.Setup:
				noProblems := make([]wire.Problem, len(m.Programs))
				conn.Send(wire.Ready{BootID: name, Machine: []byte(`{"version":1}`), Quota: 1, Programs: noProblems})
			case wire.QueryCode:
				conn.Answer(envelope, wire.Code{})
			case wire.Start:
				total.Add(-int64(len(m.Layout)))
				conn.Post(wire.Envelope[wire.ToLauncher]{Step: envelope.Step, Message: wire.Exit{Rank: m.Ranks[0].ID}})
			case wire.Stop:
				conn.Send(wire.OutputDone{})
			}
		}
	}
	job := prepare.Job{Ranks: option.Ranks{NoForwardEnv: true}}
	for i := range n {
		job.Placement.Hosts = append(job.Placement.Hosts, hostfile.Host{Name: fmt.Sprintf("node%d.invalid", i), Slots: 1})
		job.Placement.Programs = append(job.Placement.Programs, mapping.Program{Ranks: 1})
		job.Programs = append(job.Programs, option.Program{Args: []string{"simulated", "--seed", strconv.Itoa(i)}})
	}
	err := simulate(t, job, func(name string, stream net.Conn) { serve(name, countingConn{stream, &total}) })
	if err != nil {
		t.Fatal(err)
	}
	return total.Load() / int64(n)
}

func TestAHostsMessagesDoNotGrowWithThePrograms(t *testing.T) {
	t.Parallel()
	if small, large := trafficPerHost(t, 32), trafficPerHost(t, 256); large > small+small/10 {
		t.Errorf("a host's messages take %d bytes with 32 programs, and %d with 256", small, large)
	}
}
