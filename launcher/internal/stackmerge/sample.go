package stackmerge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

const (
	// A rank is a straggler if its share of waiting is at most stragglerShare, or is delayedShare below the median. The second test
	// is needed because in real training even the slowest rank spends time in collectives. In both cases some other rank must wait
	// for at least delayedShare.
	stragglerShare = 0.1
	delayedShare   = 0.3
	// maxRows is the most ranks that get a row each. In a larger job, ranks with similar shares are put in one row.
	maxRows = 16
)

// A Sample counts where each rank is over many inspections. The zero value is ready to use.
type Sample struct {
	Inspections int
	ranks       []*tally
}

// A tally holds one rank's counts.
type tally struct {
	rank              *rankStack
	withStack, waited int
	locations         map[string]int
}

// Add counts the result of one inspection. If the number of ranks has changed, the counts start again.
func (s *Sample) Add(res Result) {
	if len(s.ranks) != len(res.ranks) {
		*s = Sample{}
		for range res.ranks {
			s.ranks = append(s.ranks, &tally{locations: map[string]int{}})
		}
	}
	s.Inspections++
	for i, r := range res.ranks {
		t := s.ranks[i]
		t.rank = r
		frame, hasFrame := r.mainFrame()
		if !hasFrame {
			continue
		}
		t.withStack++
		// Without a GPU, a backward pass that is in no collective is computing.
		if r.wait.kind > maybeWaiting || r.wait.kind == maybeWaiting && r.HasGPU {
			t.waited++
			t.locations[r.wait.call]++
		} else {
			t.locations[describeBriefly(frame)]++
		}
	}
}

func (t *tally) share() float64 { return float64(t.waited) / float64(max(t.withStack, 1)) }

// WaitingShare returns the share of the inspections in which the rank at an index waited. ok is false if it never had a stack.
func (s *Sample) WaitingShare(index int) (share float64, ok bool) {
	return s.ranks[index].share(), s.ranks[index].withStack > 0
}

func (s *Sample) stragglers() (slow, delayed []*tally) {
	var all []float64
	for _, t := range s.ranks {
		all = append(all, t.share())
	}
	slices.Sort(all)
	for _, t := range s.ranks {
		switch {
		case t.withStack > 0 && t.share() <= max(stragglerShare, all[len(all)/2]-delayedShare):
			slow = append(slow, t)
		case t.share() >= delayedShare:
			delayed = append(delayed, t)
		}
	}
	if delayed == nil {
		return nil, nil
	}
	return slow, delayed
}

// Stragglers returns the numbers of the ranks that wait far less than others.
func (s *Sample) Stragglers() []int {
	slow, _ := s.stragglers()
	return rankNumbers(ranksOf(slow))
}

// Sentence names the stragglers.
func (s *Sample) Sentence() string {
	slow, delayed := s.stragglers()
	if slow == nil {
		return fmt.Sprintf("no rank stands out in %d inspections", s.Inspections)
	}
	how := "never waited in"
	if slices.ContainsFunc(slow, func(t *tally) bool { return t.waited > 0 }) {
		how = "waited in only " + formatShares(slow) + " of"
	}
	return fmt.Sprintf("%s %s %d inspections, being mostly in %s; %s waited %s of the time",
		nameRanks(ranksOf(slow), true), how, s.Inspections, commonestLocation(slow), nameRanks(ranksOf(delayed), false), formatShares(delayed))
}

// Table lists the ranks, those that wait least first.
func (s *Sample) Table() string {
	sorted := slices.SortedStableFunc(slices.Values(s.ranks), func(a, b *tally) int { return cmp.Compare(a.decile(), b.decile()) })
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WAITS\tWHO\tMOSTLY IN")
	for len(sorted) > 0 {
		n := 1
		for len(s.ranks) > maxRows && n < len(sorted) && sorted[n].decile() == sorted[0].decile() {
			n++
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", formatShares(sorted[:n]), nameRanks(ranksOf(sorted[:n]), true), commonestLocation(sorted[:n]))
		sorted = sorted[n:]
	}
	_ = table.Flush()
	return text.String()
}

// decile returns the share in whole tenths. A rank that never had a stack gets 11, so that it sorts last.
func (t *tally) decile() int {
	if t.withStack == 0 {
		return 11
	}
	return int(10 * t.share())
}

func formatShares(tallies []*tally) string {
	if tallies[0].withStack == 0 {
		return "-"
	}
	least, most := 1.0, 0.0
	for _, t := range tallies {
		least, most = min(least, t.share()), max(most, t.share())
	}
	return strings.Join(slices.Compact([]string{fmt.Sprintf("%.0f", 100*least), fmt.Sprintf("%.0f", 100*most)}), "-") + "%"
}

func commonestLocation(tallies []*tally) string {
	counts := map[string]int{}
	for _, t := range tallies {
		for where, n := range t.locations {
			counts[where] += n
		}
	}
	if len(counts) == 0 {
		return tallies[0].rank.describe(len(tallies) > 1, false)
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(a, b string) int { return cmp.Compare(counts[a], counts[b]) })
}

func ranksOf(tallies []*tally) []*rankStack {
	ranks := make([]*rankStack, len(tallies))
	for i, t := range tallies {
		ranks[i] = t.rank
	}
	return ranks
}
