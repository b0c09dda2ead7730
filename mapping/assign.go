package mapping

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/internal/mapfile"
)

// A gpuAssigner gives ranks their GPUs. It refers to a GPU by its position in its host's usable.gpus.
type gpuAssigner struct {
	job      *job
	contacts []*jobHost
	hosts    []*jobHost // the contacts that have ranks
	ranks    []Rank     // the plan's
	domains  *domainCache

	// assigned is parallel to each host's usable.gpus. It omits a host whose GPUs no pin and no other host can reach.
	assigned  map[*jobHost][]*gpuAssignment
	total     int   // the GPUs given out so far, counting a shared one for each of its ranks
	positions []int // 0, 1, 2 and so on
}

// A gpuAssignment records which ranks have one GPU. Hosts that are the same machine share it.
type gpuAssignment struct {
	users int
	rank  int            // the latest user
	as    mapfile.GPURef // how that rank's pin named the GPU
}

// assign serves pinned ranks first, then ranks that keep their GPUs from the previous plan, and then all the others.
func (a *gpuAssigner) assign(places []rankPlace) error {
	var withGPUs *jobHost
	a.assigned = map[*jobHost][]*gpuAssignment{}
	pool := map[gpuIdentity]*gpuAssignment{}
	for _, h := range a.hosts {
		if err := a.checkHost(h); err != nil {
			return err
		}
		if len(h.usable.gpus) > 0 {
			withGPUs = cmp.Or(withGPUs, h)
		}
		if a.job.pins != nil || a.job.previous != nil || h.usable.vendor != "" || h.usable.selected != nil {
			a.track(h, pool)
		}
	}
	for _, pin := range a.job.pins {
		if err := a.pinGPUs(pin); err != nil {
			return err
		}
	}
	if a.job.previous != nil {
		a.keepGPUs(places)
	}
	var shortages []error
	moreShort := 0
	for _, h := range a.hosts {
		if a.job.policy.NoGPU || h.GPUs == hostfile.None || (withGPUs == nil && a.job.policy.GPUsPerRank == 0 && len(h.gpuOrder()) == 0) {
			continue
		}
		const shown = 4
		err := a.assignOnHost(h, withGPUs)
		if err != nil && len(shortages) < shown {
			shortages = append(shortages, err)
		} else if err != nil {
			moreShort++
		}
	}
	if moreShort > 0 {
		shortages = append(shortages, fmt.Errorf("and so on for %s", text.Plural(moreShort, "more host")))
	}
	if shortages != nil {
		return &ShortageError{errors.Join(shortages...)}
	}
	a.noteUnusedGPUs()
	return a.checkExclusiveGPUs()
}

// A ShortageError says that some hosts have too few GPUs for their ranks.
type ShortageError struct{ error }

// noteUnusedGPUs warns of hosts whose one rank sees only one of several GPUs. Such a rank often starts a launcher of its own.
func (a *gpuAssigner) noteUnusedGPUs() {
	if p := a.job.policy; p.PerUnit != 1 || p.MapBy != MapByNode || p.GPUsPerRank > 0 || p.Torch || a.job.pins != nil {
		return
	}
	for _, h := range a.hosts {
		if gpus := len(h.usable.gpus); gpus > 1 && len(a.ranks[h.ranks[0]].GPUs) == 1 && len(h.gpuOrder()) == 0 {
			a.job.notes.add(h, fmt.Sprintf("the one rank gets 1 of %d GPUs, which leaves %d unused; --gpus-per-rank %[1]d gives it all", gpus, gpus-1))
		}
	}
}

// checkHost adds the warnings about a host's GPUs, and returns an error if its ranks cannot have the GPUs that they should.
func (a *gpuAssigner) checkHost(h *jobHost) error {
	for _, note := range h.usable.notes {
		a.job.notes.add(h, note)
	}
	for _, rank := range h.ranks {
		if problem := a.allowedTo(h, rank).problem; problem != "" {
			return fmt.Errorf("%s: %s", h.Host, problem)
		}
	}
	declared := a.job.declaredGPUs(h)
	if !a.job.policy.NoGPU && !a.job.spares && declared > len(h.usable.gpus)+len(h.usable.excluded) {
		return fmt.Errorf("%s is declared to have %s, but has %d%s; correct gpus=N or --gpus-per-node, or use --no-gpu",
			h.Host, text.Plural(declared, "GPU"), len(h.usable.gpus), h.usable.explanation())
	}
	return nil
}

// allowedTo returns the GPUs of a host that a rank's program may use.
func (a *gpuAssigner) allowedTo(h *jobHost, rank int) *hostGPUs {
	return cmp.Or(h.usable.selected[a.job.programs[a.ranks[rank].Program].selection], h.usable)
}

// checkExclusiveGPUs refuses a plan in which ranks share a card that admits only one process.
func (a *gpuAssigner) checkExclusiveGPUs() error {
	for _, h := range a.hosts {
		for position, use := range a.assigned[h] {
			if index := h.usable.gpus[position].Index; use.users > 1 && !h.usable.declaredOnly && h.admitsOneProcess(index) {
				return fmt.Errorf("%s: GPU %d is in compute mode EXCLUSIVE_PROCESS, so %d ranks cannot share it without MPS; "+
					"run fewer ranks there, or start nvidia-cuda-mps-control -d (if the job starts it, add -x %s=DIR)",
					h.Host, index, use.users, mpsDirectory)
			}
		}
	}
	return nil
}

// track starts to record which ranks have a host's GPUs. pool holds the records of the hosts before it.
func (a *gpuAssigner) track(h *jobHost, pool map[gpuIdentity]*gpuAssignment) {
	storage := make([]gpuAssignment, len(h.usable.gpus))
	assigned := make([]*gpuAssignment, len(storage))
	for i, g := range h.usable.gpus {
		id := h.identify(g)
		assigned[i] = cmp.Or(pool[id], &storage[i])
		pool[id] = assigned[i]
	}
	a.assigned[h] = assigned
}

func (a *gpuAssigner) hostOf(r *Rank) *jobHost { return a.contacts[r.Host] }

// pinGPUs gives a rank the GPUs that its pin names. pin may be nil.
func (a *gpuAssigner) pinGPUs(pin *pin) error {
	if pin == nil || pin.GPUs == nil {
		return nil
	}
	rank := &a.ranks[pin.Rank]
	h := a.hostOf(rank)
	positions, err := h.find(*pin.GPUs)
	if err != nil {
		return pin.errorf("%w", err)
	}
	for i, position := range positions {
		use, ref := a.assigned[h][position], (*pin.GPUs)[i]
		allowed := a.allowedTo(h, pin.Rank)
		if !slices.Contains(allowed.gpus, h.usable.gpus[position]) && !slices.Contains(allowed.displayCards, h.usable.gpus[position]) {
			return pin.errorf("its program may not use GPU %s of %s%s", ref, h.Host, allowed.explanation())
		}
		if use.users > 0 && !a.job.policy.GPUShare {
			return pin.errorf("GPU %s of %s is the one that rank %d has as GPU %s of %s; choose another, or use --gpu-share",
				ref, h.Host, use.rank, use.as, a.hostOf(&a.ranks[use.rank]).Host)
		}
		use.users, use.rank, use.as = use.users+1, pin.Rank, ref
		rank.GPUs = append(rank.GPUs, h.usable.gpus[position])
	}
	return nil
}

// keepGPUs gives ranks that have stayed on their hosts the GPUs that they had.
func (a *gpuAssigner) keepGPUs(places []rankPlace) {
	for rank, place := range places {
		if place.former == nil || a.job.pins.hasGPUs(rank) {
			continue
		}
		h, r := place.host, &a.ranks[rank]
		kept, assigned := h.keptGPUs(place.former), a.assigned[h]
		if !a.job.policy.GPUShare && slices.ContainsFunc(kept, func(i int) bool { return assigned[i].users > 0 }) {
			continue
		}
		for _, i := range kept {
			assigned[i].users, assigned[i].rank = assigned[i].users+1, rank
			r.GPUs = append(r.GPUs, h.usable.gpus[i])
		}
	}
}

// assignOnHost serves those of a host's ranks that have no pinned or kept GPUs.
// example is a host that has GPUs, if any does. It is only for messages.
func (a *gpuAssigner) assignOnHost(h, example *jobHost) error {
	ranks := h.ranks
	if a.job.pins != nil || a.job.previous != nil {
		ranks = slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return a.job.pins.hasGPUs(rank) || a.ranks[rank].GPUs != nil })
	}
	order, err := a.candidateGPUs(h)
	if err != nil || len(ranks) == 0 {
		return err
	}
	if h.usable.selected == nil {
		return a.assignToGroup(rankGroup{ranks, order, h.usable}, h, example)
	}
	for _, group := range a.groupBySelection(h, ranks, order) {
		if err := a.assignToGroup(group, h, example); err != nil {
			return err
		}
	}
	return nil
}

// candidateGPUs returns the positions in the usable GPUs that unpinned ranks may take, in order. The result is read-only.
func (a *gpuAssigner) candidateGPUs(h *jobHost) ([]int, error) {
	if len(h.gpuOrder()) > 0 {
		order, err := h.orderedGPUs(a.job.spares)
		if err != nil {
			return nil, fmt.Errorf("%s: gpu_order: %w", a.job.fileName, err)
		}
		return order, nil
	}
	for len(a.positions) < len(h.usable.gpus) {
		a.positions = append(a.positions, len(a.positions))
	}
	return a.positions[:len(h.usable.gpus)], nil
}

// A rankGroup holds ranks of one host that may use the same GPUs.
type rankGroup struct {
	ranks   []int
	order   []int // the positions, among the host's usable GPUs, that they may take
	allowed *hostGPUs
}

// groupBySelection divides a host's ranks by the GPUs that their programs name. The groups with the least choice come first.
func (a *gpuAssigner) groupBySelection(h *jobHost, ranks, order []int) []rankGroup {
	var groups []rankGroup
	for _, s := range h.selections {
		group := rankGroup{allowed: h.usable.selected[s]}
		group.ranks = slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return a.allowedTo(h, rank) != group.allowed })
		for _, g := range group.allowed.gpus {
			if position := slices.Index(h.usable.gpus, g); slices.Contains(order, position) {
				group.order = append(group.order, position)
			}
		}
		if len(group.ranks) > 0 {
			groups = append(groups, group)
		}
	}
	surplus := func(g rankGroup) int { return len(g.order) - len(g.ranks)*a.job.policy.gpusPerRank() }
	slices.SortStableFunc(groups, func(x, y rankGroup) int { return cmp.Compare(surplus(x), surplus(y)) })
	return groups
}

// assignToGroup gives GPUs to a group's ranks, unless their variables say that they are to have none.
func (a *gpuAssigner) assignToGroup(group rankGroup, h, example *jobHost) error {
	if group.allowed.hiddenByUser && a.job.policy.GPUsPerRank == 0 {
		return nil
	}
	ranks, order, assigned := group.ranks, group.order, a.assigned[h]
	each, listed := a.job.policy.gpusPerRank(), len(order)
	switch {
	case assigned == nil:
	case a.job.policy.GPUShare:
		order = slices.Clone(order)
		slices.SortStableFunc(order, func(x, y int) int { return cmp.Compare(assigned[x].users, assigned[y].users) })
	default:
		order = slices.DeleteFunc(slices.Clone(order), func(position int) bool { return assigned[position].users > 0 })
	}
	if len(order) < each || (len(order) < len(ranks)*each && !a.job.policy.GPUShare) {
		return a.tooFewGPUs(h, group.allowed.explanation(), len(ranks), listed, len(order), example)
	}
	switch {
	case len(h.load) == 0 || len(h.gpuOrder()) > 0:
	case a.job.policy.GPUShare:
		order = h.idleFirst(order, each)
	default:
		order = h.idleFirst(order, len(ranks)*each)
	}
	if total := len(ranks) * each; total > maxGPUShares-a.total {
		return fmt.Errorf("%s: the job passes the limit of %d GPUs, counting each rank's", h.Host, maxGPUShares)
	}
	a.total += len(ranks) * each
	for i, position := range a.sequence(h, ranks, order) {
		rank := ranks[i/each]
		if r := &a.ranks[rank]; r.GPUs == nil {
			r.GPUs = h.usable.gpus[position : position+1 : position+1]
		} else {
			r.GPUs = append(r.GPUs, h.usable.gpus[position])
		}
		if assigned != nil {
			assigned[position].users++
			assigned[position].rank = rank
		}
	}
	return nil
}

// maxGPUShares bounds a plan's memory, which sharing would otherwise let grow to ranks × GPUs.
const maxGPUShares = 8 * MaxRanks

// sequence returns the positions of the GPUs that ranks take, first all of one rank's and then the next rank's.
// It cycles through order, except that a rank that ppr puts in a domain takes the GPUs near that domain while there are any.
func (a *gpuAssigner) sequence(h *jobHost, ranks, order []int) []int {
	each, domains := a.job.policy.gpusPerRank(), a.domains.mapped(h)
	inTurn := a.job.policy.PerUnit == 0 || len(domains) == 0 || h.usable.declaredOnly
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
	// No GPU is taken more often than even sharing needs. The first pass takes only near GPUs, and the second any.
	most, taken := (len(sequence)+len(order)-1)/len(order), make([]int, len(h.usable.gpus))
	counts := make([]int, len(ranks))
	domainOf := a.domains.ofRanks(h, a.ranks, len(domains))
	for _, nearOnly := range []bool{true, false} {
		for i, rank := range ranks {
			domain := domains[domainOf[a.ranks[rank].LocalRank]]
			for ; counts[i] < each; counts[i]++ {
				best := -1
				for _, position := range order {
					near := taken[position] < most && h.Machine.GPUs[h.usable.gpus[position].Index].CPUs.Overlaps(domain)
					lessTaken := best < 0 || taken[position] < taken[best]
					if (near || !nearOnly) && lessTaken && !slices.Contains(sequence[i*each:][:counts[i]], position) {
						best = position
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

func (a *gpuAssigner) tooFewGPUs(h *jobHost, explanation string, ranks, listed, free int, example *jobHost) error {
	each := a.job.policy.gpusPerRank()
	need := fmt.Sprintf("%s needs %s for %s", h.Host, text.Plural(ranks*each, "GPU"), text.Plural(ranks, "rank"))
	if listed == 0 && example == nil {
		return fmt.Errorf("%s, but has 0%s; leave out --gpus-per-rank, or use --no-gpu", need, explanation)
	}
	if listed == 0 {
		return fmt.Errorf("%s, but has 0%s while %s has %d; "+
			"write gpus=0 on its line to run its ranks on CPUs, or use --no-gpu (--gpu-share needs at least one)",
			need, explanation, example.Host, len(example.usable.gpus))
	}
	has := fmt.Sprintf("has %d%s", listed, explanation)
	if len(h.gpuOrder()) > 0 {
		has = fmt.Sprintf("its gpu_order lists %d", listed)
	}
	if free < listed {
		use := a.assigned[h][slices.IndexFunc(a.assigned[h], func(use *gpuAssignment) bool { return use.users > 0 })]
		if holder := a.hostOf(&a.ranks[use.rank]); holder != h {
			has += fmt.Sprintf(", of which %d went to other ranks: %s is the same machine", listed-free, holder.Host)
		} else {
			has += fmt.Sprintf(", of which %d went to pinned ranks or to other programs", listed-free)
		}
	}
	if listed < each {
		return fmt.Errorf("%s, but %s; lower --gpus-per-rank, or use --no-gpu (--gpu-share cannot give a rank one GPU twice)",
			need, has)
	}
	return fmt.Errorf("%s, but %s; run fewer ranks there, let them share with --gpu-share, or use --no-gpu", need, has)
}
