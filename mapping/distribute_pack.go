package mapping

import (
	"maps"
	"slices"
)

// An offer is the number of ranks to which a host can give idle GPUs.
type offer struct {
	host  *jobHost
	ranks int
}

// mayPack reports whether others use GPUs that the job could have had, and the user has left the choice of hosts to gorun.
// The job must have been distributed as on idle hosts.
func (d *distributor) mayPack() bool {
	j, list := d.job, d.job.programs[0].hosts
	spreads := j.policy.MapBy == MapByNode && j.policy.PerUnit == 0
	hasOwnList := func(p program) bool { return len(p.hosts) == 0 || &p.hosts[0] != &list[0] }
	runsOnCPUs := func(h *jobHost) bool { return h.used > 0 && len(h.usable.gpus) == 0 }
	inUse := func(h *jobHost) bool {
		return slices.ContainsFunc(h.usable.gpus, func(g GPU) bool { return h.load[g.Index] > loadIdle })
	}
	if spreads || j.pins != nil || j.policy.GPUShare || slices.ContainsFunc(j.programs, hasOwnList) {
		return false
	}
	return !slices.ContainsFunc(d.contacts, runsOnCPUs) && slices.ContainsFunc(d.contacts, inUse)
}

// pack returns each contact's slots for a job of that size on the fewest hosts that have enough idle GPUs. Among equally
// few hosts it prefers GPUs of one model, which it moves to the front of their hosts' lists. It returns nil if idle GPUs are too few.
func (d *distributor) pack(size int) []int {
	all, byModel, models := d.offers()
	chosen := fewestHosts(all, size)
	if chosen == nil {
		return nil
	}
	mixed := true
	for _, model := range models {
		alike := fewestHosts(byModel[model], size)
		if len(alike) != len(chosen) {
			continue
		}
		chosen, mixed = alike, false
		for _, o := range chosen {
			o.host.preferModel(model)
		}
		break
	}
	hostsIfIdle := len(without(d.contacts, func(h *jobHost) bool { return h.used == 0 }))
	d.scattered = mixed || len(chosen) > hostsIfIdle
	slots := make([]int, len(d.contacts))
	for _, o := range chosen {
		slots[o.host.index] = o.ranks
		if d.job.policy.PerUnit > 0 { // the quota limits its ranks
			slots[o.host.index] = o.host.capacity
		}
	}
	return slots
}

// offers returns what the hosts offer in all, and in GPUs of each model. Hosts and models are in the order of the job's list.
func (d *distributor) offers() (all []offer, byModel map[string][]offer, models []string) {
	policy := d.job.policy
	byModel = map[string][]offer{}
	taken, takenByModel := idleGPUs{}, idleGPUs{}
	add := func(offers []offer, h hostSlots, gpus []GPU, taken idleGPUs) []offer {
		wanted := d.job.rankLimit(h.jobHost, policy.PerUnit > 0 && d.job.oversubscribes())
		if h.limit > 0 && policy.PerUnit == 0 {
			wanted = min(wanted, h.limit)
		}
		ranks := taken.take(h.jobHost, gpus, wanted, policy)
		if ranks == 0 || policy.PerUnit > 0 && ranks < h.quota {
			return offers
		}
		return append(offers, offer{h.jobHost, ranks})
	}
	for _, h := range d.job.programs[0].hosts {
		if h.hostSurvey == nil {
			continue
		}
		all = add(all, h, h.usable.gpus, taken)
		for rest := h.usable.gpus; len(rest) > 0; {
			model := h.modelOf(rest[0])
			var alike []GPU
			alike, rest = h.splitByModel(rest, model)
			if _, known := byModel[model]; !known {
				models = append(models, model)
			}
			byModel[model] = add(byModel[model], h, alike, takenByModel)
		}
	}
	return all, byModel, models
}

// fewestHosts returns the fewest offers that hold a job of that size, or nil if all of them are too few. It takes the largest,
// until some offer holds the rest of the job, and then the first that does.
func fewestHosts(offers []offer, size int) []offer {
	byRanks := map[int][]offer{} // there are few different sizes, so this is linear where sorting the offers would not be
	for _, o := range offers {
		byRanks[o.ranks] = append(byRanks[o.ranks], o)
	}
	var chosen []offer
	isChosen := map[*jobHost]bool{}
	for _, ranks := range slices.Backward(slices.Sorted(maps.Keys(byRanks))) {
		for _, o := range byRanks[ranks] {
			if ranks >= size {
				last := slices.IndexFunc(offers, func(o offer) bool { return o.ranks >= size && !isChosen[o.host] })
				return append(chosen, offer{offers[last].host, size})
			}
			chosen, isChosen[o.host] = append(chosen, o), true
			size -= ranks
		}
	}
	return nil
}

// modelOf returns the name of a GPU's model, or "" if it was only declared.
func (h *jobHost) modelOf(g GPU) string {
	if h.usable.declaredOnly {
		return ""
	}
	return h.Machine.GPUs[g.Index].Name
}

func (h *jobHost) splitByModel(gpus []GPU, model string) (alike, others []GPU) {
	for _, g := range gpus {
		if h.modelOf(g) == model {
			alike = append(alike, g)
		} else {
			others = append(others, g)
		}
	}
	return alike, others
}

// preferModel makes the host's ranks take idle GPUs of that model before other idle ones.
func (h *jobHost) preferModel(model string) {
	own := *h.usable // a copy, because identical hosts share one hostGPUs
	own.gpus = slices.Concat(h.splitByModel(own.gpus, model))
	h.usable = &own
}
