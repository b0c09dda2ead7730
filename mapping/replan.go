package mapping

import (
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A replanner chooses each rank's host when a job restarts. It leaves the ranks of the previous plan where they were if it can.
type replanner struct {
	job         *job
	formerHosts []*jobHost // parallel to the previous plan's Hosts; nil for a host that is not contacted this time
	reserved    idleGPUs
}

// newReplanner finds the hosts of the previous plan, and records on each the GPUs that were given out there.
// The contacts must have their nodes. The surveyor then prefers those GPUs.
func newReplanner(j *job, contacts []*jobHost) *replanner {
	known := newHostIndex(contacts)
	formerHosts := make([]*jobHost, len(j.previous.Hosts))
	for i, former := range j.previous.Hosts {
		formerHosts[i] = known.exact(former.Name, former.Port)
	}
	for _, r := range j.previous.Ranks {
		if h := formerHosts[r.Host]; h != nil {
			h.hadRanks, h.formerGPUs = true, append(h.formerGPUs, h.indexesNow(r.GPUs)...)
		}
	}
	return &replanner{job: j, formerHosts: formerHosts, reserved: idleGPUs{}}
}

// indexesNow returns the present indexes of GPUs of an earlier plan.
func (h *jobHost) indexesNow(gpus []GPU) []int {
	var indexes []int
	for _, g := range gpus {
		if g.UUID == "" || h.Machine == nil {
			indexes = append(indexes, g.Index)
		} else if i := slices.IndexFunc(h.Machine.GPUs, func(now topology.GPU) bool { return now.UUID == g.UUID }); i >= 0 {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// placeRanks returns each rank's host and program, once the hosts have been surveyed.
func (r *replanner) placeRanks() ([]rankPlace, error) {
	places := r.formerPlaces()
	if n := len(r.job.pins); n > len(places) {
		return nil, r.job.pins[n-1].beyond(len(places))
	}
	for _, h := range r.job.hosts {
		h.used = h.pinned
		if err := r.job.checkRoom(h, r.job.pinSource()+" pins", r.job.oversubscribes() && h.capacity > 0); err != nil {
			return nil, err
		}
	}
	for rank := range r.job.pins {
		places[rank].host = r.job.pins.hostOf(rank)
	}
	// In order of preference, a rank gets the GPUs that it had, other idle GPUs of its host, idle GPUs of a spare host,
	// idle GPUs of any host, or any free slot.
	r.keepHosts(places, r.reserved.keep)
	r.keepHosts(places, func(h *jobHost, _ *Rank) bool { return r.reserveIdleGPUs(h) })
	r.moveRanks(places, false, func(h *jobHost) bool { return !h.hadRanks && r.reserveIdleGPUs(h) })
	r.moveRanks(places, false, r.reserveIdleGPUs)
	r.moveRanks(places, false, func(*jobHost) bool { return true })
	for r.job.oversubscribes() {
		served := map[*jobHost]bool{} // each pass gives a host at most one extra rank
		r.moveRanks(places, true, func(h *jobHost) bool {
			first := !served[h]
			served[h] = true
			return first
		})
		if len(served) == 0 {
			break
		}
	}
	for rank, place := range places {
		if place.former != nil && r.formerHosts[place.former.Host] != place.host {
			places[rank].former = nil
		}
	}
	return r.dropUnplaced(places)
}

// formerPlaces returns a place for each rank that the job is to have. Each has its former rank, if any, but no host yet.
func (r *replanner) formerPlaces() []rankPlace {
	var places []rankPlace
	former := r.job.previous.Ranks
	for index, program := range r.job.programs {
		first := len(places)
		for ; len(former) > 0 && former[0].Program == index; former = former[1:] {
			if program.ranks == 0 || len(places) < first+program.ranks {
				places = append(places, rankPlace{program: index, former: &former[0]})
			}
		}
		for len(places) < first+max(program.ranks, 1) {
			places = append(places, rankPlace{program: index})
		}
	}
	return places
}

// keepHosts gives each rank that has no host yet its former host, if that has room and accepts returns true.
func (r *replanner) keepHosts(places []rankPlace, accepts func(h *jobHost, former *Rank) bool) {
	for rank, place := range places {
		if place.host != nil || place.former == nil {
			continue
		}
		h := r.formerHosts[place.former.Host]
		if h != nil && h.used < r.job.rankLimit(h, r.job.oversubscribes()) && accepts(h, place.former) {
			places[rank].host = h
			h.used++
		}
	}
}

// reserveIdleGPUs reserves idle GPUs of a host for one more rank, and reports whether it could. A host without GPUs always can.
func (r *replanner) reserveIdleGPUs(h *jobHost) bool {
	return len(h.usable.gpus) == 0 || r.reserved.take(h, h.usable.gpus, 1, r.job.policy) == 1
}

// moveRanks gives each rank that has no host yet the first of its program's hosts that has room and for which accepts returns true.
func (r *replanner) moveRanks(places []rankPlace, oversubscribe bool, accepts func(*jobHost) bool) {
	next := make([]int, len(r.job.programs))
	for rank := range places {
		place := &places[rank]
		hosts := r.job.programs[place.program].hosts
		for i := &next[place.program]; place.host == nil && *i < len(hosts); {
			h := hosts[*i].jobHost
			// A rank that had a GPU needs a host with GPUs, and a rank that had none needs a host without.
			fits := h.hostSurvey != nil && (place.former == nil || (len(place.former.GPUs) > 0) == (len(h.usable.gpus) > 0))
			if fits && h.used < r.job.rankLimit(h, oversubscribe) && accepts(h) {
				place.host = h
				h.used++
			} else {
				*i++
			}
		}
	}
}

// dropUnplaced removes the ranks that have no host, or returns an error if the job may not shrink that far.
func (r *replanner) dropUnplaced(places []rankPlace) ([]rankPlace, error) {
	unplaced := func(place rankPlace) bool { return place.host == nil }
	asked, first := len(places), slices.IndexFunc(places, unplaced)
	if first < 0 {
		return places, nil
	}
	places = slices.DeleteFunc(places, unplaced)
	short := fmt.Sprintf("the healthy hosts and GPUs have room for %d of %s", len(places), text.Plural(asked, "rank"))
	switch {
	case r.job.minRanks == 0:
		return nil, fmt.Errorf("%s; list more hosts, or let the job shrink with --min-ranks", short)
	case len(places) < r.job.minRanks:
		return nil, fmt.Errorf("%s, and --min-ranks is %d; list more hosts", short, r.job.minRanks)
	case first < len(r.job.pins):
		return nil, fmt.Errorf("%s, and to shrink the job would renumber ranks that %s pins", short, r.job.fileName)
	}
	for index := range r.job.programs {
		if !slices.ContainsFunc(places, func(place rankPlace) bool { return place.program == index }) {
			return nil, fmt.Errorf("%s, and none for program %d; list more hosts", short, index+1)
		}
	}
	r.job.noteSmallerSize(len(places), asked)
	return places, nil
}

// keptGPUs returns the positions, among the usable GPUs, of those that a rank had, or nil if it cannot have them all again.
func (h *jobHost) keptGPUs(former *Rank) []int {
	positions := make([]int, len(former.GPUs))
	for i, g := range former.GPUs {
		positions[i] = slices.IndexFunc(h.usable.gpus, g.same)
		if positions[i] < 0 || h.isBusy(h.usable.gpus[positions[i]]) {
			return nil
		}
	}
	return positions
}

// same reports whether two GPUs of different plans are one. The index may differ, as it does when an earlier GPU leaves the bus.
func (g GPU) same(other GPU) bool {
	return g.UUID == other.UUID && (g.UUID != "" || g.Index == other.Index)
}
