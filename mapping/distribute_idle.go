package mapping

import "slices"

// avoidBusyHosts distributes the ranks again, so that those for which a host has no idle GPU go to a host that has one.
// size is their number. It returns nil if the job does not fit that way. The caller must then distribute again, to restore the hosts' counts.
func (d *distributor) avoidBusyHosts(size int) []rankPlace {
	var idleSlots []int
	if d.mayPack() {
		idleSlots = d.pack(size)
	}
	if idleSlots == nil {
		idleSlots = d.idleSlots()
	}
	capacities := make([]int, len(d.contacts))
	for i, h := range d.contacts {
		capacities[i] = h.capacity
	}
	for i, slots := range idleSlots {
		d.contacts[i].capacity = slots
	}
	places, _ := d.distribute(d.job.policy.PerUnit > 0 && d.job.oversubscribes())
	for i, h := range d.contacts {
		h.capacity = capacities[i]
	}
	return places
}

// idleSlots returns a number of slots for each contact. Together they hold exactly the job's ranks, on idle GPUs if possible.
func (d *distributor) idleSlots() []int {
	slots, taken, unplaced := make([]int, len(d.contacts)), idleGPUs{}, 0
	whole := d.job.policy.PerUnit > 0 // a host then takes all its ranks, or none
	// Each host keeps the ranks for which it has idle GPUs.
	for i, h := range d.contacts {
		slots[i] = h.used
		if len(h.usable.gpus) > 0 {
			slots[i] = max(taken.take(h, h.usable.gpus, h.used, d.job.policy), h.pinned)
		}
		if whole && slots[i] < h.used {
			slots[i] = 0
		}
		unplaced += h.used - slots[i]
	}
	// The other ranks go to the first hosts that have idle GPUs left.
	for i, h := range d.contacts {
		room := h.capacity - slots[i]
		if whole {
			room = min(room, h.quota-slots[i])
		}
		room = max(min(room, unplaced), 0)
		more := taken.take(h, h.usable.gpus, room, d.job.policy)
		if more == room || !whole {
			slots[i], unplaced = slots[i]+more, unplaced-more
		}
	}
	// Ranks for which there is no idle GPU anywhere go back to where they were.
	for i, h := range d.contacts {
		back := max(min(h.used-slots[i], unplaced), 0)
		slots[i], unplaced = slots[i]+back, unplaced-back
		if whole && slots[i] > 0 {
			slots[i] = h.capacity
		}
	}
	return slots
}

// idleGPUs holds the idle GPUs that have been reserved for ranks, so that a GPU counts once even if its machine has several names.
type idleGPUs map[gpuIdentity]bool

// take reserves idle GPUs, out of some of a host's, for up to n ranks. It returns for how many ranks it did.
func (taken idleGPUs) take(h *jobHost, gpus []GPU, n int, policy Policy) int {
	each := policy.gpusPerRank()
	var idle []gpuIdentity
	for _, g := range gpus {
		listed := len(h.gpuOrder()) == 0 || slices.ContainsFunc(h.gpuOrder(), g.isNamedBy)
		if id := h.identify(g); listed && !h.isBusy(g) && !taken[id] {
			idle = append(idle, id)
		}
	}
	if policy.GPUShare && len(idle) >= each {
		return n
	}
	n = min(n, len(idle)/each)
	for _, id := range idle[:n*each] {
		taken[id] = true
	}
	return n
}

// keep reserves the GPUs that a rank had before, and reports whether it can have them all again.
func (taken idleGPUs) keep(h *jobHost, former *Rank) bool {
	places := h.keptGPUs(former)
	for _, place := range places {
		taken[h.identify(h.usable.gpus[place])] = true
	}
	return places != nil
}
