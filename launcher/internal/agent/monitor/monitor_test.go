package monitor

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/mapping/topology"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

// A scene is a Monitor of two cards whose readings a test sets, on a clock that the test moves.
type scene struct {
	*testing.T
	*Monitor

	mu       sync.Mutex
	cards    [2]nvml.Health
	xids     []nvml.Xid
	stuck    chan struct{} // unless it is nil, reading card 1 waits for it
	findings []string
}

func (s *scene) Read(card int, parts nvml.Parts) nvml.Health {
	s.mu.Lock()
	h, stuck := s.cards[card], s.stuck
	s.mu.Unlock()
	if card == 1 && stuck != nil {
		<-stuck
	}
	if parts&nvml.Clocks == 0 {
		h.ClockReasons = 0
	}
	if parts&nvml.NVLink == 0 {
		h.NVLinks, h.NVLinkRecoveries = 0, nil
	}
	return h
}

func (s *scene) Xids() (xids []nvml.Xid, lost bool) {
	s.change(func() { xids, s.xids, lost = s.xids, nil, s.cards[0].Lost })
	return xids, lost
}

func (*scene) Listen()          {}
func (*scene) CloseOtherCards() {}
func (*scene) Close()           {}

func (s *scene) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// want lets time pass, and checks what has been reported since the last check.
func (s *scene) want(after time.Duration, want ...string) {
	s.Helper()
	time.Sleep(after)
	synctest.Wait()
	var got []string
	s.change(func() { got, s.findings = s.findings, nil })
	if !slices.Equal(got, want) {
		s.Errorf("after %v: found %q, want %q", after, got, want)
	}
}

func inScene(t *testing.T, test func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		healthy := nvml.Health{RecoveryAction: new(uint64(0)), Uncorrected: new(uint64(3)), NVLinks: 18, NVLinkRecoveries: new(uint64(7))}
		s := &scene{T: t, cards: [2]nvml.Health{healthy, healthy}}
		s.Monitor = New(func(findings []health.Finding) {
			for _, f := range findings {
				if !f.Minor {
					s.change(func() { s.findings = append(s.findings, f.Describe("n")) })
				}
			}
		})
		cards := newCards([]topology.GPU{{Index: 4, Device: topology.Device{PCI: "a"}}, {Index: 5, Device: topology.Device{PCI: "b"}}})
		cards.open = func([]string) cardWatch { return s }
		s.watch(cards, time.Tick(quickInterval))
		synctest.Wait()
		test(s)
		if !isClosed(s.finished) {
			s.Finish(false, nil)
		}
	})
}

func TestXidIsReportedSoonAndAtMostOnceAMinute(t *testing.T) {
	inScene(t, func(s *scene) {
		const text = "n GPU 5: Xid 92, many corrected memory errors"
		raise := func() { s.xids = slices.Repeat([]nvml.Xid{{Card: 1, Number: 92}}, 100) }
		s.want(time.Hour)
		s.change(raise)
		s.want(quickInterval, text)
		s.change(raise)
		s.want(routineInterval)
		s.change(raise)
		s.want(quickInterval, text)
	})
}

func TestOneFaultIsOneMessage(t *testing.T) {
	inScene(t, func(s *scene) {
		s.change(func() {
			s.xids, s.cards[0].RecoveryAction, s.cards[0].Uncorrected = []nvml.Xid{{Number: 48}, {Number: 45}}, new(uint64(1)), new(uint64(4))
		})
		s.want(time.Hour, "n GPU 4: Xid 48, uncorrectable memory error")
	})
}

func TestFailedReadingIsNoFinding(t *testing.T) {
	inScene(t, func(s *scene) {
		s.change(func() { s.cards[0] = nvml.Health{} })
		s.NoteFailure()
		s.want(time.Hour)
	})
}

func TestSlowdownMustLast(t *testing.T) {
	inScene(t, func(s *scene) {
		const powerCap, hardware, thermal = 0x4, 0x8, 0x40
		s.change(func() { s.cards[0].ClockReasons, s.cards[1].ClockReasons = hardware, powerCap })
		s.want(routineInterval)
		s.change(func() { s.cards[0].ClockReasons = 0 })
		s.want(routineInterval)
		s.change(func() { s.cards[0].ClockReasons = thermal | powerCap })
		s.want(routineInterval)
		s.want(routineInterval, "n GPU 4: its clocks are held down (hardware thermal slowdown)")
		s.want(time.Hour)
	})
}

func TestFailureHasEverythingRead(t *testing.T) {
	inScene(t, func(s *scene) {
		s.change(func() {
			s.cards[0].Uncorrected, s.cards[0].NVLinkRecoveries = new(uint64(5)), new(uint64(0))
			s.cards[1].Uncorrected, s.cards[1].NVLinks, s.cards[1].NVLinkRecoveries = new(uint64(0)), 17, new(uint64(8))
		})
		s.NoteFailure()
		s.want(0, "n GPU 4: new uncorrectable memory errors (2)",
			"n GPU 5: an NVLink went down (17 of 18 still work)", "n GPU 5: an NVLink had to recover from errors")
		s.change(func() { s.cards[0] = nvml.Health{Lost: true} })
		s.Finish(true, nil)
		s.want(0, "n GPU 4: the card has fallen off the bus")
	})
}

func TestCallThatNeverReturnsIsAFinding(t *testing.T) {
	const text = "n GPU 5: the driver does not answer"
	for name, c := range map[string]struct {
		runsFor       time.Duration
		failed        bool
		during, after []string
		waits         time.Duration
	}{
		"while ranks run":   {runsFor: 2 * routineInterval, failed: true, during: []string{text}},
		"after a failure":   {failed: true, after: []string{text}, waits: lastLookTimeout},
		"after a success":   {runsFor: routineInterval, waits: lastQuickTimeout},
		"for a few seconds": {runsFor: routineInterval + 10*time.Second, waits: lastQuickTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(s *scene) {
				s.change(func() { s.stuck = make(chan struct{}) })
				defer close(s.stuck)
				s.want(c.runsFor, c.during...)
				start := time.Now()
				s.Finish(c.failed, nil)
				if waited := time.Since(start); waited != c.waits {
					s.Errorf("the end waited %v, want %v", waited, c.waits)
				}
				s.want(time.Hour, c.after...)
			})
		})
	}
}

func TestPortsAreJudgedByGrowth(t *testing.T) {
	dir := t.TempDir()
	host := fakenvml.Host{Ports: []fakenvml.Port{
		{Counters: map[string]string{"link_downed": "9", "symbol_error": "500"}},
		{Down: true},
		{Counters: map[string]string{"link_downed": "N/A (no PMA)"}},
	}}
	if err := fakenvml.Describe(dir, map[string]fakenvml.Host{fakenvml.AnyHost: host}); err != nil {
		t.Fatal(err)
	}
	t.Setenv("SYSFS_PATH", fakenvml.Sysfs(dir, fakenvml.AnyHost))
	var p ports
	p.begin()
	for _, step := range []struct{ device, counter, value, want string }{
		{"mlx5_0", "link_downed", "9", ""},
		{"mlx5_1", "link_downed", "1", ""},
		{"mlx5_2", "link_downed", "1", ""},
		{"mlx5_0", "symbol_error", "510", ""},
		{"mlx5_0", "link_downed", "10", "n port mlx5_0:1: the link went down (link_downed grew by 1)"},
		{"mlx5_0", "link_downed", "0", ""}, // an administrator has cleared it
		{"mlx5_0", "link_downed", "2", "n port mlx5_0:1: the link went down (link_downed grew by 2)"},
		{"mlx5_2", "symbol_error", "200", "n port mlx5_2:1: the link has new errors (symbol_error grew by 200)"},
	} {
		path := filepath.Join(os.Getenv("SYSFS_PATH"), "class/infiniband", step.device, "ports/1/counters", step.counter)
		if err := os.WriteFile(path, []byte(step.value), 0); err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, f := range p.look(full) {
			got += f.Describe("n")
		}
		if got != step.want {
			t.Errorf("%v: found %q", step, got)
		}
	}
}
