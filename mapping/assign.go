package mapping

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/hostfile"
)

// claim records the use of one GPU, which several sites may reach.
type claim struct {
	users int
	rank  int    // the first user
	as    gpuRef // how its pin named the GPU
}

// assignGPUs serves the pinned ranks of all sites first, so that the others flow round them.
func (p *planner) assignGPUs() error {
	var haveGPUs *site
	pool := map[string]*claim{}
	for _, s := range p.busy {
		for _, text := range s.stock.notes {
			p.notes.add(s, text)
		}
		if declared := p.declaredGPUs(s); !p.policy.NoGPU && declared > len(s.stock.gpus) {
			return fmt.Errorf("%s is declared to have %s, but has %d%s; correct gpus=N or --gpus-per-node, or use --no-gpu",
				s.Host, plural(declared, "GPU"), len(s.stock.gpus), s.stock.caveat())
		}
		if len(s.stock.gpus) > 0 {
			haveGPUs = cmp.Or(haveGPUs, s)
		}
		if p.pins != nil || s.stock.vendor != "" {
			s.openClaims(pool)
		}
	}
	for _, pin := range p.pins {
		if err := p.pinGPUs(pin); err != nil {
			return err
		}
	}
	var shortages []error
	moreShort := 0
	for _, s := range p.busy {
		if p.policy.NoGPU || s.GPUs == hostfile.None || (haveGPUs == nil && p.policy.GPUsPerRank == 0 && len(s.gpuOrder()) == 0) {
			continue
		}
		const shown = 4
		if err := p.dealGPUs(s, haveGPUs); err != nil && len(shortages) < shown {
			shortages = append(shortages, err)
		} else if err != nil {
			moreShort++
		}
	}
	if moreShort > 0 {
		shortages = append(shortages, fmt.Errorf("and so on for %s", plural(moreShort, "more host")))
	}
	return errors.Join(shortages...)
}

func (s *site) openClaims(pool map[string]*claim) {
	own := make([]claim, len(s.stock.gpus))
	s.claims = make([]*claim, len(own))
	for i, g := range s.stock.gpus {
		s.claims[i] = &own[i]
		key := g.UUID
		if key == "" && s.stock.vendor != "" && s.ID != "" {
			key = s.ID + " " + g.PCI + " " + strconv.Itoa(g.ordinal)
		}
		if key != "" {
			s.claims[i] = cmp.Or(pool[key], s.claims[i])
			pool[key] = s.claims[i]
		}
	}
}

// find returns the places in the site's stock of the GPUs that a mapping file lists.
func (s *site) find(refs []gpuRef) ([]int, error) {
	places := make([]int, len(refs))
	for i, ref := range refs {
		place := slices.IndexFunc(s.stock.gpus, ref.names)
		switch {
		case place < 0:
			return nil, fmt.Errorf("%s has no GPU %s to give: %s", s.Host, ref, s.describeStock())
		case slices.ContainsFunc(s.stock.gpus[place+1:], ref.names):
			return nil, fmt.Errorf("%s begins the UUIDs of several GPUs of %s", ref, s.Host)
		}
		if earlier := slices.Index(places[:i], place); earlier >= 0 {
			return nil, fmt.Errorf("%s and %s are the same GPU of %s", refs[earlier], ref, s.Host)
		}
		places[i] = place
	}
	return places, nil
}

func (s *site) describeStock() string {
	switch {
	case len(s.stock.gpus) == 0 && s.Machine == nil && s.GPUs == 0:
		return "offline it has none, unless gpus=N or --topology FILE says so"
	case len(s.stock.gpus) == 0:
		return "it has none" + s.stock.caveat()
	case s.stock.vendor == "":
		return "it has " + numberList(gpuIndexes(s.stock.gpus)) + ", taken on trust and so with no UUID"
	}
	return "it has " + numberList(gpuIndexes(s.stock.gpus)) + s.stock.caveat()
}

func (p *planner) pinGPUs(pin *pin) error {
	if pin == nil || pin.gpus == nil {
		return nil
	}
	rank := &p.plan.Ranks[pin.rank]
	s := p.siteOf(rank)
	places, err := s.find(*pin.gpus)
	if err != nil {
		return pin.errorf("%w", err)
	}
	for i, place := range places {
		c, ref := s.claims[place], (*pin.gpus)[i]
		if c.users > 0 && !p.policy.GPUShare {
			return pin.errorf("GPU %s of %s is the one that rank %d has as GPU %s of %s; choose another, or use --gpu-share",
				ref, s.Host, c.rank, c.as, p.siteOf(&p.plan.Ranks[c.rank]).Host)
		}
		c.users, c.rank, c.as = c.users+1, pin.rank, ref
		rank.GPUs = append(rank.GPUs, s.stock.gpus[place])
	}
	return nil
}

// dealGPUs serves a site's ranks that have no GPUs pinned. example is a site that has GPUs, if any does.
func (p *planner) dealGPUs(s, example *site) error {
	ranks := s.ranks
	if p.pins != nil {
		ranks = slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return p.pinOf(rank) != nil && p.pinOf(rank).gpus != nil })
	}
	order, err := p.turns(s)
	if err != nil || len(ranks) == 0 {
		return err
	}
	each, offered := p.policy.gpusPerRank(), len(order)
	switch {
	case s.claims == nil:
	case p.policy.GPUShare:
		order = slices.Clone(order)
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(s.claims[a].users, s.claims[b].users) })
	default:
		order = slices.DeleteFunc(slices.Clone(order), func(place int) bool { return s.claims[place].users > 0 })
	}
	if len(order) < each || (len(order) < len(ranks)*each && !p.policy.GPUShare) {
		return p.tooFewGPUs(s, len(ranks), offered, len(order), example)
	}
	if total := len(ranks) * each; total > maxGPUShares-p.gpuShares {
		return fmt.Errorf("%s: the job passes the limit of %d GPUs, counting each rank's", s.Host, maxGPUShares)
	}
	p.gpuShares += len(ranks) * each
	for i, place := range p.sequence(s, ranks, order) {
		rank := ranks[i/each]
		if r := &p.plan.Ranks[rank]; r.GPUs == nil {
			r.GPUs = s.stock.gpus[place : place+1 : place+1]
		} else {
			r.GPUs = append(r.GPUs, s.stock.gpus[place])
		}
		if s.claims != nil {
			s.claims[place].users++
			s.claims[place].rank = rank
		}
	}
	return nil
}

// maxGPUShares bounds a plan's memory, which sharing would otherwise let grow to ranks × GPUs.
const maxGPUShares = 8 * MaxRanks

// turns returns the places in the stock that unpinned ranks may take, in order. The result is read-only.
func (p *planner) turns(s *site) ([]int, error) {
	if len(s.gpuOrder()) > 0 {
		order, err := s.find(s.gpuOrder())
		if err != nil {
			return nil, fmt.Errorf("%s: gpu_order: %w", p.fileName, err)
		}
		return order, nil
	}
	for len(p.places) < len(s.stock.gpus) {
		p.places = append(p.places, len(p.places))
	}
	return p.places[:len(s.stock.gpus)], nil
}

// sequence returns the places that ranks take, one rank's after another's. It goes round order, except that
// a rank that ppr puts on a socket or NUMA node takes GPUs there while there are some.
func (p *planner) sequence(s *site, ranks, order []int) []int {
	each, domains := p.policy.gpusPerRank(), p.mappedDomains(s)
	inTurn := p.policy.PerUnit == 0 || len(domains) == 0 || s.stock.invented
	if inTurn && len(ranks)*each <= len(order) {
		return order[:len(ranks)*each]
	}
	sequence := make([]int, len(ranks)*each)
	if inTurn {
		for i := range sequence {
			sequence[i] = order[i%len(order)]
		}
		return sequence
	}
	// No GPU is taken more often than even sharing needs.
	most, taken := (len(sequence)+len(order)-1)/len(order), make([]int, len(s.stock.gpus))
	counts := make([]int, len(ranks))
	for _, nearOnly := range []bool{true, false} {
		for i, rank := range ranks {
			domain := domains[p.plan.Ranks[rank].LocalRank/p.policy.PerUnit%len(domains)]
			for ; counts[i] < each; counts[i]++ {
				best := -1
				for _, place := range order {
					near := taken[place] < most && s.Machine.GPUs[s.stock.gpus[place].Index].CPUs.Overlaps(domain)
					if (near || !nearOnly) && (best < 0 || taken[place] < taken[best]) && !slices.Contains(sequence[i*each:][:counts[i]], place) {
						best = place
					}
				}
				if best < 0 {
					break
				}
				sequence[i*each+counts[i]] = best
				taken[best]++
			}
		}
	}
	return sequence
}

func (p *planner) tooFewGPUs(s *site, ranks, offered, free int, example *site) error {
	each := p.policy.gpusPerRank()
	need := fmt.Sprintf("%s needs %s for %s", s.Host, plural(ranks*each, "GPU"), plural(ranks, "rank"))
	if offered == 0 && example == nil {
		return fmt.Errorf("%s, but has 0%s; leave out --gpus-per-rank, or use --no-gpu", need, s.stock.caveat())
	}
	if offered == 0 {
		return fmt.Errorf("%s, but has 0%s while %s has %d; write gpus=0 on its line to run its ranks on CPUs, or use --no-gpu (--gpu-share needs at least one)",
			need, s.stock.caveat(), example.Host, len(example.stock.gpus))
	}
	has := fmt.Sprintf("has %d%s", offered, s.stock.caveat())
	if len(s.gpuOrder()) > 0 {
		has = fmt.Sprintf("its gpu_order lists %d", offered)
	}
	if free < offered {
		c := s.claims[slices.IndexFunc(s.claims, func(c *claim) bool { return c.users > 0 })]
		if holder := p.siteOf(&p.plan.Ranks[c.rank]); holder != s {
			has += fmt.Sprintf(", of which %d went to other ranks: %s is the same machine", offered-free, holder.Host)
		} else {
			has += fmt.Sprintf(", of which %d went to pinned ranks", offered-free)
		}
	}
	if offered < each {
		return fmt.Errorf("%s, but %s; lower --gpus-per-rank, or use --no-gpu (--gpu-share cannot give a rank one GPU twice)", need, has)
	}
	return fmt.Errorf("%s, but %s; run fewer ranks there, let them share with --gpu-share, or use --no-gpu", need, has)
}
