package mapping

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/internal/text"
)

var errTooManyRanks = fmt.Errorf("filling every slot makes more than the limit of %d ranks; give -n", MaxRanks)

// A distributor chooses each rank's host in a job's first plan. It keeps its count of each host's ranks in jobHost.used.
type distributor struct {
	job      *job
	contacts []*jobHost // the hosts that may get a rank, and that the launcher therefore logs in to
	// trial is the distribution that chooseContacts made, if the slots of every host were known by then.
	trial     []rankPlace
	scattered bool // as in Plan
}

// A rankPlace says on which host a rank runs, and which program.
type rankPlace struct {
	host    *jobHost
	program int
	former  *Rank // the rank in the previous plan; once a replanner has finished, only if it stayed on its host
}

// chooseContacts finds the hosts that may get a rank, before any has been asked for its hardware, so that a small job
// need not log in to every host of a long list. It distributes the job over the fewest slots that each host can turn
// out to have. If the job fits those, then more slots can only move ranks to earlier hosts.
func (d *distributor) chooseContacts() error {
	// certain says that the trial gives each host the ranks that it will really get.
	certain := d.job.policy.PerUnit == 0 || !d.job.policy.withinHost()
	allKnown := true // every host's slots are declared
	for _, h := range d.job.hosts {
		slots, known := d.job.declaredSlots(h)
		allKnown = allKnown && known
		switch {
		case known:
		case d.job.policy.PerUnit > 0:
			slots = MaxRanks
		default:
			slots, certain = max(1, h.pinned), false
		}
		h.setCapacity(slots)
		h.quota = d.job.policy.PerUnit
		if h.excluded {
			h.capacity = 0
		}
		certain = certain && len(h.excludedGPUs) == 0
	}
	unneeded := func(h *jobHost) bool { return h.capacity == 0 }
	if d.job.contactAll {
		d.contacts = without(d.job.hosts, unneeded)
		return nil
	}
	var uncounted []*jobHost // hosts with excluded GPUs, which may turn out to have no slots at all
	for _, h := range d.job.hosts {
		if len(h.excludedGPUs) > 0 && h.capacity > 0 {
			h.capacity, uncounted = 0, append(uncounted, h)
		}
	}
	if certain || d.job.sized() {
		places, err := d.distribute(certain && d.job.oversubscribes())
		if err == nil {
			unneeded = func(h *jobHost) bool { return h.used == 0 }
		} else if certain {
			return err
		}
		if certain && allKnown {
			d.trial = places
		}
	}
	for _, h := range uncounted {
		h.capacity, h.used = 1, 1 // keeps it among the contacts
	}
	d.contacts = without(d.job.hosts, unneeded)
	return nil
}

// placeRanks returns each rank's host and program, once the hosts have been surveyed.
func (d *distributor) placeRanks() ([]rankPlace, error) {
	d.shrink()
	places := d.trial
	if places == nil || slices.ContainsFunc(d.contacts, func(h *jobHost) bool { return h.shortOfGPUs }) {
		var err error
		places, err = d.distribute(d.job.oversubscribes())
		if err != nil {
			return nil, err
		}
	}
	if len(places) < d.job.minRanks {
		return nil, fmt.Errorf("the job would have %s, but --min-ranks is %d", text.Plural(len(places), "rank"), d.job.minRanks)
	}
	if !d.job.sized() || !slices.ContainsFunc(d.contacts, func(h *jobHost) bool { return len(h.load) > 0 }) {
		return places, nil
	}
	places = d.avoidBusyHosts(len(places))
	if places != nil {
		return places, nil
	}
	return d.distribute(d.job.oversubscribes()) // restores the counts that avoidBusyHosts has changed
}

// shrink lowers the programs' sizes, the last first, until the job fits the slots or has reached its minimum.
func (d *distributor) shrink() {
	if d.job.minRanks == 0 || !d.job.sized() {
		return
	}
	asked, room := d.job.askedRanks(), 0
	for _, h := range d.contacts {
		room += d.job.rankLimit(h, d.job.oversubscribes())
	}
	excess := asked - max(room, d.job.minRanks, len(d.job.pins))
	if excess > 0 {
		d.job.noteSmallerSize(asked-excess, asked)
	}
	for i := len(d.job.programs) - 1; i >= 0 && excess > 0; i-- {
		fewer := min(excess, d.job.programs[i].ranks-1)
		d.job.programs[i].ranks, excess = d.job.programs[i].ranks-fewer, excess-fewer
	}
}

// distribute returns each rank's place, given the hosts' capacity and quota.
func (d *distributor) distribute(oversubscribe bool) ([]rankPlace, error) {
	for _, h := range d.job.hosts {
		h.used = h.pinned
		if err := d.job.checkRoom(h, d.job.pinSource()+" pins", oversubscribe); err != nil {
			return nil, err
		}
	}
	var places []rankPlace
	lists := map[*hostSlots]*listProgress{} // by the address of a list's first element, since programs share the slice
	for index, p := range d.job.programs {
		first, unpinned := len(places), p.ranks // p.ranks is 0 for a program that fills every slot
		for rank := first; rank < first+p.ranks && d.job.pins != nil; rank++ {
			if d.job.pins.hostOf(rank) != nil {
				unpinned--
			}
		}
		if p.ranks == 0 {
			unpinned = d.totalFreeSlots(p.hosts)
		}
		if first+max(p.ranks, unpinned) > MaxRanks {
			return nil, errTooManyRanks
		}
		if len(d.job.programs) > 1 && len(p.hosts) > 1 {
			if lists[&p.hosts[0]] == nil {
				lists[&p.hosts[0]] = &listProgress{hasRepeats: linesOf(p.hosts) != nil}
			}
			p.hosts = d.hostsNeeded(p.hosts, lists[&p.hosts[0]], unpinned, oversubscribe)
		}
		order, err := d.spread(p, unpinned, oversubscribe)
		if err != nil {
			return nil, d.inProgram(index, err)
		}
		places = slices.Grow(places, max(p.ranks, unpinned))
		for p.ranks == 0 || len(places) < first+p.ranks {
			h := d.job.pins.hostOf(len(places))
			if h == nil && len(order) == 0 {
				break
			}
			if h == nil {
				h, order = order[0], order[1:]
			}
			places = append(places, rankPlace{host: h, program: index})
		}
		if len(places) == first {
			return nil, d.inProgram(index, fmt.Errorf("no host has a free slot (%s)", d.job.describeHosts(p)))
		}
	}
	if n := len(d.job.pins); n > 0 && d.job.pins[n-1].Rank >= len(places) {
		return nil, d.job.pins[n-1].beyond(len(places))
	}
	return places, nil
}

// listProgress records how far the programs that share a list of hosts have filled it.
type listProgress struct {
	full       int // the number of hosts at its start that have no free slot
	hasRepeats bool
}

// hostsNeeded returns the part of a list over which spread would put n ranks, or else the whole list.
// It keeps many programs that share a long list from each going through all of it.
func (d *distributor) hostsNeeded(list []hostSlots, progress *listProgress, n int, oversubscribe bool) []hostSlots {
	if progress.hasRepeats {
		return list
	}
	for progress.full < len(list) && d.freeSlots(list[progress.full]) == 0 {
		progress.full++
	}
	rest, takes := list[progress.full:], d.freeSlots
	switch {
	case d.job.policy.PerUnit > 0:
	case len(rest) == 0 && oversubscribe:
		rest, takes = list, func(h hostSlots) int { return min(h.capacity, h.maxRanks()-h.used, 1) }
	case d.job.policy.MapBy == MapByNode:
		takes = func(h hostSlots) int { return min(d.freeSlots(h), 1) }
	}
	for i, h := range rest {
		n -= takes(h)
		if n <= 0 {
			return rest[:i+1]
		}
	}
	return list
}

// inProgram adds the program's number to an error, if the user gave several programs.
func (d *distributor) inProgram(index int, err error) error {
	if len(d.job.programs) == 1 || d.job.joining != nil {
		return err
	}
	return fmt.Errorf("program %d: %w", index+1, err)
}

// freeSlots returns how many more ranks the policy puts on a host without oversubscribing it.
func (d *distributor) freeSlots(h hostSlots) int {
	switch {
	case h.capacity == 0:
		return 0
	case d.job.policy.PerUnit > 0:
		return max(h.quota-h.used, 0)
	}
	return max(min(cmp.Or(h.limit, MaxRanks), h.capacity-h.used), 0)
}

func (d *distributor) totalFreeSlots(candidates []hostSlots) int {
	room := 0
	for _, h := range candidates {
		room += d.freeSlots(h)
	}
	return room
}

// spread returns the hosts of a program's n unpinned ranks, in rank order, and counts them as used.
func (d *distributor) spread(p program, n int, oversubscribe bool) ([]*jobHost, error) {
	room, counts := d.totalFreeSlots(p.hosts), make([]int, len(p.hosts))
	limit := d.freeSlots
	if n > room {
		limit = func(h hostSlots) int {
			if h.capacity == 0 {
				return 0
			}
			return h.maxRanks() - h.used
		}
		if d.job.policy.PerUnit > 0 || !oversubscribe {
			return nil, d.tooFewSlots(p, p.ranks-n+room)
		}
	}
	var order []*jobHost
	if d.job.policy.MapBy == MapByNode && d.job.policy.PerUnit == 0 {
		order = roundRobin(p.hosts, counts, n, limit)
	} else if lines := linesOf(p.hosts); lines != nil && d.job.policy.PerUnit == 0 {
		order = d.followLines(p.hosts, lines, counts, n)
		order = append(order, roundRobin(p.hosts, counts, n-len(order), limit)...)
	} else {
		left := n
		for i, h := range p.hosts {
			counts[i] = min(d.freeSlots(h), left)
			left -= counts[i]
		}
		roundRobin(p.hosts, counts, left, limit) // only for the counts, because each host's ranks stay consecutive
		order = make([]*jobHost, 0, n)
		for i, h := range p.hosts {
			for range counts[i] {
				order = append(order, h.jobHost)
			}
		}
	}
	if len(order) < n && !slices.ContainsFunc(p.hosts, func(h hostSlots) bool { return h.capacity > 0 }) {
		return nil, d.tooFewSlots(p, p.ranks-n)
	}
	if len(order) < n {
		return nil, fmt.Errorf("%s do not fit: max_slots allows %d, even with --oversubscribe", text.Plural(p.ranks, "rank"),
			p.ranks-n+len(order))
	}
	for i, h := range p.hosts {
		h.used += counts[i]
		if d.job.policy.PerUnit > 0 && h.used > h.capacity {
			cause := fmt.Sprintf("%d per %s puts", d.job.policy.PerUnit, d.job.policy.MapBy)
			if err := d.job.checkRoom(h.jobHost, cause, oversubscribe); err != nil {
				return nil, err
			}
		}
	}
	return order, nil
}

// roundRobin gives up to n ranks to the hosts, one to each in turn, and skips hosts that have reached their limit.
// It adds the ranks to counts, and returns their hosts in order.
func roundRobin(candidates []hostSlots, counts []int, n int, limit func(hostSlots) int) []*jobHost {
	if n == 0 {
		return nil
	}
	order, open := make([]*jobHost, 0, n), make([]int, len(candidates))
	for i := range open {
		open[i] = i
	}
	for len(order) < n && len(open) > 0 {
		stillOpen := open[:0]
		for _, i := range open {
			if len(order) < n && counts[i] < limit(candidates[i]) {
				counts[i]++
				order, stillOpen = append(order, candidates[i].jobHost), append(stillOpen, i)
			}
		}
		open = stillOpen
	}
	return order
}

func (d *distributor) tooFewSlots(p program, room int) error {
	if d.job.policy.PerUnit > 0 {
		return fmt.Errorf("%s do not fit: %d per %s on %s leaves room for %d",
			text.Plural(p.ranks, "rank"), d.job.policy.PerUnit, d.job.policy.MapBy, text.Plural(len(p.hosts), "host"), room)
	}
	return fmt.Errorf("%s asked for, but only %s (%s); %s",
		text.Plural(p.ranks, "rank"), text.Plural(room, "free slot"), d.job.describeHosts(p), slotRemedy)
}
