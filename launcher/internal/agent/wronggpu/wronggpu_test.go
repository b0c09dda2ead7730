package wronggpu

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/sharing"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

// A scene is a host with one card that is not the job's. Its state is a list of the words that its methods test for.
type scene struct {
	state []string
	asked int // how often the driver was
}

const relatedAgent = 7

func (s *scene) has(word string) bool { return slices.Contains(s.state, word) }

func (s *scene) claims() (claims []wire.OtherClaim) {
	for word, pid := range map[string]int{"claim": 5, "next-claim": 6, "nested-gorun": relatedAgent} {
		if s.has(word) {
			claims = append(claims, wire.OtherClaim{OtherJob: wire.OtherJob{ID: word}, Holder: word, PID: pid, GPUs: []int{0}})
		}
	}
	return claims
}

func (s *scene) others() (use topology.Use) {
	for word, pid := range map[string]int{"alice": 1, "idle-alice": 1, "bob": 2, "desktop": 3} {
		if s.has(word) {
			use.Processes = append(use.Processes, topology.Process{PID: pid, Name: word, Display: word == "desktop"})
		}
	}
	use.Light = s.has("idle-alice")
	use.Busy = use.Light || s.has("alice") || s.has("bob") || s.has("unlisted") || s.has("silent")
	if !s.has("silent") {
		use.MemoryUsed = 9 << 30
	}
	return use
}

func (s *scene) use(topology.GPU) (nvml.SplitUse, bool) {
	s.asked++
	if s.has("silent") {
		return nvml.SplitUse{}, false
	}
	use := nvml.SplitUse{Others: s.others()}
	if s.has("job") {
		use.Own = []topology.Process{{PID: 9, Memory: 500 << 20}}
	}
	if s.has("large-job") {
		use.Own = []topology.Process{{PID: 9, Memory: 5 << 30}}
	}
	if s.has("slow") {
		s.state = append(s.state, "nested-gorun")
	}
	return use, true
}

func (*scene) isRelated(pid int) bool           { return pid == relatedAgent }
func (s *scene) isReallyOwn(nvml.SplitUse) bool { return !s.has("foreign-ids") }

func TestWhenTheJobIsEnded(t *testing.T) {
	for name, c := range map[string]struct {
		states string // when the job is planned, and then at each look
		holder string // what the last look reports, if anything
		asked  int
	}{
		"a card that is in use":            {"alice, alice job", "by alice", 1},
		"a claimed card":                   {"claim, claim, claim job", "claimed by claim", 2},
		"a claimed card that is in use":    {"claim alice, claim alice job", "claimed by claim", 1},
		"a card that is claimed meanwhile": {", claim, claim job", "claimed by claim", 2},
		"a holder outside the container":   {"unlisted, unlisted job", "cannot be seen", 1},
		"a holder who follows another":     {"alice, bob, bob job", "by bob", 2},
		"a driver that misses a look":      {"alice, silent, alice job", "by alice", 2},
		"a card that the ranks see":        {"shown, claim, claim job, claim large-job", "claimed by claim", 3},

		"a stray context on such a card":       {"shown, claim, claim job", "", 2},
		"the job was on such a card first":     {"shown, large-job, large-job claim, large-job claim", "", 1},
		"the job keeps off":                    {"alice, alice, alice", "", 2},
		"an idle card":                         {", job, job", "", 0},
		"a desktop":                            {"desktop, desktop job", "", 0},
		"a small idle context":                 {"idle-alice, idle-alice job", "", 0},
		"the holder has become small and idle": {"alice, idle-alice job", "", 1},
		"somebody joins the job":               {", job, job alice", "", 0},
		"somebody joins it with a claim":       {", job, job claim, job claim", "", 1},
		"the job comes back to such a card":    {", job claim, claim, job claim", "", 1},
		"the holder has left":                  {"alice, , job, job alice", "", 1},
		"the holder may have left in time":     {"alice, job bob, job bob", "", 1},
		"the claim may have ended in time":     {"claim, job next-claim", "", 1},
		"the driver has not said who is first": {", claim job silent, claim job", "", 2},
		"the card was silent at the start":     {"silent, unlisted job", "", 0},
		"a nested gorun shares the card":       {"alice, alice nested-gorun job, alice job", "", 0},
		"it starts while the driver is slow":   {"alice, alice slow job", "", 1},
		"a spawn is given the card":            {"alice, alice spawn job", "", 0},
		"the ids are another namespace's":      {"alice, alice job foreign-ids", "", 1},
	} {
		states := strings.Split(c.states, ",")
		s := &scene{state: strings.Fields(states[0])}
		var shown []int
		if s.has("shown") {
			shown = []int{0}
		}
		w := newWatcher(s, make([]topology.GPU, 1), []int{0}, shown, sharing.Snapshot{Uses: []topology.Use{s.others()}, Claims: s.claims()})
		var found *Intrusion
		for _, state := range states[1:] {
			if found != nil {
				t.Errorf("%s: reported too early: %+v", name, found)
			}
			s.state = strings.Fields(state)
			if s.has("spawn") {
				w.Narrow(nil)
			}
			found = w.look()
		}
		if (found != nil) != (c.holder != "") || found != nil && !strings.Contains(found.Holder, c.holder) || s.asked != c.asked {
			t.Errorf("%s: found %+v after asking the driver %d times, want %q after %d", name, found, s.asked, c.holder, c.asked)
		}
	}
}

func TestIDsInAContainerNeedProof(t *testing.T) {
	with := func(others topology.Use) nvml.SplitUse {
		return nvml.SplitUse{Own: []topology.Process{{PID: os.Getpid()}}, Others: others}
	}
	seen := topology.Use{Busy: true, Processes: []topology.Process{{PID: 1, Name: "python"}}}
	if hasLocalIDs(with(seen)) {
		t.Error("a process that has not mapped the driver's device is taken for the one on the card")
	}

	device, err := os.Create(filepath.Join(t.TempDir(), "nvidiactl"))
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	mapped, err := unix.Mmap(int(device.Fd()), 0, 1, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(mapped) }()
	for name, c := range map[string]struct {
		others topology.Use
		want   bool
	}{
		"the holder is in the container":        {seen, true},
		"the driver leaves out the host's":      {topology.Use{Busy: true}, true},
		"the driver lists the host's":           {topology.Use{Busy: true, Processes: []topology.Process{{PID: 4242}}}, false},
		"the one process may be the claimant's": {topology.Use{}, false},
	} {
		if got := hasLocalIDs(with(c.others)); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
