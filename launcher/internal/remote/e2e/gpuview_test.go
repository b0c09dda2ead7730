package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// A gpuListing is the JSON of `gorun gpus`.
type gpuListing struct {
	Hosts []struct {
		Host      string
		Reachable bool
		GPUs      []struct {
			State   string
			Free    int64 `json:"memory_free"`
			Holders []struct {
				User, Name string
				Since      time.Time
			}
		}
	}
	Waiting []struct {
		Name string
		GPUs int
	}
}

// states returns a line such as "node1: idle busy; node2: down".
func (l gpuListing) states() string {
	var hosts []string
	for _, h := range l.Hosts {
		line := h.Host + ":"
		if !h.Reachable {
			line += " down"
		}
		for _, g := range h.GPUs {
			line += " " + g.State
		}
		hosts = append(hosts, line)
	}
	return strings.Join(hosts, "; ")
}

func (r result) listing() (listing gpuListing) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &listing); err != nil {
		r.t.Fatalf("%v in %s", err, r.stdout)
	}
	return listing
}

func TestGPUsShowsEveryState(t *testing.T) {
	s := newSite(t, "node1", "node2")
	s.giveHosts(map[string]fakenvml.Host{
		"node1": hostWith(fakenvml.Card{}, fakenvml.Card{MemoryUsed: 30 << 30, Percent: 90}, fakenvml.Card{Lost: true}),
		"node2": hostWith(fakenvml.Card{MemoryUsed: 100 << 20}),
	})
	before := time.Now().Add(-2 * time.Second)
	s.hold("echo holding", "-H", "node1", "--name", "night")
	listing := s.run("gpus", "-H", "node1,node2", "--connect-timeout", "2m", "--format", "json").exits(0).listing()
	if got, want := listing.states(), "node1: claimed busy faulty; node2: idle"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
	if h := listing.Hosts[0].GPUs[0].Holders; len(h) != 1 || h[0].User == "" || h[0].Name != "night" || h[0].Since.Before(before) {
		t.Errorf("the claimed card has the holders %+v", h)
	}
	if free := listing.Hosts[1].GPUs[0].Free; free != 80<<30-100<<20 {
		t.Errorf("the idle card has %d bytes free", free)
	}
	s.run("gpus", "-H", "node1", "--connect-timeout", "2m").exits(0).shows("Stand-in GPU", "50 of 80", "90%", "0 of 3 GPUs idle, 1 faulty")
	s.run("gpus", "node1").exits(2, "--host")
}

// watchGPUs starts a watch, and returns a function that waits for a listing to match.
func (s *site) watchGPUs(hosts string) (await func(matches func(gpuListing) bool) gpuListing) {
	cmd := s.Command(head, s.gorun, "gpus", "--watch", "--format", "json", "-H", hosts)
	pipe, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		s.t.Fatal("gorun does not start")
	}
	watchdog := time.AfterFunc(hang, s.Close)
	s.t.Cleanup(func() {
		watchdog.Stop()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	decoder := json.NewDecoder(pipe)
	return func(matches func(gpuListing) bool) gpuListing {
		s.t.Helper()
		for last := ""; ; {
			var listing gpuListing
			if err := decoder.Decode(&listing); err != nil {
				s.t.Fatalf("the watch ended (%v) after %s", err, last)
			}
			if matches(listing) {
				return listing
			}
			last = fmt.Sprint(listing)
		}
	}
}

func hasStates(want string) func(gpuListing) bool {
	return func(l gpuListing) bool { return l.states() == want }
}

func TestHeavyGPUsDoesWithoutDeadHosts(t *testing.T) {
	testenv.Heavy(t)
	s := newSite(t, "node1", "node2", "node3")
	s.giveHosts(map[string]fakenvml.Host{"node1": fakenvml.WithGPUs(1), "node3": {Cards: []fakenvml.Card{{}}, Stuck: true}})
	s.Cut(t, "node2")
	s.eventually("node1 answers within 2 s", func() bool { // as it may not on a loaded machine
		listing := s.run("gpus", "-H", "node1,node2,node3", "--format", "json").listing()
		return listing.states() == "node1: idle; node2: down; node3: down"
	})
	s.run("gpus", "-H", "node3").exits(255, "no host could be reached").shows("node3: no answer within 2s")
}

func TestHeavyGPUsWatch(t *testing.T) {
	testenv.Heavy(t)
	s := newSite(t, "node1", "node2")
	s.giveGPUs(1, 1)
	await := s.watchGPUs("node1,node2")
	await(hasStates("node1: idle; node2: idle"))

	s.Cut(t, "node2")
	await(hasStates("node1: idle; node2: down"))
	s.Restore(t, "node2")
	await(hasStates("node1: idle; node2: idle"))

	processes := s.Processes()
	agent := slices.IndexFunc(processes, func(p testcluster.Process) bool { return p.Host == "node2" && strings.Contains(p.Args[0], "gorun") })
	if agent < 0 {
		t.Fatalf("no agent on node2 among %v", processes)
	}
	s.Signal(t, processes[agent].PID, syscall.SIGKILL)
	s.hold("echo holding", "-H", "node1")
	await(func(gpuListing) bool { return s.logins("node2") == 2 })
	await(hasStates("node1: claimed; node2: idle"))
	if logins := s.logins("node1"); logins != 2 {
		t.Errorf("the watch and one job made %d logins to node1", logins)
	}

	waiter := s.Command(head, s.gorun, "--name", "next", "--gpu-busy", "wait", "-H", "node1,node2", "true")
	if err := waiter.Start(); err != nil {
		t.Fatal(err)
	}
	await(func(l gpuListing) bool { return fmt.Sprint(l.Waiting) == "[{next 2}]" })
	_ = waiter.Process.Kill()
	_ = waiter.Wait()
	await(func(l gpuListing) bool { return len(l.Waiting) == 0 })
}
