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
	gpuShares int     // GPUs given so far
	places    []int   // 0, 1, 2 and so on
	plan      *Plan
	notes     notes
}

// contact is what a site has once it has been looked at.
type contact struct {
	*Node
	index   int // in plan.Hosts
	stock   *stock
	ranks   []int
	claims  []*claim // parallel to stock.gpus; nil if no pin or other site can reach them
	unbound string   // the note that says why its ranks are not bound
}

// survey settles each site's GPUs and slots.
func (p *planner) survey(nodes []Node) error {
	for _, s := range p.sites {
		s.capacity = 0
	}
	stocks, contacts := stocks{}, make([]contact, len(nodes))
	for i, s := range p.contacts {
		contacts[i] = contact{Node: &nodes[i], index: i, stock: stocks.of(nodes[i], p.declaredGPUs(s), p.policy.NoGPU)}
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
func (p *planner) numberRanks() error {
	berths, err := p.distribute(p.oversubscribes())
	if err != nil {
		return err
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
	p.busy = slices.DeleteFunc(slices.Clone(p.contacts), func(s *site) bool { return len(s.ranks) == 0 })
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
	texts []string
	sites map[string][]*site
}

func (n *notes) add(s *site, text string) {
	if n.sites == nil {
		n.sites = map[string][]*site{}
	}
	sites := n.sites[text]
	if sites == nil {
		n.texts = append(n.texts, text)
	}
	n.sites[text] = append(sites, s)
}

func (n *notes) lines() []string {
	var lines []string
	for _, text := range n.texts {
		names := make([]string, len(n.sites[text]))
		for i, s := range n.sites[text] {
			names[i] = s.String()
		}
		lines = append(lines, foldNames(names)+": "+text)
	}
	return lines
}
