package mapping

import (
	"cmp"
	"slices"
)

// A hostfileLine stands for one line of a hostfile in which hosts are repeated. It lets ranks fill the host with the
// given index, among a program's hosts, until upTo of its slots are used.
type hostfileLine struct{ host, upTo int }

// linesOf returns a hostfile's lines in order if any of them repeats a host, and otherwise nil.
func linesOf(candidates []hostSlots) []hostfileLine {
	if !slices.ContainsFunc(candidates, func(h hostSlots) bool { return h.Repeats() != nil }) {
		return nil
	}
	type repeat struct {
		hostfileLine
		place int
	}
	var repeats []repeat
	firsts := make([]hostfileLine, len(candidates))
	for i, h := range candidates {
		upTo, slots := MaxRanks, cmp.Or(h.limit, h.Slots)
		for _, r := range slices.Backward(h.Repeats()) {
			repeats = append(repeats, repeat{hostfileLine{i, upTo}, r.Place})
			slots -= r.Slots
			upTo = slots
		}
		firsts[i] = hostfileLine{i, upTo}
	}
	slices.SortFunc(repeats, func(a, b repeat) int { return a.place - b.place })
	var lines []hostfileLine
	for _, r := range repeats {
		before := max(min(r.place-len(lines), len(firsts)), 0)
		lines, firsts = append(append(lines, firsts[:before]...), r.hostfileLine), firsts[before:]
	}
	return append(lines, firsts...)
}

// followLines gives up to n ranks to the hosts, line by line. It adds the ranks to counts, and returns their hosts in order.
func (d *distributor) followLines(candidates []hostSlots, lines []hostfileLine, counts []int, n int) []*jobHost {
	var order []*jobHost
	for _, l := range lines {
		h := candidates[l.host]
		for len(order) < n && counts[l.host] < min(d.freeSlots(h), l.upTo-h.used) {
			counts[l.host]++
			order = append(order, h.jobHost)
		}
	}
	return order
}
