package mapping

import (
	"cmp"
	"slices"
)

// renumber sorts each program's places into the order of the policy's RankBy. A restart keeps the numbers that it has.
func renumber(j *job, places []rankPlace, cache *domainCache) {
	if j.policy.RankBy == "" || j.previous != nil {
		return
	}
	type turn struct {
		rankPlace
		round int // ranks are numbered round by round, and host by host within a round
	}
	type hostProgram struct{ host, program int }
	turns, placed := make([]turn, len(places)), map[hostProgram]int{}
	for i, place := range places {
		key := hostProgram{place.host.index, place.program}
		before, domains := placed[key], len(cache.mapped(place.host))
		turns[i].rankPlace, placed[key] = place, before+1
		switch {
		case j.policy.RankBy == RankByNode:
			turns[i].round = before
		case j.policy.RankBy != RankBySpan || domains == 0:
		case j.policy.PerUnit > 0:
			turns[i].round = before % j.policy.PerUnit
		default:
			turns[i].round = before / domains
		}
	}
	slices.SortStableFunc(turns, func(a, b turn) int {
		return cmp.Or(a.program-b.program, a.round-b.round, a.host.index-b.host.index)
	})
	for i, t := range turns {
		places[i] = t.rankPlace
	}
}

// ofRanks returns, for each of a host's local ranks, the index of the mapped domain that it is in. ranks are all the job's.
func (c *domainCache) ofRanks(h *jobHost, ranks []Rank, domains int) []int {
	if domains == 0 {
		return nil
	}
	type position struct{ program, round, domain int }
	positions, filled := make([]position, len(h.ranks)), make([]int, domains)
	for local, rank := range h.ranks {
		domain := local / max(c.policy.PerUnit, 1) % domains
		positions[local] = position{ranks[rank].Program, filled[domain], domain}
		filled[domain]++
	}
	switch by := c.policy.RankBy; {
	case by == RankByFill:
		slices.SortStableFunc(positions, func(a, b position) int { return cmp.Or(a.program-b.program, a.domain-b.domain) })
	case by == RankBySpan || isDomain(string(by)):
		slices.SortStableFunc(positions, func(a, b position) int { return cmp.Or(a.program-b.program, a.round-b.round) })
	}
	domainOf := make([]int, len(positions))
	for local, s := range positions {
		domainOf[local] = s.domain
	}
	return domainOf
}
