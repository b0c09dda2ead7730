package mapping

import (
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// planner builds a plan step by step.
type planner struct {
	*job
	contacts  []*site // parallel to plan.Hosts
	busy      []*site // the contacts that have ranks
	berths    []berth // nil until the ranks are distributed
	gpuShares int     // GPUs given so far
	places    []int   // 0, 1, 2 and so on
	plan      *Plan
	notes     notes
	unbound   map[*site]string // the note that says why a site's ranks are not bound
}

// contact is what a site has once it has been looked at.
type contact struct {
	*Node
	index  int // in plan.Hosts
	stock  *stock
	ranks  []int
	claims []*claim // parallel to stock.gpus; nil if no pin or other site can reach them
}

// survey settles each site's GPUs and slots.
func (p *planner) survey(node func(contact int) *Node) error {
	for _, s := range p.sites {
		s.capacity = 0
	}
	stocks, contacts := stocks{}, make([]contact, len(p.contacts))
	for i, s := range p.contacts {
		contacts[i] = contact{Node: node(i), index: i, stock: stocks.of(*node(i), p.declaredGPUs(s), p.policy.NoGPU)}
		s.contact = &contacts[i]
		slots, err := p.slots(s)
		if err != nil {
			return err
		}
		s.setCapacity(slots)
		if s.quota = p.policy.PerUnit; s.quota > 0 && p.policy.withinHost() {
			units := len(domains(s.Machine, p.policy.MapBy == MapByNUMA))
			if units == 0 {
				return fmt.Errorf("%s: ppr:%d:%s needs to know its CPUs; give --topology FILE, or ask the host", s.Host, s.quota, p.policy.MapBy)
			}
			s.quota *= units
		}
		p.plan.Hosts[i].Host = s.host()
		p.plan.Hosts[i].Slots, p.plan.Hosts[i].GPUs = s.capacity, p.declaredGPUs(s)
	}
	return nil
}

func (p *planner) slots(s *site) (int, error) {
	if slots, known := p.declaredSlots(s); known {
		return slots, nil
	}
	switch {
	case len(s.stock.gpus) > 0:
		return max(len(s.stock.gpus)/p.policy.gpusPerRank(), 1), nil
	case s.MaxSlots > 0: // as in Open MPI
		return s.MaxSlots, nil
	case s.Machine != nil && len(s.Machine.Cores) > 0:
		return max(len(s.Machine.Cores)/max(p.policy.CPUsPerRank, 1), 1), nil
	case p.declaredGPUs(s) > 0:
		return p.declaredGPUs(s), nil
	case p.implicit && (p.sized() || p.policy.PerUnit > 0):
		return 1, nil
	case s.Machine != nil:
		return 0, fmt.Errorf("%s: the number of slots is unknown, as its description has no cores or GPUs; give -n or slots=N", s.Host)
	case p.implicit:
		return 0, fmt.Errorf("%s: the number of slots is unknown without asking it; give -n, --gpus-per-node or --topology FILE", s.Host)
	}
	return 0, fmt.Errorf("%s: the number of slots is unknown without asking it; give slots=N, gpus=N, --gpus-per-node or --topology FILE", s.Host)
}

// numberRanks gives each rank its host, local rank and program.
func (p *planner) numberRanks() (err error) {
	berths := p.berths
	if berths == nil {
		if berths, err = p.distribute(p.oversubscribes()); err != nil {
			return err
		}
	}
	storage := make([]int, len(berths))
	for i, s := range p.contacts {
		s.ranks, storage = storage[:0:s.used], storage[s.used:]
		p.plan.Hosts[i].Ranks, p.plan.Hosts[i].NodeRank = s.ranks[:s.used], -1
	}
	p.plan.Ranks = make([]Rank, len(berths))
	nodeRank := 0
	for rank, b := range berths {
		s := b.site
		if len(s.ranks) == 0 {
			p.plan.Hosts[s.index].NodeRank = nodeRank
			nodeRank++
		}
		p.plan.Ranks[rank] = Rank{Host: s.index, LocalRank: len(s.ranks), Program: b.program}
		s.ranks = append(s.ranks, rank)
	}
	p.busy = without(p.contacts, func(s *site) bool { return len(s.ranks) == 0 })
	return nil
}

func (p *planner) siteOf(r *Rank) *site { return p.contacts[r.Host] }

// domains returns the distinct, non-empty CPU sets of a machine's NUMA nodes or sockets.
func domains(m *topology.Machine, numa bool) []topology.CPUSet {
	if m == nil {
		return nil
	}
	var sets []topology.CPUSet
	add := func(cpus topology.CPUSet) {
		if !slices.ContainsFunc(sets, cpus.Overlaps) && !cpus.IsEmpty() {
			sets = append(sets, cpus)
		}
	}
	if numa {
		for _, n := range m.NUMANodes {
			add(n.CPUs)
		}
	} else {
		for _, socket := range m.Packages {
			add(socket.CPUs)
		}
	}
	if len(sets) == 0 {
		add(m.CPUs)
	}
	return sets
}

// mappedDomains returns the sockets or NUMA nodes that the policy spreads a site's ranks over, if it does.
func (p *planner) mappedDomains(s *site) []topology.CPUSet {
	if !p.policy.withinHost() {
		return nil
	}
	return domains(s.Machine, p.policy.MapBy == MapByNUMA)
}

// notes gathers warnings, so that one that holds for many hosts is given once.
type notes struct {
	list   []*note
	byText map[string]*note
}

type note struct {
	text  string
	hosts nameFolder
}

func (n *notes) add(s *site, text string) {
	same := n.byText[text]
	if same == nil {
		if n.byText == nil {
			n.byText = map[string]*note{}
		}
		same = &note{text: text}
		n.byText[text], n.list = same, append(n.list, same)
	}
	same.hosts.add(s.String())
}

func (n *notes) lines() []string {
	var lines []string
	for _, note := range n.list {
		lines = append(lines, note.hosts.String()+": "+note.text)
	}
	return lines
}
