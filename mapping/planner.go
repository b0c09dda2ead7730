package mapping

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// planner builds a plan step by step.
type planner struct {
	*job
	contacts     []*jobHost  // parallel to plan.Hosts
	withRanks    []*jobHost  // the contacts that have ranks
	places       []rankPlace // nil until the ranks are distributed
	gpuShares    int         // GPUs given so far
	counting     []int       // 0, 1, 2 and so on
	plan         *Plan
	acceptLight  bool       // GPUs that hold only small idle contexts count as idle
	wantsGPUs    bool       // some host has GPUs, or had
	formerHosts  []*jobHost // parallel to previous.Hosts; nil for one that is no contact
	jobNotes     []string   // those that are of no one host
	knownDomains map[machineUnit][]topology.CPUSet
	unbound      map[*jobHost]string // the note that says why a host's ranks are not bound
}

// hostSurvey is what a host has once it has been looked at.
type hostSurvey struct {
	*Node
	index  int // in plan.Hosts
	usable *hostGPUs
	ranks  []int
	uses   []*gpuUse // parallel to usable.gpus; nil if no pin or other host can reach them

	load         map[int]int // by GPU index, how much others want it; 0 is idle
	acceptedLoad int         // the most that does not make a GPU busy
	shortOfGPUs  bool        // it has fewer slots for that reason
}

// survey settles each host's GPUs and slots.
func (p *planner) survey(node func(contact int) *Node) error {
	for _, h := range p.hosts {
		h.capacity = 0
	}
	surveys := make([]hostSurvey, len(p.contacts))
	for i, h := range p.contacts {
		surveys[i] = hostSurvey{Node: node(i), index: i}
		h.hostSurvey = &surveys[i]
	}
	if err := p.keepListedCores(); err != nil {
		return err
	}
	p.recallPrevious()
	p.findGPUs()
	for i, h := range p.contacts {
		p.offerNamedDisplayCards(h)
		slots, err := p.slots(h)
		if err != nil {
			return err
		}
		h.setCapacity(slots)
		if p.spares || len(h.usable.excluded) > 0 {
			p.fitSlotsToGPUs(h)
		}
		if h.quota = p.policy.PerUnit; h.quota > 0 && p.policy.withinHost() {
			units := len(p.mappedDomains(h))
			if err := p.checkUnit(h, string(p.policy.MapBy)); err != nil {
				return err
			}
			if units == 0 {
				return fmt.Errorf("%s: ppr:%d:%s needs to know its CPUs; give --topology FILE, or ask the host", h.Host, h.quota, p.policy.MapBy)
			}
			h.quota *= units
		}
		p.plan.Hosts[i].Host = h.settings()
		p.plan.Hosts[i].Slots, p.plan.Hosts[i].GPUs = h.capacity, p.declaredGPUs(h)
	}
	return nil
}

// findGPUs settles which GPUs of each host the job may use.
func (p *planner) findGPUs() {
	cache, excluded := gpuCache{}, p.excludedUUIDs()
	for _, h := range p.contacts {
		p.weighGPUs(h)
		declared := p.declaredGPUs(h)
		switch {
		case p.policy.NoGPU:
			h.usable = cache.of(Node{}, 0)
		case len(h.Env)+len(h.excludedGPUs)+len(excluded)+len(h.load)+len(h.formerGPUs) == 0 && !h.hasSelection():
			h.usable = cache.of(*h.Node, declared)
		default:
			h.usable = h.selectedGPUs(declared)
			h.usable.exclude(h.excludedGPUs, excluded)
			if p.pins == nil && len(h.gpuOrder()) == 0 { // those that name GPUs mean the first
				h.usable.keepBest(declared, h.preferred)
			}
			h.usable.keepFirst(declared)
		}
		p.wantsGPUs = p.wantsGPUs || len(h.usable.gpus)+len(h.usable.excluded) > 0
	}
	p.wantsGPUs = !p.policy.NoGPU && (p.wantsGPUs || p.previous != nil && p.previous.HasGPUs())
}

// preferred puts idle GPUs first and, among them, those that the job had before.
func (h *jobHost) preferred(a, b GPU) int {
	isNew := func(g GPU) int {
		if slices.Contains(h.formerGPUs, g.Index) {
			return 0
		}
		return 1
	}
	return cmp.Or(h.lighter(a, b), isNew(a)-isNew(b))
}

// fitSlotsToGPUs takes from a host the slots whose GPUs are excluded or lost.
func (p *planner) fitSlotsToGPUs(h *jobHost) {
	slots := p.gpuSlots(h)
	if slots >= h.capacity {
		return
	}
	h.capacity, h.shortOfGPUs, p.places = slots, true, nil
	if len(h.usable.excluded) == 0 {
		p.notes.add(h, "it has only "+p.describeSlots(h))
	}
}

func (p *planner) slots(h *jobHost) (int, error) {
	if slots, known := p.declaredSlots(h); known {
		return slots, nil
	}
	switch {
	case len(h.usable.gpus) > 0:
		return max(len(h.usable.gpus)/p.policy.gpusPerRank(), 1), nil
	case h.MaxSlots > 0: // as in Open MPI
		return h.MaxSlots, nil
	case h.Machine != nil && len(h.Machine.Cores) > 0:
		return max(len(coresOf(h.Machine, p.policy.countsThreads()))/max(p.policy.CPUsPerRank, 1), 1), nil
	case p.declaredGPUs(h) > 0:
		return p.declaredGPUs(h), nil
	case p.implicit && (p.sized() || p.policy.PerUnit > 0):
		return 1, nil
	case h.Machine != nil:
		return 0, fmt.Errorf("%s: the number of slots is unknown, as its description has no cores or GPUs; give -n or slots=N", h.Host)
	case p.implicit:
		return 0, fmt.Errorf("%s: the number of slots is unknown without asking it; give -n, --gpus-per-node or --topology FILE", h.Host)
	}
	return 0, fmt.Errorf("%s: the number of slots is unknown without asking it; give slots=N, gpus=N, --gpus-per-node or --topology FILE", h.Host)
}

// placeRanks returns each rank's host and program.
func (p *planner) placeRanks() ([]rankPlace, error) {
	if p.previous != nil {
		return p.redistribute()
	}
	p.shrink()
	places := p.places
	if places == nil {
		var err error
		if places, err = p.distribute(p.oversubscribes()); err != nil {
			return nil, err
		}
	}
	if len(places) < p.minRanks {
		return nil, fmt.Errorf("the job would have %s, but --min-ranks is %d", plural(len(places), "rank"), p.minRanks)
	}
	if !p.sized() || !slices.ContainsFunc(p.contacts, func(h *jobHost) bool { return len(h.load) > 0 }) {
		return places, nil
	}
	if places = p.avoidBusyHosts(); places != nil {
		return places, nil
	}
	return p.distribute(p.oversubscribes())
}

// numberRanks gives each rank its host, local rank and program.
func (p *planner) numberRanks() error {
	places, err := p.placeRanks()
	if err != nil {
		return err
	}
	p.places = places
	p.renumber(places)
	storage := make([]int, len(places))
	for i, h := range p.contacts {
		h.ranks, storage = storage[:0:h.used], storage[h.used:]
		p.plan.Hosts[i].Ranks, p.plan.Hosts[i].NodeRank = h.ranks[:h.used], -1
	}
	p.plan.Ranks = make([]Rank, len(places))
	nodeRank := 0
	for rank, b := range places {
		h := b.host
		if len(h.ranks) == 0 {
			p.plan.Hosts[h.index].NodeRank = nodeRank
			nodeRank++
		}
		p.plan.Ranks[rank] = Rank{Host: h.index, LocalRank: len(h.ranks), Program: b.program}
		h.ranks = append(h.ranks, rank)
	}
	p.withRanks = without(p.contacts, func(h *jobHost) bool { return len(h.ranks) == 0 })
	return nil
}

func (p *planner) hostOf(r *Rank) *jobHost { return p.contacts[r.Host] }

// notes gathers warnings, so that one that holds for many hosts is given once.
type notes struct {
	list   []*note
	byText map[string]*note
}

type note struct {
	text  string
	hosts nameFolder
}

func (n *notes) add(h *jobHost, text string) { n.addName(h.String(), text) }

func (n *notes) addName(host, text string) {
	same := n.byText[text]
	if same == nil {
		if n.byText == nil {
			n.byText = map[string]*note{}
		}
		same = &note{text: text}
		n.byText[text], n.list = same, append(n.list, same)
	}
	same.hosts.add(host)
}

func (n *notes) lines() []string {
	var lines []string
	for _, note := range n.list {
		lines = append(lines, note.hosts.String()+": "+note.text)
	}
	return lines
}
