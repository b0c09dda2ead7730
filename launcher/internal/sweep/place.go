package sweep

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// errHostsDown says that a shape cannot be judged, or does not fit, while some of its hosts are down.
var errHostsDown = errors.New("some of its hosts are down")

// errUnknownHosts says that only hosts which could not be reached may have GPUs.
var errUnknownHosts = errors.New("none of the hosts that gorun has reached has GPUs")

// A shape is what some tasks ask of the planner. Where one of them does not fit, none of them does.
type shape struct {
	asked   mapping.Request // as the user wrote it
	request mapping.Request // the same, with a size for each program once measure has found one
	hosts   []*host

	// These are set by measure.
	version int // the cluster's
	gpus    int
	problem error // why it does not fit even on idle hosts

	durations []time.Duration // of its latest successful runs
}

// isUnsized reports whether some program fills every free slot.
func (s *shape) isUnsized() bool {
	return slices.ContainsFunc(s.request.Programs, func(p mapping.Program) bool { return p.Ranks == 0 })
}

// takesWholeHosts reports whether a task fills a number of hosts, whichever they are, as with --nproc-per-node gpu.
func (s *shape) takesWholeHosts() bool { return s.request.MaxHosts > 0 && s.isUnsized() }

func (s *shape) refusesBusy() bool { return s.request.Policy.GPUBusy == mapping.GPUBusyRefuse }

// A view says what a plan has to keep off.
type view struct {
	ledgers      []ledger
	unfit        []*host
	ignoreOthers bool // plan as if nobody else used any card
	idle         bool // as if nothing at all ran, so that the planner's own error is the answer
}

// A spot is a place for a task.
type spot struct {
	share
	// request gets the task's own job to that place.
	request mapping.Request
}

// measure plans a shape on idle hosts. That tells how many cards it takes, and whether it can ever run.
func (c *cluster) measure(s *shape) error {
	if s.version == c.version {
		return s.problem
	}
	s.version, s.gpus = c.version, 0
	allUp := count(s.hosts, isUp) == len(s.hosts)
	unsized := s.isUnsized() && !s.takesWholeHosts()
	plan, _, err := c.plan(s, view{idle: true, ignoreOthers: true}, 1)
	switch {
	case !allUp && (err != nil || unsized): // a task that fills its hosts must not shrink
		err = errHostsDown
	case err == nil && !plan.HasGPUs() && s.request.AssignsGPUs() && slices.ContainsFunc(s.hosts, c.mayRegainGPUs):
		err = errHostsDown
	case err == nil && !plan.HasGPUs() && s.request.AssignsGPUs() && len(neverReached(s.hosts)) > 0:
		err = fmt.Errorf("%w, and %w: %s may have some; give --no-gpu to run the tasks on CPUs, or --exclude what is down",
			errUnknownHosts, errHostsDown, text.Hosts(neverReached(s.hosts)))
	case err == nil:
		s.gpus = len(c.shareOf(plan).cards)
		if unsized {
			s.fixSize(plan)
		}
		if c.maxGPUs > 0 && s.gpus > c.maxGPUs {
			err = fmt.Errorf("it needs %s, which is more than --max-gpus %d", text.Plural(s.gpus, "GPU"), c.maxGPUs)
		}
	}
	s.problem = err
	return err
}

// mayRegainGPUs reports whether a host that is not up has GPUs, or may turn out to have some when its first login ends.
// A task waits for such a host, since a host without GPUs would run it on CPUs and report a success.
func (c *cluster) mayRegainGPUs(h *host) bool {
	return !h.up && (h.problem == nil || len(h.cards) > 0 || c.declaredGPUs(h) > 0)
}

// neverReached names the hosts of which it is not known whether they have GPUs.
func neverReached(hosts []*host) (names []string) {
	for _, h := range hosts {
		if h.node.Machine == nil && h.GPUs != hostfile.None {
			names = append(names, h.String())
		}
	}
	return names
}

func (s *shape) fixSize(plan *mapping.Plan) {
	s.request.Programs = slices.Clone(s.request.Programs)
	for i := range s.request.Programs {
		s.request.Programs[i].Ranks = count(plan.Ranks, func(rank mapping.Rank) bool { return rank.Program == i })
	}
}

// fitsWithout reports whether a shape could ever run without some hosts. Hosts that are down count as if they would do.
func (c *cluster) fitsWithout(s *shape, unfit []*host) bool {
	_, _, err := c.plan(s, view{idle: true, ignoreOthers: true, unfit: unfit}, 1)
	return err == nil || slices.ContainsFunc(s.hosts, func(h *host) bool { return !h.up && !slices.Contains(unfit, h) })
}

// place returns a spot for a shape that has been measured, or nil. It prefers the cards that have the fewest tasks.
func (c *cluster) place(s *shape, v view) *spot {
	busy := s.request.Policy.GPUBusy
	v.ignoreOthers = v.ignoreOthers || busy == mapping.GPUBusyIgnore
	for level := 1; level <= c.tasksPerGPU && (level == 1 || s.gpus > 0); level++ {
		plan, request, err := c.plan(s, v, level)
		if err != nil {
			continue
		}
		found := c.shareOf(plan)
		exceeds := func(l ledger) bool { return !c.admits(l, found, s) }
		if plan.HasGPUs() == (s.gpus > 0) && !slices.ContainsFunc(v.ledgers, exceeds) {
			return &spot{share: found, request: confine(request, s.hosts, found)}
		}
	}
	if busy == mapping.GPUBusyAvoid && !v.ignoreOthers {
		v.ignoreOthers = true
		return c.place(s, v)
	}
	return nil
}

// errFull is why there is no plan when too little is free to be worth asking the planner.
var errFull = errors.New("no host has room for it")

// plan asks the planner for a plan on the cards that have fewer than level tasks. It also returns the request that it used.
func (c *cluster) plan(s *shape, v view, level int) (*mapping.Plan, mapping.Request, error) {
	request, blocked, ok := c.narrow(s, v, level)
	if !ok {
		return nil, request, errFull
	}
	trial := request
	trial.Spares = true // so that it considers every host, and counts only the cards that work
	if trial.Policy.GPUBusy != "" && trial.Policy.GPUBusy != mapping.GPUBusyAuto {
		trial.Policy.GPUBusy = mapping.GPUBusyRefuse
	}
	contacts, err := trial.Contacts()
	if err != nil {
		return nil, request, err
	}
	nodes := make([]mapping.Node, len(contacts))
	for i, contact := range contacts {
		h := c.byName[contact.String()]
		nodes[i] = h.node
		switch {
		case len(blocked[h]) == 0:
		case h.declared || v.idle:
			trial.Exclude = append(slices.Clip(trial.Exclude), exclusion(h, blocked[h]))
		default:
			nodes[i].Claims = []mapping.Claim{{GPUs: blocked[h]}}
		}
		if !v.ignoreOthers && h.usedByOthers() {
			for _, card := range h.cards {
				nodes[i].Use = append(nodes[i].Use, topology.Use{Busy: card.light, Light: card.light})
			}
		}
	}
	plan, err := mapping.Place(trial, nodes)
	return plan, request, err
}

// narrow returns a shape's request less the hosts and slots that a view rules out, and the indexes of the cards that it
// rules out on the other hosts. It reports whether enough is left that a plan may exist.
func (c *cluster) narrow(s *shape, v view, level int) (request mapping.Request, blocked map[*host][]int, ok bool) {
	request, blocked = s.request, map[*host][]int{}
	request.Exclude = slices.Clip(request.Exclude)
	freeSlots, freeCards, freeHosts, whole := map[string]int{}, 0, 0, s.takesWholeHosts()
	// The planner takes the first hosts that it is left, whether or not they have GPUs.
	needsCards := s.gpus > 0 || request.MaxHosts > 0 && request.AssignsGPUs() && len(c.cards) > 0
	for _, h := range s.hosts {
		free := mapping.MaxRanks
		for _, l := range v.ledgers {
			if l.ranks[h] > 0 {
				free = min(free, c.slots(h, s)-l.ranks[h])
			}
		}
		for i, card := range h.cards {
			if s.request.AssignsGPUs() && c.isBlocked(card, v, level) {
				blocked[h] = append(blocked[h], i)
			}
		}
		cards := len(h.cards) - len(blocked[h])
		isFull := free < max(request.Policy.PerUnit, 1) || needsCards && cards == 0 ||
			whole && (free < mapping.MaxRanks || len(blocked[h]) > 0)
		if !h.up || h.paused && !v.idle || isFull || slices.Contains(v.unfit, h) {
			request.Exclude = append(request.Exclude, exclusion(h, nil))
			continue
		}
		freeHosts, freeCards = freeHosts+1, freeCards+cards
		if free < mapping.MaxRanks && (s.gpus == 0 || h.Slots != 0) {
			freeSlots[h.String()] = free
		}
	}
	if freeHosts < max(request.MaxHosts, 1) || !whole && freeCards < s.gpus {
		return request, nil, false
	}
	request.Hosts, request.Programs = limitSlots(request.Hosts, freeSlots), slices.Clone(request.Programs)
	for i, program := range request.Programs {
		request.Programs[i].Hosts = limitSlots(program.Hosts, freeSlots)
	}
	return request, blocked, true
}

func (c *cluster) isBlocked(card *card, v view, level int) bool {
	if card.exclusive {
		level = 1
	}
	isFull := func(l ledger) bool {
		return l.tasks[card] >= level || l.tasks[card] == 0 && c.maxGPUs > 0 && len(l.tasks) >= c.maxGPUs
	}
	return card.lost || card.taken && !v.ignoreOthers || slices.ContainsFunc(v.ledgers, isFull)
}

// limitSlots returns a list of hosts in which none has more slots than it has free.
func limitSlots(hosts []hostfile.Host, free map[string]int) []hostfile.Host {
	if len(free) == 0 {
		return hosts
	}
	hosts = slices.Clone(hosts)
	for i, h := range hosts {
		if slots, limited := free[h.String()]; limited && (h.Slots == 0 || h.Slots > slots) {
			hosts[i] = hostfile.Host{Name: h.Name, User: h.User, Port: h.Port, Slots: slots, MaxSlots: h.MaxSlots, GPUs: h.GPUs, Origin: h.Origin}
		}
	}
	return hosts
}

// confine excludes from a request all but the hosts and cards of a share.
func confine(request mapping.Request, hosts []*host, to share) mapping.Request {
	request.Exclude = slices.Clip(request.Exclude)
	for _, h := range hosts {
		var others []int
		for i, card := range h.cards {
			if !slices.Contains(to.cards, card) {
				others = append(others, i)
			}
		}
		if to.ranks[h] == 0 {
			request.Exclude = append(request.Exclude, exclusion(h, nil))
		} else if len(others) > 0 && len(to.cards) > 0 {
			request.Exclude = append(request.Exclude, exclusion(h, others))
		}
	}
	if request.Policy.GPUBusy == mapping.GPUBusyWait { // the sweep does the waiting
		request.Policy.GPUBusy = mapping.GPUBusyRefuse
	}
	return request
}

// waitingRequest returns a request that waits for any cards that the sweep's tasks do not hold. Under --gpu-busy refuse
// it does not wait, and so its job names the cards' holders.
func (c *cluster) waitingRequest(s *shape, unfit []*host) mapping.Request {
	request, blocked, _ := c.narrow(s, view{ledgers: []ledger{c.held}, unfit: unfit, ignoreOthers: true}, 1)
	for _, h := range s.hosts {
		if len(blocked[h]) > 0 {
			request.Exclude = append(request.Exclude, exclusion(h, blocked[h]))
		}
	}
	request.ContactAll = true
	if !s.refusesBusy() {
		request.Policy.GPUBusy = mapping.GPUBusyWait
	}
	return request
}

// exclusion names some of a host's cards, or with none the whole host.
func exclusion(h *host, cards []int) mapping.Exclusion {
	return mapping.Exclusion{Host: h.Name, Port: h.Port, GPUs: cards}
}
