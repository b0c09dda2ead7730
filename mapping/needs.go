package mapping

import "slices"

// A Need is what a job that waits for GPUs could use on one host.
type Need struct {
	GPUs  []int // the indexes of those that it could be given
	Count int   // the most of them that it could be given at once
}

// Needs returns what the job could use on each of its contacts, whatever others are doing there, and how many GPUs it
// takes in all. Once Count of a Need's GPUs are idle, no further GPU of that host lets the job start sooner.
// It returns an error if the job would not fit even on idle hosts. nodes are as for [Place].
func Needs(r Request, nodes []Node) (needs []Need, total int, err error) {
	p, err := r.newPlanner()
	if err != nil {
		return nil, 0, err
	}
	idle := slices.Clone(nodes)
	for i := range idle {
		idle[i].Claims, idle[i].Use = nil, slices.Clone(idle[i].Use)
		for index := range idle[i].Use {
			idle[i].Use[index].Busy = false
		}
	}
	plan, err := p.plan(func(i int) *Node { return &idle[i] }, loadIdle)
	if err != nil {
		return nil, 0, err
	}
	unpinned := 0
	for rank := range plan.Ranks {
		if p.job.pins.hostOf(rank) == nil {
			unpinned++
		}
	}
	for i, h := range p.contacts {
		planned := plan.Hosts[i].Claim().GPUs
		needs, total = append(needs, p.job.needOn(h, planned, unpinned)), total+len(planned)
	}
	return needs, total, nil
}

// needOn returns the job's need on a host, where it would get the planned GPUs if all hosts were idle.
// unpinned is the number of its ranks that may run on any host.
func (j *job) needOn(h *jobHost, planned []int, unpinned int) Need {
	each, gpus := j.policy.gpusPerRank(), h.usable.gpus
	if order, err := h.orderedGPUs(true); err == nil && len(h.gpuOrder()) > 0 {
		gpus = nil
		for _, position := range order {
			gpus = append(gpus, h.usable.gpus[position])
		}
	}
	ranks := len(h.ranks)
	if j.sized() { // ranks may come here from hosts that are busy
		ranks = max(ranks, min(j.rankLimit(h, false), h.pinned+unpinned))
	}
	need := Need{GPUs: gpuIndexes(gpus), Count: min(ranks, len(gpus)/each) * each}
	lacksPinnedGPUs := func(rank int) bool { return !j.pins.hasGPUs(rank) }
	switch {
	case len(h.ranks) == 0 && j.policy.PerUnit > 0 && !j.policy.GPUShare && need.Count < min(h.quota, unpinned)*each:
		return Need{} // the host takes all of its ranks or none, and is too small
	case ranks == len(h.ranks) && !slices.ContainsFunc(h.ranks, lacksPinnedGPUs):
		return Need{GPUs: planned, Count: len(planned)}
	case h.usable.selected != nil || slices.ContainsFunc(h.ranks, j.pins.hasGPUs):
		// Some ranks have less choice than others, which a count cannot express. So the job asks for all that it could use.
		need.GPUs = appendNew(need.GPUs, planned)
		need.Count = len(need.GPUs)
	case len(h.gpuOrder()) > 0: // ranks take these in order, whether or not they are in use
		need.GPUs = need.GPUs[:need.Count]
	}
	return need
}
