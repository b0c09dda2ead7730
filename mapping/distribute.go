package mapping

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

var errTooManyRanks = fmt.Errorf("filling every slot makes more than the limit of %d ranks; give -n", MaxRanks)

// contacts returns the hosts that may get a rank. It tries the job on the fewest slots that each host can turn
// out to have: if that fits, then more slots only move ranks to earlier hosts.
// If every host's slots are known, the trial is final and its places are returned too.
func (j *job) contacts() (hosts []*jobHost, final []rankPlace, err error) {
	certain, allKnown := j.policy.PerUnit == 0 || !j.policy.withinHost(), true
	for _, h := range j.hosts {
		slots, known := j.declaredSlots(h)
		switch allKnown = allKnown && known; {
		case known:
		case j.policy.PerUnit > 0:
			slots = MaxRanks
		default:
			slots, certain = max(1, h.pinned), false
		}
		h.setCapacity(slots)
		h.quota = j.policy.PerUnit
		if h.excluded {
			h.capacity = 0
		}
		certain = certain && len(h.excludedGPUs) == 0
	}
	idle := func(h *jobHost) bool { return h.capacity == 0 }
	if j.contactAll {
		return without(j.hosts, idle), nil, nil
	}
	var uncounted []*jobHost // they may turn out to have no slots at all
	for _, h := range j.hosts {
		if len(h.excludedGPUs) > 0 && h.capacity > 0 {
			h.capacity, uncounted = 0, append(uncounted, h)
		}
	}
	if certain || j.sized() {
		places, err := j.distribute(certain && j.oversubscribes())
		if err == nil {
			idle = func(h *jobHost) bool { return h.used == 0 }
		} else if certain {
			return nil, nil, err
		}
		if certain && allKnown {
			final = places
		}
	}
	for _, h := range uncounted {
		h.capacity, h.used = 1, 1
	}
	return without(j.hosts, idle), final, nil
}

// without returns the hosts that are not idle, and copies the list only if some are.
func without(hosts []*jobHost, idle func(*jobHost) bool) []*jobHost {
	if !slices.ContainsFunc(hosts, idle) {
		return hosts
	}
	return slices.DeleteFunc(slices.Clone(hosts), idle)
}

// declaredSlots returns a host's slots if they do not depend on its hardware.
func (j *job) declaredSlots(h *jobHost) (slots int, known bool) {
	switch {
	case h.Slots != 0:
		return max(h.Slots, 0), true
	case j.policy.NoGPU:
	case len(h.gpuOrder()) > 0:
		return max(len(h.gpuOrder())/j.policy.gpusPerRank(), 1), true
	case j.declaredGPUs(h) > 0:
		return max(j.declaredGPUs(h)/j.policy.gpusPerRank(), 1), true
	}
	return 0, false
}

func (h *jobHost) setCapacity(slots int) {
	h.capacity = min(max(slots, h.listed), h.ceiling())
}

// ceiling is the most ranks that a host takes when oversubscribed.
func (h *jobHost) ceiling() int { return cmp.Or(h.MaxSlots, MaxRanks) }

func (j *job) oversubscribes() bool { return j.policy.Oversubscribe || j.implicit }

// rankPlace is where a rank runs, and what.
type rankPlace struct {
	host    *jobHost
	program int
	former  *Rank // what it was in the previous plan, if anything
}

// distribute returns each rank's place, given the hosts' capacity and quota.
func (j *job) distribute(oversubscribe bool) ([]rankPlace, error) {
	for _, h := range j.hosts {
		h.used = h.pinned
		if err := j.checkRoom(h, j.pinner()+" pins", oversubscribe); err != nil {
			return nil, err
		}
	}
	var places []rankPlace
	lists := map[*hostSlots]*listProgress{}
	for index, p := range j.programs {
		first, free := len(places), p.ranks
		for rank := first; rank < first+p.ranks && j.pins != nil; rank++ {
			if j.pinnedHost(rank) != nil {
				free--
			}
		}
		if p.ranks == 0 {
			free = j.room(p.hosts)
		}
		if first+max(p.ranks, free) > MaxRanks {
			return nil, errTooManyRanks
		}
		if len(j.programs) > 1 && len(p.hosts) > 1 {
			if lists[&p.hosts[0]] == nil {
				lists[&p.hosts[0]] = &listProgress{hasRepeats: linesOf(p.hosts) != nil}
			}
			p.hosts = j.hostsNeeded(p.hosts, lists[&p.hosts[0]], free, oversubscribe)
		}
		order, err := j.spread(p, free, oversubscribe)
		if err != nil {
			return nil, j.inProgram(index, err)
		}
		places = slices.Grow(places, max(p.ranks, free))
		for p.ranks == 0 || len(places) < first+p.ranks {
			h := j.pinnedHost(len(places))
			if h == nil && len(order) == 0 {
				break
			}
			if h == nil {
				h, order = order[0], order[1:]
			}
			places = append(places, rankPlace{host: h, program: index})
		}
		if len(places) == first {
			return nil, j.inProgram(index, fmt.Errorf("no host has a free slot (%s)", j.describeHosts(p)))
		}
	}
	if n := len(j.pins); n > 0 && j.pins[n-1].rank >= len(places) {
		return nil, j.pins[n-1].beyond(len(places))
	}
	return places, nil
}

// listProgress is how far the programs that share a list of hosts have got through it.
type listProgress struct {
	full       int // so many hosts at its start have no free slot
	hasRepeats bool
}

// hostsNeeded returns the part of a list over which spread would put n ranks, or else the whole list.
// It keeps many programs that share a long list from each going through all of it.
func (j *job) hostsNeeded(list []hostSlots, progress *listProgress, n int, oversubscribe bool) []hostSlots {
	if progress.hasRepeats {
		return list
	}
	for progress.full < len(list) && j.free(list[progress.full]) == 0 {
		progress.full++
	}
	rest, takes := list[progress.full:], j.free
	switch {
	case j.policy.PerUnit > 0:
	case len(rest) == 0 && oversubscribe:
		rest, takes = list, func(h hostSlots) int { return min(h.capacity, h.ceiling()-h.used, 1) }
	case j.policy.MapBy == MapByNode:
		takes = func(h hostSlots) int { return min(j.free(h), 1) }
	}
	for i, h := range rest {
		n -= takes(h)
		if n <= 0 {
			return rest[:i+1]
		}
	}
	return list
}

func (j *job) inProgram(index int, err error) error {
	if len(j.programs) == 1 || j.joining != nil {
		return err
	}
	return fmt.Errorf("program %d: %w", index+1, err)
}

// free is how many more ranks the policy puts on a host without oversubscribing it.
func (j *job) free(h hostSlots) int {
	switch {
	case h.capacity == 0:
		return 0
	case j.policy.PerUnit > 0:
		return max(h.quota-h.used, 0)
	}
	return max(min(cmp.Or(h.limit, MaxRanks), h.capacity-h.used), 0)
}

func (j *job) room(offered []hostSlots) int {
	room := 0
	for _, h := range offered {
		room += j.free(h)
	}
	return room
}

// spread returns the hosts of a program's n unpinned ranks, in rank order, and counts them as used.
func (j *job) spread(p program, n int, oversubscribe bool) ([]*jobHost, error) {
	room, counts := j.room(p.hosts), make([]int, len(p.hosts))
	limit := j.free
	if n > room {
		limit = func(h hostSlots) int {
			if h.capacity == 0 {
				return 0
			}
			return h.ceiling() - h.used
		}
		if j.policy.PerUnit > 0 || !oversubscribe {
			return nil, j.tooFewSlots(p, p.ranks-n+room)
		}
	}
	var order []*jobHost
	if j.policy.MapBy == MapByNode && j.policy.PerUnit == 0 {
		order = deal(p.hosts, counts, n, limit)
	} else if lines := linesOf(p.hosts); lines != nil && j.policy.PerUnit == 0 {
		order = j.followLines(p.hosts, lines, counts, n)
		order = append(order, deal(p.hosts, counts, n-len(order), limit)...)
	} else {
		left := n
		for i, h := range p.hosts {
			counts[i] = min(j.free(h), left)
			left -= counts[i]
		}
		deal(p.hosts, counts, left, limit)
		order = make([]*jobHost, 0, n)
		for i, h := range p.hosts {
			for range counts[i] {
				order = append(order, h.jobHost)
			}
		}
	}
	if len(order) < n && !slices.ContainsFunc(p.hosts, func(h hostSlots) bool { return h.capacity > 0 }) {
		return nil, j.tooFewSlots(p, p.ranks-n)
	}
	if len(order) < n {
		return nil, fmt.Errorf("%s do not fit: max_slots allows %d, even with --oversubscribe", plural(p.ranks, "rank"), p.ranks-n+len(order))
	}
	for i, h := range p.hosts {
		if h.used += counts[i]; j.policy.PerUnit > 0 && h.used > h.capacity {
			if err := j.checkRoom(h.jobHost, fmt.Sprintf("%d per %s puts", j.policy.PerUnit, j.policy.MapBy), oversubscribe); err != nil {
				return nil, err
			}
		}
	}
	return order, nil
}

// deal adds up to n to counts, one a host in turn, skipping those at their limit. It returns the hosts in that order.
func deal(offered []hostSlots, counts []int, n int, limit func(hostSlots) int) []*jobHost {
	if n == 0 {
		return nil
	}
	order, open := make([]*jobHost, 0, n), make([]int, len(offered))
	for i := range open {
		open[i] = i
	}
	for len(order) < n && len(open) > 0 {
		stillOpen := open[:0]
		for _, i := range open {
			if len(order) < n && counts[i] < limit(offered[i]) {
				counts[i]++
				order, stillOpen = append(order, offered[i].jobHost), append(stillOpen, i)
			}
		}
		open = stillOpen
	}
	return order
}

func (j *job) checkRoom(h *jobHost, cause string, oversubscribe bool) error {
	switch {
	case h.used <= h.capacity:
		return nil
	case h.used > h.ceiling():
		return fmt.Errorf("%s %s on %s, which has max_slots=%d", cause, plural(h.used, "rank"), h.Host, h.ceiling())
	case !oversubscribe:
		return fmt.Errorf("%s %s on %s, which has %s; %s", cause, plural(h.used, "rank"), h.Host, j.describeSlots(h), slotRemedy)
	}
	return nil
}

const slotRemedy = "add slots, or use --oversubscribe (with --gpu-share or --no-gpu if GPUs are too few)"

func (j *job) tooFewSlots(p program, room int) error {
	if j.policy.PerUnit > 0 {
		return fmt.Errorf("%s do not fit: %d per %s on %s leaves room for %d",
			plural(p.ranks, "rank"), j.policy.PerUnit, j.policy.MapBy, plural(len(p.hosts), "host"), room)
	}
	return fmt.Errorf("%s asked for, but only %s (%s); %s", plural(p.ranks, "rank"), plural(room, "free slot"), j.describeHosts(p), slotRemedy)
}

func (j *job) describeHosts(p program) string {
	const shown = 3
	var described []string
	for _, h := range p.hosts[:min(len(p.hosts), shown)] {
		described = append(described, fmt.Sprintf("%s has %s", h.Host, j.describeSlots(h.jobHost)))
	}
	if len(p.hosts) > shown {
		described = append(described, "and "+plural(len(p.hosts)-shown, "more host"))
	}
	return strings.Join(described, "; ")
}

// describeSlots also says where a count that the user did not write came from.
func (j *job) describeSlots(h *jobHost) string {
	slots := plural(h.capacity, "slot")
	switch {
	case h.excluded:
		return "no slots, as it is excluded"
	case h.hostSurvey != nil && h.shortOfGPUs:
		return slots + " for its " + plural(len(h.usable.gpus), "GPU") + h.usable.caveat()
	case h.Slots != 0 || h.MaxSlots == h.capacity:
		return slots
	case len(h.gpuOrder()) > 0 && !j.policy.NoGPU:
		return slots + " for its gpu_order"
	case j.declaredGPUs(h) > 0 && !j.policy.NoGPU:
		return slots + " for its " + plural(j.declaredGPUs(h), "GPU")
	case h.hostSurvey == nil || h.Machine == nil:
		return slots
	case len(h.usable.gpus) > 0:
		return slots + " for its " + plural(len(h.usable.gpus), "GPU") + h.usable.caveat()
	}
	threads := j.policy.countsThreads()
	return slots + " for its " + plural(len(coresOf(h.Machine, threads)), coreNoun(threads)) + h.usable.caveat()
}
