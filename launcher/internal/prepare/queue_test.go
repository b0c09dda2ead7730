package prepare

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/sharing"
	"github.com/gorun-hpc/gorun/launcher/internal/claims"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

var queueHistories = flag.Int("queue.histories", 500, "how many seeded histories of the queue to simulate")

// A simHost stands in for a host's table of sockets.
type simHost struct {
	machine *topology.Machine
	names   []string
	skew    time.Duration
	claims  map[*simJob]claims.Claim
	places  map[*simJob]claims.Waiter
}

// A simJob stands in for the messages of a claimLoop. Its decisions are made by the real code.
type simJob struct {
	id      int
	request mapping.Request
	hosts   []*simHost
	usages  []wire.Usage
	ticket  ticket

	messages []func() // on their way to hosts, which they reach in any order
	then     func()   // what the job does once they have all arrived
	asleep   bool     // it waits to be notified
	notified bool
	running  bool

	arrived, inLine int // the times at which it came, and from which any newcomer certainly comes after it
}

// A simLab is one history. Its waiters never poll, so it stalls if a notification is missing.
type simLab struct {
	t                   *testing.T
	seed                uint64
	random              *rand.Rand
	now                 int
	hosts               []*simHost
	jobs                []*simJob
	waits, passes, lost int // how often a job waited, started before an earlier one, and lost a race
}

func newSimLab(t *testing.T, seed uint64) *simLab {
	l := &simLab{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0))}
	for i := range 3 {
		h := &simHost{machine: &topology.Machine{Name: fmt.Sprint("node", i)}, claims: map[*simJob]claims.Claim{}, places: map[*simJob]claims.Waiter{}}
		h.skew = time.Duration(l.random.IntN(5)-2) * time.Hour
		for index := range 2 << l.random.IntN(3) {
			gpu := topology.GPU{Index: index, Ordinal: index, Vendor: topology.NVIDIA, UUID: fmt.Sprintf("GPU-%d-%d", i, index)}
			gpu.PCI = fmt.Sprintf("0000:%02x:00.0", index+1)
			h.machine.GPUs, h.names = append(h.machine.GPUs, gpu), append(h.names, claims.GPUName(gpu))
		}
		l.hosts = append(l.hosts, h)
	}
	return l
}

// submit adds a job with random hosts and a random shape. Some do not wait, and some can never fit.
func (l *simLab) submit() {
	j := &simJob{id: len(l.jobs), arrived: l.now}
	r := mapping.Request{ContactAll: true, Policy: mapping.Policy{GPUBusy: mapping.GPUBusyWait, BindTo: mapping.BindNone}}
	for _, i := range l.random.Perm(3)[:1+l.random.IntN(3)] {
		h := l.hosts[i]
		j.hosts, r.Hosts = append(j.hosts, h), append(r.Hosts, hostfile.Host{Name: h.machine.Name})
		if l.random.IntN(4) == 0 {
			r.Exclude = append(r.Exclude, mapping.Exclusion{Host: h.machine.Name, GPUs: []int{l.random.IntN(len(h.names))}})
		}
	}
	r.Programs = []mapping.Program{{Ranks: 1 + l.random.IntN(1+l.random.IntN(8))}}
	switch l.random.IntN(6) {
	case 0:
		r.Programs[0].Ranks, r.Policy.GPUsPerRank = 1, r.Programs[0].Ranks
	case 1:
		r.Programs = nil
		for i := range r.Hosts {
			r.Hosts[i].Slots = 1 + l.random.IntN(2)
		}
	case 2:
		r.Policy.GPUBusy = mapping.GPUBusyAuto
	case 3:
		r.Programs[0].Ranks, r.Policy.PerUnit, r.Policy.MapBy = 2+2*l.random.IntN(2), 2, mapping.MapByNode
	}
	j.request, j.usages = r, make([]wire.Usage, len(j.hosts))
	l.jobs = append(l.jobs, j)
	l.ask(j)
}

// send gives each of the job's hosts a message, and calls then once all have had theirs.
func (j *simJob) send(message func(i int, h *simHost), then func()) {
	j.messages, j.then, j.asleep = nil, then, false
	for i, h := range j.hosts {
		j.messages = append(j.messages, func() { message(i, h) })
	}
}

func (j *simJob) identity(t ticket) claims.Job {
	return claims.Job{ID: strconv.Itoa(j.id), PID: j.id, Ticket: int64(t)}
}

func (h *simHost) others(j *simJob) (others claims.Others) {
	for holder, claim := range h.claims {
		if holder != j {
			others.Claims = append(others.Claims, claim)
		}
	}
	for waiter, place := range h.places {
		if waiter != j {
			others.Waiters = append(others.Waiters, place)
		}
	}
	slices.SortFunc(others.Waiters, func(a, b claims.Waiter) int { return cmp.Or(cmp.Compare(a.Ticket, b.Ticket), a.PID-b.PID) })
	return others
}

func (l *simLab) ask(j *simJob) {
	j.notified = false
	j.send(func(i int, h *simHost) {
		now := time.Unix(1e9+int64(l.now), 0).Add(h.skew)
		j.usages[i] = sharing.Describe(h.others(j), h.machine, make([]topology.Use, len(h.names)), nil, now)
	}, func() { l.decide(j) })
}

func (l *simLab) decide(j *simJob) {
	var nodes []mapping.Node
	for i, h := range j.hosts {
		nodes = append(nodes, j.ticket.withReservations(withUsage(mapping.Node{Machine: h.machine}, j.usages[i]), j.usages[i]))
	}
	plan, err := mapping.Place(j.request, nodes)
	if err == nil {
		l.claim(j, plan)
		return
	}
	if !errors.Is(err, mapping.ErrGPUsBusy) || j.request.Policy.GPUBusy != mapping.GPUBusyWait {
		l.letGo(j, nil)
		return
	}
	needs, _, err := mapping.Needs(j.request, nodes)
	if err != nil {
		l.letGo(j, nil)
		return
	}
	j.ticket = j.ticket.orNext(j.usages)
	j.send(func(i int, h *simHost) {
		if _, has := h.places[j]; has || needs[i].Count == 0 {
			return
		}
		place := claims.Waiter{Job: j.identity(j.ticket), Count: needs[i].Count}
		for _, index := range needs[i].GPUs {
			place.GPUs = append(place.GPUs, claims.KeyOf(h.names[index]))
		}
		h.places[j], j.notified = place, true
	}, func() { j.asleep = true })
}

func (l *simLab) claim(j *simJob, plan *mapping.Plan) {
	ticket, lost := j.ticket.orNext(j.usages), false
	j.send(func(i int, h *simHost) {
		claim := claims.Claim{Job: j.identity(ticket)}
		for _, index := range plan.Hosts[i].Claim().GPUs {
			claim.GPUs = append(claim.GPUs, h.names[index])
			hasIt := func(c claims.Claim) bool { return slices.Contains(c.GPUs, h.names[index]) }
			lost = lost || slices.ContainsFunc(h.others(j).Claims, hasIt)
			if slices.ContainsFunc(j.usages[i].Claims, func(c wire.OtherClaim) bool { return slices.Contains(c.GPUs, index) }) {
				l.t.Fatalf("seed %d: job %d asks for a card that it saw claimed, which an agent would grant", l.seed, j.id)
			}
		}
		if !lost && claim.GPUs != nil {
			h.claims[j] = claim
		}
	}, func() {
		if lost {
			l.lost++
			j.send(func(_ int, h *simHost) { l.release(j, h) }, func() { l.ask(j) })
			return
		}
		if slices.ContainsFunc(l.jobs, func(w *simJob) bool { return w.asleep && w.precedes(j) }) {
			l.passes++
		}
		j.send(func(_ int, h *simHost) { l.leave(j, h) }, func() { j.running = true })
	})
}

// letGo ends the job's claims and places, as its end or its suspension does.
func (l *simLab) letGo(j *simJob, then func()) {
	j.running, j.inLine = false, 0
	j.send(func(_ int, h *simHost) {
		l.leave(j, h)
		l.release(j, h)
	}, then)
}

func (l *simLab) release(j *simJob, h *simHost) {
	if _, had := h.claims[j]; had {
		delete(h.claims, j)
		l.notify(h)
	}
}

func (l *simLab) leave(j *simJob, h *simHost) {
	if _, had := h.places[j]; had {
		delete(h.places, j)
		l.notify(h)
	}
}

func (l *simLab) notify(h *simHost) {
	for _, waiter := range h.others(nil).NextInLine(h.names, nil) {
		l.jobs[waiter.PID].notified = true
	}
}

func (j *simJob) precedes(other *simJob) bool { return j.inLine != 0 && other.arrived > j.inLine }

func (j *simJob) canStep() bool {
	return j.then != nil || len(j.messages) > 0 || j.asleep && j.notified
}

func (l *simLab) step(j *simJob) {
	switch {
	case len(j.messages) > 0:
		i := l.random.IntN(len(j.messages))
		j.messages[i]()
		j.messages = slices.Delete(j.messages, i, i+1)
	case j.asleep:
		l.ask(j)
	default:
		then := j.then
		j.then = nil
		then()
	}
}

// pick returns a random job that meets a condition, or nil.
func (l *simLab) pick(meets func(*simJob) bool) (picked *simJob) {
	count := 0
	for _, j := range l.jobs {
		if meets(j) {
			count++
			if l.random.IntN(count) == 0 {
				picked = j
			}
		}
	}
	return picked
}

// run plays a history to its end. Jobs come, end, are killed and are suspended while messages are still on their way.
func (l *simLab) run(jobs int) {
	for l.now = 1; l.now < 100_000; l.now++ {
		active := l.pick((*simJob).canStep)
		if active != nil && l.random.IntN(25) > 0 {
			l.step(active)
			continue
		}
		if active == nil {
			l.checkWaiters()
		}
		running, waiting := l.pick(func(j *simJob) bool { return j.running }), l.pick(func(j *simJob) bool { return j.asleep })
		switch choice := l.random.IntN(20); {
		case choice == 0 && waiting != nil:
			l.letGo(waiting, nil)
		case choice == 1 && waiting != nil:
			l.letGo(waiting, func() {
				waiting.ticket, waiting.arrived = 0, l.now
				l.ask(waiting)
			})
		case len(l.jobs) < jobs && (choice < 15 || running == nil):
			l.submit()
		case running != nil:
			l.letGo(running, nil)
		case active == nil && waiting != nil:
			l.t.Fatalf("seed %d: job %d waits on idle hosts", l.seed, waiting.id)
		case active == nil:
			return
		}
	}
	l.t.Fatalf("seed %d: the jobs never settle", l.seed)
}

// checkWaiters is called when no message is on its way. A job that is first in line on its hosts must then lack
// GPUs even if those of all later jobs are counted as idle.
func (l *simLab) checkWaiters() {
	for _, w := range l.jobs {
		if w.asleep && w.inLine == 0 {
			w.inLine = l.now
			l.waits++
		}
	}
	for _, w := range l.jobs {
		if !w.asleep {
			continue
		}
		first, nodes := true, make([]mapping.Node, len(w.hosts))
		for i, h := range w.hosts {
			for other := range h.places {
				first = first && (other == w || w.precedes(other))
			}
			nodes[i].Machine = h.machine
			for holder, claim := range h.claims {
				for _, name := range claim.GPUs {
					if !w.precedes(holder) {
						nodes[i].Claims = append(nodes[i].Claims, mapping.Claim{GPUs: []int{slices.Index(h.names, name)}})
					}
				}
			}
		}
		if !first {
			continue
		}
		if _, err := mapping.Place(w.request, nodes); err == nil {
			l.t.Fatalf("seed %d: job %d waits, though no earlier job is in its way: %+v", l.seed, w.id, w.request)
		}
	}
}

func TestNoJobIsDelayedByALaterOne(t *testing.T) {
	t.Parallel()
	var waits, passes, lost int
	for seed := range uint64(*queueHistories) {
		l := newSimLab(t, seed)
		l.run(10)
		waits, passes, lost = waits+l.waits, passes+l.passes, lost+l.lost
	}
	t.Logf("%d histories: %d waits, %d starts ahead of an earlier waiter, %d lost races", *queueHistories, waits, passes, lost)
	if min(waits, passes, lost) == 0 {
		t.Error("the histories are too tame to show anything")
	}
}
