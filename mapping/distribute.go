package mapping

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

var errTooManyRanks = fmt.Errorf("filling every slot makes more than the limit of %d ranks; give -n", MaxRanks)

// contacts returns the sites that may get a rank. It tries the job on the fewest slots that each site can turn
// out to have: if that fits, then more slots only move ranks to earlier sites.
// If every site's slots are known, the trial is final and its berths are returned too.
func (j *job) contacts() (sites []*site, final []berth, err error) {
	certain, allKnown := j.policy.PerUnit == 0 || !j.policy.withinHost(), true
	for _, s := range j.sites {
		slots, known := j.declaredSlots(s)
		switch allKnown = allKnown && known; {
		case known:
		case j.policy.PerUnit > 0:
			slots = MaxRanks
		default:
			slots, certain = max(1, s.pinned), false
		}
		s.setCapacity(slots)
		s.quota = j.policy.PerUnit
	}
	idle := func(s *site) bool { return s.capacity == 0 }
	if certain || j.sized() {
		berths, err := j.distribute(certain && j.oversubscribes())
		if err == nil {
			idle = func(s *site) bool { return s.used == 0 }
		} else if certain {
			return nil, nil, err
		}
		if certain && allKnown {
			final = berths
		}
	}
	return without(j.sites, idle), final, nil
}

// without returns the sites that are not idle, and copies the list only if some are.
func without(sites []*site, idle func(*site) bool) []*site {
	if !slices.ContainsFunc(sites, idle) {
		return sites
	}
	return slices.DeleteFunc(slices.Clone(sites), idle)
}

// declaredSlots returns a site's slots if they do not depend on its hardware.
func (j *job) declaredSlots(s *site) (slots int, known bool) {
	switch {
	case s.Slots != 0:
		return max(s.Slots, 0), true
	case j.policy.NoGPU:
	case len(s.gpuOrder()) > 0:
		return max(len(s.gpuOrder())/j.policy.gpusPerRank(), 1), true
	case j.declaredGPUs(s) > 0:
		return max(j.declaredGPUs(s)/j.policy.gpusPerRank(), 1), true
	}
	return 0, false
}

func (s *site) setCapacity(slots int) {
	s.capacity = min(max(slots, s.listed), s.ceiling())
}

// ceiling is the most ranks that a site takes when oversubscribed.
func (s *site) ceiling() int { return cmp.Or(s.MaxSlots, MaxRanks) }

func (j *job) oversubscribes() bool { return j.policy.Oversubscribe || j.implicit }

// berth is where a rank runs, and what.
type berth struct {
	site    *site
	program int
}

// distribute returns each rank's berth, given the sites' capacity and quota.
func (j *job) distribute(oversubscribe bool) ([]berth, error) {
	for _, s := range j.sites {
		s.used = s.pinned
		if err := j.checkRoom(s, "the mapping file pins", oversubscribe); err != nil {
			return nil, err
		}
	}
	var berths []berth
	for index, p := range j.programs {
		first, free := len(berths), p.ranks
		for rank := first; rank < first+p.ranks && j.pins != nil; rank++ {
			if j.pinnedSite(rank) != nil {
				free--
			}
		}
		if p.ranks == 0 {
			free = j.room(p.seats)
		}
		if first+max(p.ranks, free) > MaxRanks {
			return nil, errTooManyRanks
		}
		order, err := j.spread(p, free, oversubscribe)
		if err != nil {
			return nil, j.inProgram(index, err)
		}
		berths = slices.Grow(berths, max(p.ranks, free))
		for p.ranks == 0 || len(berths) < first+p.ranks {
			s := j.pinnedSite(len(berths))
			if s == nil && len(order) == 0 {
				break
			}
			if s == nil {
				s, order = order[0], order[1:]
			}
			berths = append(berths, berth{s, index})
		}
		if len(berths) == first {
			return nil, j.inProgram(index, errors.New("no host has a free slot"))
		}
	}
	if n := len(j.pins); n > 0 && j.pins[n-1].rank >= len(berths) {
		return nil, j.pins[n-1].beyond(len(berths))
	}
	return berths, nil
}

func (j *job) inProgram(index int, err error) error {
	if len(j.programs) == 1 {
		return err
	}
	return fmt.Errorf("program %d: %w", index+1, err)
}

// free is how many more ranks the policy puts on a seat without oversubscribing it.
func (j *job) free(s seat) int {
	switch {
	case s.capacity == 0:
		return 0
	case j.policy.PerUnit > 0:
		return max(s.quota-s.used, 0)
	}
	return max(min(cmp.Or(s.limit, MaxRanks), s.capacity-s.used), 0)
}

func (j *job) room(seats []seat) int {
	room := 0
	for _, s := range seats {
		room += j.free(s)
	}
	return room
}

// spread returns the sites of a program's n unpinned ranks, in rank order, and counts them as used.
func (j *job) spread(p program, n int, oversubscribe bool) ([]*site, error) {
	room, counts := j.room(p.seats), make([]int, len(p.seats))
	limit := j.free
	if n > room {
		limit = func(s seat) int {
			if s.capacity == 0 {
				return 0
			}
			return s.ceiling() - s.used
		}
		if j.policy.PerUnit > 0 || !oversubscribe {
			return nil, j.tooFewSlots(p, p.ranks-n+room)
		}
	}
	var order []*site
	if j.policy.MapBy == MapByNode && j.policy.PerUnit == 0 {
		order = deal(p.seats, counts, n, limit)
	} else {
		left := n
		for i, s := range p.seats {
			counts[i] = min(j.free(s), left)
			left -= counts[i]
		}
		deal(p.seats, counts, left, limit)
		order = make([]*site, 0, n)
		for i, s := range p.seats {
			for range counts[i] {
				order = append(order, s.site)
			}
		}
	}
	if len(order) < n {
		return nil, fmt.Errorf("%s do not fit: max_slots allows %d, even with --oversubscribe", plural(p.ranks, "rank"), p.ranks-n+len(order))
	}
	for i, s := range p.seats {
		if s.used += counts[i]; j.policy.PerUnit > 0 && s.used > s.capacity {
			if err := j.checkRoom(s.site, fmt.Sprintf("%d per %s puts", j.policy.PerUnit, j.policy.MapBy), oversubscribe); err != nil {
				return nil, err
			}
		}
	}
	return order, nil
}

// deal adds up to n to counts, one a seat in turn, skipping those at their limit. It returns the sites in that order.
func deal(seats []seat, counts []int, n int, limit func(seat) int) []*site {
	if n == 0 {
		return nil
	}
	order, open := make([]*site, 0, n), make([]int, len(seats))
	for i := range open {
		open[i] = i
	}
	for len(order) < n && len(open) > 0 {
		stillOpen := open[:0]
		for _, i := range open {
			if len(order) < n && counts[i] < limit(seats[i]) {
				counts[i]++
				order, stillOpen = append(order, seats[i].site), append(stillOpen, i)
			}
		}
		open = stillOpen
	}
	return order
}

func (j *job) checkRoom(s *site, cause string, oversubscribe bool) error {
	switch {
	case s.used <= s.capacity:
		return nil
	case s.used > s.ceiling():
		return fmt.Errorf("%s %s on %s, which has max_slots=%d", cause, plural(s.used, "rank"), s.Host, s.ceiling())
	case !oversubscribe:
		return fmt.Errorf("%s %s on %s, which has %s; %s", cause, plural(s.used, "rank"), s.Host, j.describeSlots(s), slotRemedy)
	}
	return nil
}

const slotRemedy = "add slots, or use --oversubscribe (with --gpu-share or --no-gpu if GPUs are too few)"

func (j *job) tooFewSlots(p program, room int) error {
	if j.policy.PerUnit > 0 {
		return fmt.Errorf("%s do not fit: %d per %s on %s leaves room for %d",
			plural(p.ranks, "rank"), j.policy.PerUnit, j.policy.MapBy, plural(len(p.seats), "host"), room)
	}
	const shown = 3
	var hosts []string
	for _, s := range p.seats[:min(len(p.seats), shown)] {
		hosts = append(hosts, fmt.Sprintf("%s has %s", s.Host, j.describeSlots(s.site)))
	}
	if len(p.seats) > shown {
		hosts = append(hosts, "and "+plural(len(p.seats)-shown, "more host"))
	}
	return fmt.Errorf("%s asked for, but only %s (%s); %s",
		plural(p.ranks, "rank"), plural(room, "free slot"), strings.Join(hosts, "; "), slotRemedy)
}

// describeSlots also says where a count that the user did not write came from.
func (j *job) describeSlots(s *site) string {
	slots := plural(s.capacity, "slot")
	switch {
	case s.Slots != 0 || s.MaxSlots == s.capacity:
		return slots
	case len(s.gpuOrder()) > 0 && !j.policy.NoGPU:
		return slots + " for its gpu_order"
	case j.declaredGPUs(s) > 0 && !j.policy.NoGPU:
		return slots + " for its " + plural(j.declaredGPUs(s), "GPU")
	case s.contact == nil || s.Machine == nil:
		return slots
	case len(s.stock.gpus) > 0:
		return slots + " for its " + plural(len(s.stock.gpus), "GPU") + s.stock.caveat()
	}
	return slots + " for its " + plural(len(s.Machine.Cores), "core") + s.stock.caveat()
}
