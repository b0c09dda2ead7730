package sweep

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// driverLag is how long a GPU's driver may go on reporting the work of a process that has ended.
const driverLag = 3 * time.Second

// A cluster is what the sweep knows of its hosts, and which parts of them its tasks hold. It does no I/O.
type cluster struct {
	tasksPerGPU, maxGPUs int // maxGPUs is 0 if there is no limit
	gpusPerNode          int // as declared for every host, or 0

	hosts   []*host
	byName  map[string]*host // by hostfile.Host.String
	cards   map[string]*card // by UUID, or by host and index; two names of one machine share their cards
	held    ledger
	version int // grows when a host or a card comes or goes
}

// A host is one of the sweep's hosts.
type host struct {
	hostfile.Host
	up      bool
	problem error // why it is down; nil while it is up, and until the first login has ended
	paused  bool  // it has just failed to start a task, and gets none for a moment

	node     mapping.Node // without what is in use
	cpus     int
	cards    []*card // by index
	declared bool    // its cards are only declared, so the planner ignores claims on them

	// The goroutine that watches the host uses only these.
	agent   atomic.Pointer[pool.Host]
	refresh chan struct{} // asks what others are using there
}

func isUp(h *host) bool { return h.up }

// A card is a GPU.
type card struct {
	uuid      string
	exclusive bool      // it admits only one process
	lost      bool      // it has failed under a task
	taken     bool      // someone else has claimed it, or is working on it
	light     bool      // someone else has a small, idle context on it
	freed     time.Time // when a task last left it
}

// A share is what one run holds.
type share struct {
	ranks map[*host]int
	cards []*card
}

// A ledger adds up shares. It has no entry that is zero.
type ledger struct {
	ranks map[*host]int
	tasks map[*card]int
}

func newCluster(tasksPerGPU, maxGPUs, gpusPerNode int) *cluster {
	return &cluster{
		tasksPerGPU: max(tasksPerGPU, 1), maxGPUs: maxGPUs, gpusPerNode: gpusPerNode,
		byName: map[string]*host{}, cards: map[string]*card{}, held: ledger{map[*host]int{}, map[*card]int{}},
	}
}

func (l ledger) clone() ledger { return ledger{maps.Clone(l.ranks), maps.Clone(l.tasks)} }

func (l ledger) add(s share) { l.change(s, 1) }

func (l ledger) remove(s share) { l.change(s, -1) }

func (l ledger) change(s share, sign int) {
	for h, ranks := range s.ranks {
		addTo(l.ranks, h, sign*ranks)
	}
	for _, c := range s.cards {
		addTo(l.tasks, c, sign)
	}
}

func addTo[K comparable](counts map[K]int, k K, n int) {
	counts[k] += n
	if counts[k] == 0 {
		delete(counts, k)
	}
}

// add returns the cluster's host of that name, and reports whether it is new.
func (c *cluster) add(contact hostfile.Host) (h *host, isNew bool) {
	if h := c.byName[contact.String()]; h != nil {
		return h, false
	}
	h = &host{Host: contact, refresh: make(chan struct{}, 1)}
	c.hosts, c.byName[contact.String()] = append(c.hosts, h), h
	return h, true
}

// setUp takes the description of a host that has been reached.
func (c *cluster) setUp(h *host, node mapping.Node, quota int) {
	node.Use, node.Claims, node.GPUsOptional = nil, nil, false
	h.up, h.problem, h.node, h.cards = true, nil, node, nil
	h.cpus = max(min(len(node.Machine.Cores), quota), 1)
	h.declared = node.Trusted && c.declaredGPUs(h) > 0
	gpus := node.Machine.GPUs
	if h.declared {
		gpus = make([]topology.GPU, c.declaredGPUs(h))
	}
	for i, gpu := range gpus {
		if node.Described {
			gpu.UUID = ""
		}
		found := c.card(h, mapping.GPU{Index: i, UUID: gpu.UUID})
		found.exclusive = gpu.ComputeMode == topology.ComputeExclusive
		h.cards = append(h.cards, found)
	}
	c.version++
}

func (c *cluster) setDown(h *host, problem error) {
	h.up, h.problem = false, problem
	c.version++
}

func (c *cluster) declaredGPUs(h *host) int { return cmp.Or(h.GPUs, c.gpusPerNode) }

func (c *cluster) card(h *host, gpu mapping.GPU) *card {
	name := cmp.Or(gpu.UUID, h.String()+"/"+strconv.Itoa(gpu.Index))
	if c.cards[name] == nil {
		c.cards[name] = &card{uuid: gpu.UUID}
	}
	return c.cards[name]
}

// observe takes what was in use on a host at some time after asked. The host cannot tell the sweep's own tasks from
// other jobs, so what it says of their cards is ignored.
func (c *cluster) observe(h *host, node mapping.Node, asked time.Time) {
	for i, card := range h.cards {
		card.taken, card.light = false, false
		if h.declared || c.held.tasks[card] > 0 || card.freed.After(asked) {
			continue
		}
		card.taken = slices.ContainsFunc(node.Claims, func(claim mapping.Claim) bool { return slices.Contains(claim.GPUs, i) })
		if i >= len(node.Use) || !node.Use[i].Busy || asked.Sub(card.freed) < driverLag && !hasProcesses(node.Use[i]) {
			continue
		}
		card.light = node.Use[i].Light && !card.exclusive
		card.taken = card.taken || !card.light
	}
}

func hasProcesses(use topology.Use) bool {
	return slices.ContainsFunc(use.Processes, func(p topology.Process) bool { return !p.Display })
}

// usedByOthers reports whether others were last seen on any of the host's cards.
func (h *host) usedByOthers() bool {
	return slices.ContainsFunc(h.cards, func(c *card) bool { return c.taken || c.light })
}

// ownUse returns a function that hides, from a task's planner, the load that the sweep's tasks have put on cards.
func (c *cluster) ownUse(cards []*card, now time.Time) func(*mapping.Node) {
	stillHeld := map[string]bool{} // by the UUID of each card that is held, or was a moment ago
	for _, card := range cards {
		if held := c.held.tasks[card] > 0; held || now.Sub(card.freed) < driverLag {
			stillHeld[card.uuid] = held
		}
	}
	delete(stillHeld, "")
	return func(node *mapping.Node) {
		for i, use := range node.Use {
			held, isOwn := stillHeld[node.Machine.GPUs[i].UUID]
			if held || isOwn && !hasProcesses(use) && time.Since(now) < driverLag {
				node.Use[i].Busy, node.Use[i].Light = false, false
			}
		}
	}
}

func (c *cluster) release(s share, now time.Time) {
	c.held.remove(s)
	for _, card := range s.cards {
		card.freed = now
	}
}

// shareOf returns what a plan gives out.
func (c *cluster) shareOf(plan *mapping.Plan) share {
	s := share{ranks: map[*host]int{}}
	for _, rank := range plan.Ranks {
		h := c.byName[plan.Hosts[rank.Host].String()]
		s.ranks[h]++
		for _, gpu := range rank.GPUs {
			if card := c.card(h, gpu); !slices.Contains(s.cards, card) {
				s.cards = append(s.cards, card)
			}
		}
	}
	return s
}

// slots returns how many ranks of a shape may run on a host at once, if its cards suffice.
func (c *cluster) slots(h *host, s *shape) int {
	switch {
	case h.Slots != 0 && s.gpus > 0:
		return h.Slots * c.tasksPerGPU
	case h.Slots != 0:
		return h.Slots
	case s.gpus > 0:
		return mapping.MaxRanks
	}
	return max(h.cpus/max(s.request.Policy.CPUsPerRank, 1), 1)
}

// threads returns a rank's fair number of a host's cores, when the host is full of tasks of its shape.
func (c *cluster) threads(h *host, s *shape) int {
	ranks := c.slots(h, s)
	if s.gpus > 0 {
		ranks = min(ranks, len(h.cards)*c.tasksPerGPU/max(s.request.Policy.GPUsPerRank, 1))
	}
	return max(h.cpus/max(ranks, 1), 1)
}

// admits reports whether a share of a shape keeps within the sweep's limits, beside what a ledger holds.
// A task that has a host to itself may exceed its slots, as far as the planner lets any job.
func (c *cluster) admits(l ledger, wanted share, s *shape) bool {
	isNew := func(card *card) bool { return l.tasks[card] == 0 && slices.Contains(wanted.cards, card) }
	inUse := func(card *card) bool { return l.tasks[card] > 0 || isNew(card) }
	for h, ranks := range wanted.ranks {
		if l.ranks[h] > 0 && l.ranks[h]+ranks > c.slots(h, s) {
			return false
		}
		if declared := c.declaredGPUs(h); declared > 0 && count(h.cards, inUse) > declared {
			return false
		}
	}
	isFull := func(card *card) bool { return card.lost || l.tasks[card] >= c.tasksPerGPU }
	return !slices.ContainsFunc(wanted.cards, isFull) && (c.maxGPUs == 0 || len(l.tasks)+count(wanted.cards, isNew) <= c.maxGPUs)
}

func count[T any](list []T, matches func(T) bool) (n int) {
	for _, item := range list {
		if matches(item) {
			n++
		}
	}
	return n
}
