package mapping

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/hostfile"
)

// gpuUse records the use of one GPU, which several hosts may reach.
type gpuUse struct {
	users int
	rank  int    // the first user
	as    gpuRef // how its pin named the GPU
}

// assignGPUs serves the pinned ranks of all hosts first, so that the others flow round them.
func (p *planner) assignGPUs() error {
	var haveGPUs *jobHost
	pool := map[gpuIdentity]*gpuUse{}
	for _, h := range p.withRanks {
		for _, text := range h.usable.notes {
			p.notes.add(h, text)
		}
		for _, rank := range h.ranks {
			if problem := p.allowedTo(h, rank).problem; problem != "" {
				return fmt.Errorf("%s: %s", h.Host, problem)
			}
		}
		if declared := p.declaredGPUs(h); !p.policy.NoGPU && !p.spares && declared > len(h.usable.gpus)+len(h.usable.excluded) {
			return fmt.Errorf("%s is declared to have %s, but has %d%s; correct gpus=N or --gpus-per-node, or use --no-gpu",
				h.Host, plural(declared, "GPU"), len(h.usable.gpus), h.usable.caveat())
		}
		if len(h.usable.gpus) > 0 {
			haveGPUs = cmp.Or(haveGPUs, h)
		}
		if p.pins != nil || p.previous != nil || h.usable.vendor != "" || h.usable.selected != nil {
			h.trackUses(pool)
		}
	}
	for _, pin := range p.pins {
		if err := p.pinGPUs(pin); err != nil {
			return err
		}
	}
	p.keepGPUs()
	var shortages []error
	moreShort := 0
	for _, h := range p.withRanks {
		if p.policy.NoGPU || h.GPUs == hostfile.None || (haveGPUs == nil && p.policy.GPUsPerRank == 0 && len(h.gpuOrder()) == 0) {
			continue
		}
		const shown = 4
		if err := p.dealGPUs(h, haveGPUs); err != nil && len(shortages) < shown {
			shortages = append(shortages, err)
		} else if err != nil {
			moreShort++
		}
	}
	if moreShort > 0 {
		shortages = append(shortages, fmt.Errorf("and so on for %s", plural(moreShort, "more host")))
	}
	if shortages != nil {
		return errors.Join(shortages...)
	}
	return p.checkExclusiveGPUs()
}

// checkExclusiveGPUs refuses a plan in which ranks share a card that admits only one process.
func (p *planner) checkExclusiveGPUs() error {
	for _, h := range p.withRanks {
		for place, use := range h.uses {
			if index := h.usable.gpus[place].Index; use.users > 1 && !h.usable.invented && p.admitsOneProcess(h, index) {
				return fmt.Errorf("%s: GPU %d is in compute mode EXCLUSIVE_PROCESS, so %d ranks cannot share it without MPS; run fewer ranks there, "+
					"or start nvidia-cuda-mps-control -d (if the job starts it, add -x %s=DIR)", h.Host, index, use.users, mpsDirectory)
			}
		}
	}
	return nil
}

func (h *jobHost) trackUses(pool map[gpuIdentity]*gpuUse) {
	own := make([]gpuUse, len(h.usable.gpus))
	h.uses = make([]*gpuUse, len(own))
	for i, g := range h.usable.gpus {
		id := h.identify(g)
		h.uses[i] = cmp.Or(pool[id], &own[i])
		pool[id] = h.uses[i]
	}
}

// gpuIdentity is the same for one GPU, by whichever of the job's hosts it is reached.
type gpuIdentity struct {
	name   string
	host   *jobHost // if no other can reach it
	number int
}

func (h *jobHost) identify(g GPU) gpuIdentity {
	switch {
	case g.UUID != "":
		return gpuIdentity{name: g.UUID}
	case h.usable.vendor != "" && h.ID != "":
		return gpuIdentity{name: h.ID + " " + g.PCI, number: g.ordinal}
	}
	return gpuIdentity{host: h, number: g.Index}
}

// find returns the places, among the host's usable GPUs, of those that a mapping file lists.
func (h *jobHost) find(refs []gpuRef) ([]int, error) {
	places := make([]int, len(refs))
	for i, ref := range refs {
		place := slices.IndexFunc(h.usable.gpus, ref.names)
		switch {
		case place < 0:
			return nil, fmt.Errorf("%s has no GPU %s to give: %s", h.Host, ref, h.describeGPUs())
		case slices.ContainsFunc(h.usable.gpus[place+1:], ref.names):
			return nil, fmt.Errorf("%s begins the UUIDs of several GPUs of %s", ref, h.Host)
		}
		if earlier := slices.Index(places[:i], place); earlier >= 0 {
			return nil, fmt.Errorf("%s and %s are the same GPU of %s", refs[earlier], ref, h.Host)
		}
		places[i] = place
	}
	return places, nil
}

func (h *jobHost) describeGPUs() string {
	switch {
	case len(h.usable.gpus) == 0 && h.Machine == nil && h.GPUs == 0:
		return "offline it has none, unless gpus=N or --topology FILE says so"
	case len(h.usable.gpus) == 0:
		return "it has none" + h.usable.caveat()
	case h.usable.vendor == "":
		return "it has " + numberList(gpuIndexes(h.usable.gpus)) + ", taken on trust and so with no UUID"
	}
	return "it has " + numberList(gpuIndexes(h.usable.gpus)) + h.usable.caveat()
}

func (p *planner) pinGPUs(pin *pin) error {
	if pin == nil || pin.gpus == nil {
		return nil
	}
	rank := &p.plan.Ranks[pin.rank]
	h := p.hostOf(rank)
	places, err := h.find(*pin.gpus)
	if err != nil {
		return pin.errorf("%w", err)
	}
	for i, place := range places {
		c, ref := h.uses[place], (*pin.gpus)[i]
		if allowed := p.allowedTo(h, pin.rank); !slices.Contains(allowed.gpus, h.usable.gpus[place]) && !slices.Contains(allowed.displayCards, h.usable.gpus[place]) {
			return pin.errorf("its program may not use GPU %s of %s%s", ref, h.Host, allowed.caveat())
		}
		if c.users > 0 && !p.policy.GPUShare {
			return pin.errorf("GPU %s of %s is the one that rank %d has as GPU %s of %s; choose another, or use --gpu-share",
				ref, h.Host, c.rank, c.as, p.hostOf(&p.plan.Ranks[c.rank]).Host)
		}
		c.users, c.rank, c.as = c.users+1, pin.rank, ref
		rank.GPUs = append(rank.GPUs, h.usable.gpus[place])
	}
	return nil
}

// dealGPUs serves a host's ranks that have no GPUs pinned or kept. example is a host that has GPUs, if any does.
func (p *planner) dealGPUs(h, example *jobHost) error {
	ranks := h.ranks
	if p.pins != nil || p.previous != nil {
		ranks = slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return p.hasPinnedGPUs(rank) || p.plan.Ranks[rank].GPUs != nil })
	}
	order, err := p.turns(h)
	if err != nil || len(ranks) == 0 {
		return err
	}
	if h.usable.selected == nil {
		return p.dealTo(rankGroup{ranks, order, h.usable}, h, example)
	}
	for _, group := range p.groupBySelection(h, ranks, order) {
		if err := p.dealTo(group, h, example); err != nil {
			return err
		}
	}
	return nil
}

// A rankGroup is ranks of one host that may use the same GPUs.
type rankGroup struct {
	ranks   []int
	order   []int // the places, among the host's usable GPUs, that they may take
	allowed *hostGPUs
}

// groupBySelection divides a host's ranks by the GPUs that their programs name. The groups with the least choice come first.
func (p *planner) groupBySelection(h *jobHost, ranks, order []int) []rankGroup {
	var groups []rankGroup
	for _, s := range h.selections {
		group := rankGroup{allowed: h.usable.selected[s]}
		group.ranks = slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return p.allowedTo(h, rank) != group.allowed })
		for _, g := range group.allowed.gpus {
			if place := slices.Index(h.usable.gpus, g); slices.Contains(order, place) {
				group.order = append(group.order, place)
			}
		}
		if len(group.ranks) > 0 {
			groups = append(groups, group)
		}
	}
	spare := func(g rankGroup) int { return len(g.order) - len(g.ranks)*p.policy.gpusPerRank() }
	slices.SortStableFunc(groups, func(a, b rankGroup) int { return cmp.Compare(spare(a), spare(b)) })
	return groups
}

// dealTo gives GPUs to a group's ranks, unless their variables say that they are to have none.
func (p *planner) dealTo(group rankGroup, h, example *jobHost) error {
	if group.allowed.hiddenByUser && p.policy.GPUsPerRank == 0 {
		return nil
	}
	ranks, order := group.ranks, group.order
	each, offered := p.policy.gpusPerRank(), len(order)
	switch {
	case h.uses == nil:
	case p.policy.GPUShare:
		order = slices.Clone(order)
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(h.uses[a].users, h.uses[b].users) })
	default:
		order = slices.DeleteFunc(slices.Clone(order), func(place int) bool { return h.uses[place].users > 0 })
	}
	if len(order) < each || (len(order) < len(ranks)*each && !p.policy.GPUShare) {
		return p.tooFewGPUs(h, group.allowed.caveat(), len(ranks), offered, len(order), example)
	}
	switch {
	case len(h.load) == 0 || len(h.gpuOrder()) > 0:
	case p.policy.GPUShare:
		order = h.idleFirst(order, each)
	default:
		order = h.idleFirst(order, len(ranks)*each)
	}
	if total := len(ranks) * each; total > maxGPUShares-p.gpuShares {
		return fmt.Errorf("%s: the job passes the limit of %d GPUs, counting each rank's", h.Host, maxGPUShares)
	}
	p.gpuShares += len(ranks) * each
	for i, place := range p.sequence(h, ranks, order) {
		rank := ranks[i/each]
		if r := &p.plan.Ranks[rank]; r.GPUs == nil {
			r.GPUs = h.usable.gpus[place : place+1 : place+1]
		} else {
			r.GPUs = append(r.GPUs, h.usable.gpus[place])
		}
		if h.uses != nil {
			h.uses[place].users++
			h.uses[place].rank = rank
		}
	}
	return nil
}

// maxGPUShares bounds a plan's memory, which sharing would otherwise let grow to ranks × GPUs.
const maxGPUShares = 8 * MaxRanks

// turns returns the places in the usable GPUs that unpinned ranks may take, in order. The result is read-only.
func (p *planner) turns(h *jobHost) ([]int, error) {
	if len(h.gpuOrder()) > 0 {
		order, err := h.find(slices.DeleteFunc(slices.Clone(h.gpuOrder()), func(ref gpuRef) bool {
			return slices.ContainsFunc(h.usable.excluded, ref.names) || p.spares && !slices.ContainsFunc(h.usable.gpus, ref.names)
		}))
		if err != nil {
			return nil, fmt.Errorf("%s: gpu_order: %w", p.fileName, err)
		}
		return order, nil
	}
	for len(p.counting) < len(h.usable.gpus) {
		p.counting = append(p.counting, len(p.counting))
	}
	return p.counting[:len(h.usable.gpus)], nil
}

// sequence returns the places that ranks take, one rank's after another's. It goes round order, except that
// a rank that ppr puts on a socket or NUMA node takes GPUs there while there are some.
func (p *planner) sequence(h *jobHost, ranks, order []int) []int {
	each, domains := p.policy.gpusPerRank(), p.mappedDomains(h)
	inTurn := p.policy.PerUnit == 0 || len(domains) == 0 || h.usable.invented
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
	most, taken := (len(sequence)+len(order)-1)/len(order), make([]int, len(h.usable.gpus))
	counts := make([]int, len(ranks))
	domainOf := p.domainsOfRanks(h, len(domains))
	for _, nearOnly := range []bool{true, false} {
		for i, rank := range ranks {
			domain := domains[domainOf[p.plan.Ranks[rank].LocalRank]]
			for ; counts[i] < each; counts[i]++ {
				best := -1
				for _, place := range order {
					near := taken[place] < most && h.Machine.GPUs[h.usable.gpus[place].Index].CPUs.Overlaps(domain)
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

func (p *planner) tooFewGPUs(h *jobHost, caveat string, ranks, offered, free int, example *jobHost) error {
	each := p.policy.gpusPerRank()
	need := fmt.Sprintf("%s needs %s for %s", h.Host, plural(ranks*each, "GPU"), plural(ranks, "rank"))
	if offered == 0 && example == nil {
		return fmt.Errorf("%s, but has 0%s; leave out --gpus-per-rank, or use --no-gpu", need, caveat)
	}
	if offered == 0 {
		return fmt.Errorf("%s, but has 0%s while %s has %d; write gpus=0 on its line to run its ranks on CPUs, or use --no-gpu (--gpu-share needs at least one)",
			need, caveat, example.Host, len(example.usable.gpus))
	}
	has := fmt.Sprintf("has %d%s", offered, caveat)
	if len(h.gpuOrder()) > 0 {
		has = fmt.Sprintf("its gpu_order lists %d", offered)
	}
	if free < offered {
		c := h.uses[slices.IndexFunc(h.uses, func(c *gpuUse) bool { return c.users > 0 })]
		if holder := p.hostOf(&p.plan.Ranks[c.rank]); holder != h {
			has += fmt.Sprintf(", of which %d went to other ranks: %s is the same machine", offered-free, holder.Host)
		} else {
			has += fmt.Sprintf(", of which %d went to pinned ranks or to other programs", offered-free)
		}
	}
	if offered < each {
		return fmt.Errorf("%s, but %s; lower --gpus-per-rank, or use --no-gpu (--gpu-share cannot give a rank one GPU twice)", need, has)
	}
	return fmt.Errorf("%s, but %s; run fewer ranks there, let them share with --gpu-share, or use --no-gpu", need, has)
}
