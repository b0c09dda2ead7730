package mapping

// A planner runs the steps of planning, and makes one plan.
type planner struct {
	job         *job
	contacts    []*jobHost // the hosts that may get a rank; parallel to Plan.Hosts
	distributor *distributor
}

func (r Request) newPlanner() (*planner, error) {
	j, err := r.resolve()
	if err != nil {
		return nil, err
	}
	d := &distributor{job: j}
	if err := d.chooseContacts(); err != nil {
		return nil, err
	}
	return &planner{job: j, contacts: d.contacts, distributor: d}, nil
}

// plan makes the plan. node describes each contact. A GPU whose load is at most acceptedLoad counts as idle.
func (p *planner) plan(node func(contact int) *Node, acceptedLoad gpuLoad) (*Plan, error) {
	j, domains := p.job, &domainCache{policy: &p.job.policy}
	surveyor := surveyor{job: j, contacts: p.contacts, domains: domains, acceptedLoad: acceptedLoad}
	if err := surveyor.attachNodes(node); err != nil {
		return nil, err
	}
	placeRanks := p.distributor.placeRanks
	if j.previous != nil {
		placeRanks = newReplanner(j, p.contacts).placeRanks
	}
	if err := surveyor.survey(); err != nil {
		return nil, err
	}
	places, err := placeRanks()
	if err != nil {
		return nil, err
	}
	renumber(j, places, domains)
	plan := p.newPlan(places)

	withRanks := without(p.contacts, func(h *jobHost) bool { return len(h.ranks) == 0 })
	assigner := gpuAssigner{job: j, contacts: p.contacts, hosts: withRanks, ranks: plan.Ranks, domains: domains}
	if err := assigner.assign(places); err != nil {
		return nil, err
	}
	if err := setVisibleGPUs(j, withRanks, plan); err != nil {
		return nil, err
	}
	binder := binder{job: j, hosts: withRanks, ranks: plan.Ranks, plan: plan, domains: domains, warnings: map[*jobHost]string{}}
	if err := binder.bind(); err != nil {
		return nil, err
	}
	if err := claimGPUs(j, p.contacts, plan); err != nil {
		return nil, err
	}
	if j.joining != nil {
		plan.dropRunning(len(j.pins))
	}
	plan.Notes, plan.Scattered = j.notes.lines(), p.distributor.scattered
	return plan, nil
}

// newPlan returns a plan in which each rank has its host, local rank and program. It also lists the ranks of each contact.
func (p *planner) newPlan(places []rankPlace) *Plan {
	plan := &Plan{Hosts: make([]Host, len(p.contacts)), Visibility: p.job.policy.Visibility, GPUIDs: p.job.policy.GPUIDs}
	storage := make([]int, len(places))
	for i, h := range p.contacts {
		h.ranks, storage = storage[:0:h.used], storage[h.used:]
		host := &plan.Hosts[i]
		*host = Host{Host: h.settings(), Ranks: h.ranks[:h.used], NodeRank: -1}
		host.Slots, host.GPUs = h.capacity, p.job.declaredGPUs(h)
		if others := h.InUse(); len(others) > 0 {
			host.sharing = &hostSharing{others: others}
		}
	}
	plan.Ranks = make([]Rank, len(places))
	nodeRank := 0
	for rank, place := range places {
		h := place.host
		if len(h.ranks) == 0 {
			plan.Hosts[h.index].NodeRank = nodeRank
			nodeRank++
		}
		plan.Ranks[rank] = Rank{Host: h.index, LocalRank: len(h.ranks), Program: place.program}
		h.ranks = append(h.ranks, rank)
	}
	return plan
}
