package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestJobsTakeTheHostsThatSuitThem(t *testing.T) {
	s := newSite(t, "node1", "node2", "node3")
	busy, small := fakenvml.Card{MemoryUsed: 40 << 30, Percent: 90}, fakenvml.Card{Name: "NVIDIA L4", Memory: 23034 << 20}
	s.giveHosts(map[string]fakenvml.Host{
		"node1": {Cards: []fakenvml.Card{busy, {}}}, "node2": {Cards: []fakenvml.Card{small}}, "node3": fakenvml.WithGPUs(2),
	})
	run := func(flags ...string) result {
		return s.run(append(flags, "-H", "node1:*,node2:*,node3:*", "sh", "-c", showGPU)...)
	}
	// The first two hosts have two idle cards, and would be the only ones asked if all their cards were idle.
	var r result
	s.eventually("node3 is ready in time", func() bool { // on a loaded machine, the job may rightly go on without it
		r = run("-n", "2")
		return !strings.Contains(r.stderr, "going on without node3: not ready yet")
	})
	r.exits(0).prints(cards("node3", 0, 1)...)
	run("-n", "1", "--gpu-memory", "1T").exits(2, "no GPU matches", "NVIDIA L4").prints()
	s.StopSSH(t, "node1")
	run("-n", "1", "--gpu-model", "l4").exits(0, "going on without node1").prints(cards("node2", 0)...)
}

func TestHeavyTimeLimitLeavesOutTheWait(t *testing.T) {
	testenv.Heavy(t)
	s := newSite(t, "node1")
	s.giveGPUs(1)
	const limit = 3 * time.Second
	holder, _ := s.hold("echo holding", "-H", "node1")
	waiter := s.Command(head, s.gorun, "-H", "node1", "--gpu-busy", "wait", "--time-limit", limit.String(), "sh", "-c", "echo started; exec sleep 600")
	notes, err := os.Create(filepath.Join(t.TempDir(), "notes"))
	var stdout bytes.Buffer
	if waiter.Stdout, waiter.Stderr = &stdout, notes; err != nil || waiter.Start() != nil {
		t.Fatal("gorun does not start")
	}
	defer notes.Close()
	s.awaitOutput(notes.Name(), "waiting", 1)
	time.Sleep(limit + time.Second) // nothing should happen in this time, so there is no condition to wait for
	_ = holder.Process.Signal(syscall.SIGTERM)
	s.await(waiter, &stdout, &stdout).exits(124).prints("started")
	s.awaitOutput(notes.Name(), "--time-limit of 3s", 1)
}
