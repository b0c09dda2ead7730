package sweep

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A simulation runs a queue on made-up hosts, and on a clock of its own.
type simulation struct {
	*queue
	t       *testing.T
	hosts   []hostfile.Host
	now     time.Time
	takes   map[*task]time.Duration
	started []time.Duration // by the tasks' indexes
}

func newSimulation(t *testing.T, hosts, gpus, maxGPUs int) *simulation {
	s := &simulation{queue: &queue{cluster: newCluster(1, maxGPUs, 0)}, t: t, now: time.Unix(0, 0), takes: map[*task]time.Duration{}}
	for i := range hosts {
		machine := &topology.Machine{}
		for index := range gpus {
			machine.GPUs = append(machine.GPUs, topology.GPU{Index: index, Vendor: topology.NVIDIA, UUID: fmt.Sprintf("GPU-%d-%d", i, index)})
		}
		s.hosts = append(s.hosts, hostfile.Host{Name: fmt.Sprint("node", i)})
		h, _ := s.cluster.add(s.hosts[i])
		s.cluster.setUp(h, mapping.Node{Machine: machine}, 1)
	}
	return s
}

func (s *simulation) shape(ranks, gpusPerRank int) *shape {
	request := mapping.Request{Hosts: s.hosts, Programs: []mapping.Program{{Ranks: ranks}}, Policy: mapping.Policy{GPUsPerRank: gpusPerRank}}
	return &shape{request: request, hosts: s.cluster.hosts, version: -1}
}

func (s *simulation) add(shape *shape, takes time.Duration) {
	t := &task{index: len(s.takes), shape: shape}
	s.takes[t], s.started = takes, append(s.started, -1)
	s.put(t)
}

// run starts every task, and returns the part of the cards' time that was used until the last had started.
func (s *simulation) run() (busy float64) {
	var used time.Duration
	end := func(r *run) time.Time { return r.began.Add(s.takes[r.task]) }
	for {
		if t, at := s.next(s.now); at != nil {
			if slices.ContainsFunc(at.cards, func(c *card) bool { return s.cluster.held.tasks[c] > 0 || c.taken }) {
				s.t.Fatalf("task %d was given a card that is in use", t.index)
			}
			s.remove(t)
			s.cluster.held.add(at.share)
			s.running, s.started[t.index] = append(s.running, &run{task: t, share: at.share, began: s.now}), s.now.Sub(time.Unix(0, 0))
			continue
		}
		if len(s.waiting) == 0 {
			return float64(used) / float64(s.now.Sub(time.Unix(0, 0))) / float64(len(s.cluster.cards))
		}
		if len(s.running) == 0 {
			s.t.Fatalf("task %d never starts", s.waiting[0].index)
		}
		first := slices.MinFunc(s.running, func(a, b *run) int { return end(a).Compare(end(b)) })
		used += end(first).Sub(s.now) * time.Duration(len(s.cluster.held.tasks))
		s.now, s.running = end(first), slices.DeleteFunc(s.running, func(r *run) bool { return r == first })
		s.cluster.held.remove(first.share)
		first.task.shape.addDuration(s.takes[first.task])
	}
}

func (s *simulation) wantStarts(seconds ...time.Duration) {
	s.t.Helper()
	s.run()
	for i := range seconds {
		seconds[i] *= time.Second
	}
	if !slices.Equal(s.started, seconds) {
		s.t.Errorf("the tasks started at %v, want %v", s.started, seconds)
	}
}

func TestSmallTasksDoNotDelayALargeOne(t *testing.T) {
	s := newSimulation(t, 1, 4, 0)
	small := s.shape(1, 1)
	s.add(small, 2*time.Second)
	s.add(s.shape(4, 1), time.Second)
	s.add(small, 9*time.Second)
	s.wantStarts(0, 2, 3)
}

func TestSmallTasksFillWhatALargeOneCannotUse(t *testing.T) {
	s := newSimulation(t, 2, 4, 0)
	small, three := s.shape(1, 1), s.shape(1, 3)
	s.add(three, 2*time.Second)
	s.add(three, 5*time.Second)
	s.add(s.shape(1, 4), time.Second)
	s.add(small, 9*time.Second) // on the second host
	s.add(small, 9*time.Second) // the first is reserved
	s.wantStarts(0, 0, 2, 0, 3)
}

// known returns a shape of one rank whose earlier runs have all taken the same time.
func (s *simulation) known(gpus int, takes time.Duration) *shape {
	shape := s.shape(1, gpus)
	shape.durations = slices.Repeat([]time.Duration{takes}, leastDurations)
	return shape
}

func TestLargestTaskThatFitsFillsAGap(t *testing.T) {
	s := newSimulation(t, 2, 4, 0)
	s.add(s.shape(1, 4), time.Second)
	s.add(s.shape(1, 2), 5*time.Second)
	s.add(s.shape(1, 4), 9*time.Second)
	s.add(s.shape(1, 1), 2*time.Second)
	s.add(s.shape(1, 2), 2*time.Second)
	s.wantStarts(0, 0, 1, 2, 0)
}

func TestTaskPassesOnReservedCardsOnlyIfOthersComeFreeInTime(t *testing.T) {
	for second, starts := range map[time.Duration][]time.Duration{52: {0, 0, 52, 0}, 70: {0, 0, 50, 70}} {
		s := newSimulation(t, 1, 3, 0)
		s.add(s.known(1, 50*time.Second), 50*time.Second)
		s.add(s.known(1, second*time.Second), second*time.Second)
		s.add(s.shape(1, 2), 100*time.Second)
		s.add(s.known(1, 100*time.Second), 100*time.Second)
		s.wantStarts(starts...)
	}
}

func TestMaxGPUsIsReservedToo(t *testing.T) {
	s := newSimulation(t, 2, 4, 3)
	small := s.shape(1, 1)
	s.add(small, 2*time.Second)
	s.add(s.shape(3, 1), time.Second)
	s.add(small, 9*time.Second)
	s.wantStarts(0, 2, 3)
}

func TestCardsThatOthersHaveAreAvoided(t *testing.T) {
	s := newSimulation(t, 1, 2, 0)
	s.cluster.hosts[0].cards[0].taken = true
	s.add(s.shape(1, 1), time.Second)
	s.add(s.shape(1, 1), time.Second)
	s.wantStarts(0, 1)
}

func TestTasksOfLikeLengthKeepTheCardsBusy(t *testing.T) {
	for name, spread := range map[string]bool{"ranks": true, "GPUs for one rank": false} {
		s, random := newSimulation(t, 4, 4, 0), rand.New(rand.NewPCG(1, 0))
		var shapes []*shape
		for cards := 1; cards <= 4; cards++ {
			if spread {
				shapes = append(shapes, s.shape(cards, 1))
			} else {
				shapes = append(shapes, s.shape(1, cards))
			}
		}
		for range 150 {
			s.add(shapes[random.IntN(4)], time.Second+time.Duration(random.IntN(10))*time.Millisecond)
		}
		if busy := s.run(); busy < 0.97 {
			t.Errorf("with 1 to 4 %s, the cards are %.1f%% busy", name, 100*busy)
		} else {
			t.Logf("with 1 to 4 %s, the cards are %.1f%% busy", name, 100*busy)
		}
	}
}

func TestTasksDoNotFallBackOnAHostWithoutGPUs(t *testing.T) {
	for name, change := range map[string]func(*cluster, *host){
		"the host with GPUs is lost":  func(c *cluster, h *host) { c.setDown(h, errors.New("lost")) },
		"its login has not ended yet": func(_ *cluster, h *host) { h.up, h.cards = false, nil },
		"it was never reached": func(c *cluster, h *host) {
			h.node, h.cards = mapping.Node{}, nil
			c.setDown(h, errors.New("no route"))
		},
		"its only card has just failed": func(_ *cluster, h *host) { h.cards[0].lost = true },
	} {
		for plain := range 2 {
			s := newSimulation(t, 2, 1, 0)
			s.cluster.setUp(s.cluster.hosts[plain], mapping.Node{Machine: &topology.Machine{}}, 1)
			s.hosts[plain].Slots = 1
			change(s.cluster, s.cluster.hosts[1-plain])
			s.add(s.shape(1, 0), time.Second)
			if _, at := s.next(s.now); at != nil {
				t.Errorf("%s, and a task starts on node%d with %d cards", name, plain, len(at.cards))
			}
		}
	}
}

func TestHostsWithoutGPUsGoOnWithoutOneThatIsDown(t *testing.T) {
	s := newSimulation(t, 2, 0, 0)
	s.hosts[1].Slots = 1
	s.cluster.setDown(s.cluster.hosts[0], errors.New("lost"))
	s.add(s.shape(1, 0), time.Second)
	if _, at := s.next(s.now); at == nil {
		t.Error("the task does not start")
	}
}
