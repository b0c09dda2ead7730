package blame

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

var (
	failedAt = time.Unix(1e9, 0)
	nodes    = []*Host{{0, "node0", "node0"}, {1, "node1", "node1"}, {2, "node2", "node2"}}
)

// placed returns rank 18 on a GPU of a host.
func placed(host, gpu int) Rank {
	return Rank{Rank: event.Rank{Number: 18, Host: nodes[host].Label, GPUs: []mapping.GPU{{Index: gpu}}}, On: nodes[host]}
}

func exiting(rank Rank, code int, stderr string) Failure {
	return Exited(failedAt, rank, wire.Exit{Status: syscall.WaitStatus(code << 8), ErrorOutput: wire.ErrorOutput{Stderr: []byte(stderr)}})
}

func raising(rank Rank, exception string) Failure {
	f := exiting(rank, 1, exception)
	f.Crash = []string{`  File "cuda_train.py", line 3, in step`, `    batch["label"].cuda()`, exception}
	return f
}

func killed(rank Rank, signal syscall.Signal) Failure {
	return Exited(failedAt, rank, wire.Exit{Status: syscall.WaitStatus(signal)})
}

func xid(number, host, gpu int, before time.Duration) Sighting {
	return Sighting{Finding: health.ForXid(number, health.RecoveryNone).On(gpu, ""), Host: nodes[host], At: failedAt.Add(-before)}
}

func TestJudge(t *testing.T) {
	rank, broken := placed(1, 2), []BrokenLink{{Host: 0, Example: "node1 cannot reach node0"}}
	plain, keyError := exiting(rank, 3, ""), raising(rank, "KeyError: 'label'")
	cudaError, lostPeer := raising(rank, "RuntimeError: CUDA error: unspecified launch failure"), raising(rank, "RuntimeError: Connection reset by peer")
	flap := []Sighting{{Finding: health.New(health.PortWentDown, ""), Host: nodes[0], At: failedAt}}
	seen := func(s ...Sighting) []Sighting { return s }
	for name, c := range map[string]struct {
		Evidence
		fault    event.Fault
		evidence string
	}{
		"a plain exit":               {Evidence{Cause: plain}, "program", ""},
		"an exception":               {Evidence{Cause: keyError}, "program", ""},
		"a segmentation fault":       {Evidence{Cause: killed(rank, syscall.SIGSEGV)}, "program", ""},
		"a deadlock":                 {Evidence{Cause: New(failedAt, event.Hang, 1, errors.New("deadlock"))}, "program", ""},
		"silence":                    {Evidence{Cause: New(failedAt, event.Hang, 124, errors.New("silence"))}, "unknown", ""},
		"SIGKILL":                    {Evidence{Cause: killed(rank, syscall.SIGKILL)}, "unknown", ""},
		"a missing file":             {Evidence{Cause: raising(rank, "FileNotFoundError: [Errno 2] /data")}, "unknown", ""},
		"a CUDA error with no Xid":   {Evidence{Cause: cudaError}, "unknown", ""},
		"a lost peer":                {Evidence{Cause: lostPeer}, "unknown", ""},
		"calls that differ":          {Evidence{Cause: lostPeer, CallsDiffer: true}, "program", "different collectives"},
		"a lost host":                {Evidence{Cause: HostLost(failedAt, nodes[1], ""), LostHosts: 1}, "host", ""},
		"every host lost":            {Evidence{Cause: HostLost(failedAt, nodes[1], ""), LostHosts: 2}, "unknown", ""},
		"a broken link":              {Evidence{Cause: lostPeer, BrokenLinks: broken}, "network", "node1 cannot reach node0"},
		"a link that may be unused":  {Evidence{Cause: plain, BrokenLinks: broken}, "unknown", "node1 cannot reach node0"},
		"a port that went down":      {Evidence{Cause: lostPeer, Sightings: flap}, "network", "node0: the link went down, just before rank 18 failed"},
		"a port, and an exception":   {Evidence{Cause: keyError, Sightings: flap}, "program", ""},
		"a memory error":             {Evidence{Cause: cudaError, Sightings: seen(xid(48, 1, 2, time.Second))}, "gpu", "node1 GPU 2: Xid 48, uncorrectable memory error, 1 s before rank 18 failed"},
		"one that is noticed late":   {Evidence{Cause: plain, Sightings: seen(xid(48, 1, 2, -time.Second))}, "gpu", "found after rank 18 failed"},
		"one on a peer's card":       {Evidence{Cause: lostPeer, Sightings: seen(xid(48, 0, 1, 0))}, "gpu", "node0 GPU 1"},
		"one that the job outlived":  {Evidence{Cause: plain, Sightings: seen(xid(94, 1, 2, time.Hour))}, "program", ""},
		"one beside an exception":    {Evidence{Cause: keyError, Sightings: seen(xid(48, 0, 1, 0))}, "program", ""},
		"one among ranks apart":      {Evidence{Cause: plain, KeepGoing: true, Sightings: seen(xid(48, 1, 1, 0))}, "program", ""},
		"a dead card, and time-outs": {Evidence{Cause: lostPeer, Sightings: seen(xid(119, 0, 1, 10*time.Minute))}, "gpu", "10 min before"},
		"a write out of bounds":      {Evidence{Cause: cudaError, Sightings: seen(xid(31, 1, 2, 0))}, "program", "Xid 31"},
		"a peer's page fault":        {Evidence{Cause: killed(rank, syscall.SIGKILL), Sightings: seen(xid(31, 1, 1, 0))}, "unknown", ""},
		"a page fault of a bad card": {Evidence{Cause: cudaError, Sightings: seen(xid(31, 1, 2, time.Second), xid(79, 1, 2, 0))}, "host", "Xid 79"},
		"an engine":                  {Evidence{Cause: plain, Sightings: seen(xid(39, 1, 2, 0))}, "unknown", "Xid 39"},
		"the driver's clean-up":      {Evidence{Cause: plain, Sightings: seen(xid(45, 1, 2, 0))}, "program", ""},
		"a signal to gorun":          {Evidence{Cause: New(failedAt, event.Stopped, 143, errors.New("TERM")), Sightings: seen(xid(48, 1, 2, 0))}, "unknown", ""},
	} {
		c.Hosts = 2
		got := Judge(c.Evidence).Verdict
		if got.Fault != c.fault || !strings.Contains(got.Evidence, c.evidence) || c.evidence == "" && got.Evidence != "" {
			t.Errorf("%s: got %+v, want %s, with the evidence %q", name, got, c.fault, c.evidence)
		}
	}
}

func TestSuspects(t *testing.T) {
	sigkill := func(host, gpu int) Evidence { return Evidence{Cause: killed(placed(host, gpu), syscall.SIGKILL)} }
	with := func(number, host, gpu int) Evidence {
		return Evidence{Cause: exiting(placed(host, gpu), 1, ""), Sightings: []Sighting{xid(number, host, gpu, 0)}}
	}
	keyError := Evidence{Cause: raising(placed(1, 0), "KeyError: 'label'")}
	lostPeer := Evidence{Cause: raising(placed(1, 0), "RuntimeError: Connection reset by peer")}
	for name, c := range map[string]struct {
		attempts []Evidence
		suspects []string // as host/GPU
		last     event.Fault
	}{
		"once":                     {[]Evidence{sigkill(1, 0)}, nil, "unknown"},
		"with another between":     {[]Evidence{sigkill(1, 0), keyError, sigkill(1, 0)}, nil, "unknown"},
		"one card":                 {[]Evidence{sigkill(1, 0), sigkill(1, 0), sigkill(1, 0)}, []string{"1/0"}, "unknown"},
		"a card, then its host":    {[]Evidence{sigkill(1, 0), sigkill(1, 0), sigkill(1, 1)}, []string{"1/0", "1"}, "unknown"},
		"it follows the rank":      {[]Evidence{sigkill(1, 0), sigkill(1, 0), sigkill(1, 1), sigkill(2, 0)}, nil, "program"},
		"and costs no more":        {[]Evidence{sigkill(1, 0), sigkill(1, 0), sigkill(2, 0), sigkill(2, 0), sigkill(2, 0)}, nil, "program"},
		"an exception":             {[]Evidence{keyError, keyError, keyError}, nil, "program"},
		"the rank that noticed":    {[]Evidence{lostPeer, lostPeer, lostPeer}, nil, "unknown"},
		"a program's Xid":          {[]Evidence{with(31, 1, 0), with(31, 1, 0), with(31, 1, 0)}, nil, "program"},
		"contained errors":         {[]Evidence{with(94, 1, 0), with(94, 1, 0)}, nil, "gpu"},
		"a card that may be kept":  {[]Evidence{with(48, 1, 0), with(48, 1, 1)}, nil, "gpu"},
		"but not twice":            {[]Evidence{with(48, 1, 0), keyError, with(48, 1, 0)}, []string{"1/0"}, "gpu"},
		"a host, at once":          {[]Evidence{with(79, 1, 0)}, []string{"1"}, "host"},
		"an engine, twice":         {[]Evidence{with(39, 1, 0), with(39, 1, 0)}, []string{"1/0"}, "unknown"},
		"an engine, on every card": {[]Evidence{with(39, 1, 0), with(39, 1, 0), with(39, 1, 1)}, nil, "program"},
	} {
		var history History
		for _, evidence := range c.attempts {
			evidence.Earlier = history
			history = append(history, Judge(evidence))
		}
		var got []string
		for _, s := range history.Suspects() {
			name := fmt.Sprint(s.Host)
			for _, gpu := range s.GPUs {
				name += fmt.Sprint("/", gpu.Index)
			}
			got = append(got, name)
		}
		if last := history[len(history)-1].Fault; !slices.Equal(got, c.suspects) || last != c.last {
			t.Errorf("%s: got %v and %s, want %v and %s", name, got, last, c.suspects, c.last)
		}
	}
}
