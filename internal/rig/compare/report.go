package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/bench"
	"github.com/gorun-hpc/gorun/internal/text"
)

const (
	// atLimit is the ratio up to which two times count as the same, when one of them is the limit.
	atLimit = 1.15
	// statesApart is how many times slower a flag must be at some times than at others for the machine to have two states.
	statesApart = 1.7
	worstShown  = 15
)

// A state says how quickly the cores passed a flag during a sample.
type state string

const (
	fast     state = "fast"
	slow     state = "slow"
	anyState state = "mixed" // also that of a sample during which the state changed
)

// A report compares samples only with those that were taken in the same state.
type report struct {
	setting
	contenders []*contender
	rows       []*row
	flags      [2]float64 // microseconds: the 10th and the 90th percentile
}

func newReport(s setting, contenders []*contender, rows []*row) *report {
	var flags []float64
	for _, r := range rows {
		for _, one := range slices.Concat(r.samples...) {
			flags = append(flags, one.after)
		}
	}
	slices.Sort(flags)
	return &report{s, contenders, rows, [2]float64{flags[len(flags)/10], flags[len(flags)*9/10]}}
}

func (w *report) stateOf(s sample) state {
	switch border := math.Sqrt(w.flags[0] * w.flags[1]); {
	case w.flags[1] < statesApart*w.flags[0]:
	case max(s.before, s.after) < border:
		return fast
	case min(s.before, s.after) >= border:
		return slow
	}
	return anyState
}

// medians returns each contender's time in a state, or 0 if it does not take the cell, and the fewest samples that any has there.
func (w *report) medians(r *row, in state) (medians []float64, fewest int) {
	medians, fewest = make([]float64, len(r.samples)), math.MaxInt
	for i, samples := range r.samples {
		var times []float64
		for _, s := range samples {
			if in == anyState || w.stateOf(s) == in {
				times = append(times, s.time)
			}
		}
		if len(samples) > 0 {
			fewest = min(fewest, len(times))
		}
		if len(times) > 0 {
			medians[i] = bench.Median(times)
			if *fastest {
				medians[i] = slices.Min(times)
			}
		}
	}
	return medians, fewest
}

// states returns the states in which every contender has a sample, the best known first, or else anyState.
func (w *report) states(r *row) []state {
	count := func(in state) int { _, fewest := w.medians(r, in); return fewest }
	known, _ := partition([]state{fast, slow}, func(in state) bool { return count(in) > 0 })
	if len(known) == 0 {
		return []state{anyState}
	}
	slices.SortStableFunc(known, func(a, b state) int { return count(b) - count(a) })
	return known
}

// ratio returns gorun's time over that of the best contender with one of the roles, or 0 if there is none. It is a
// geometric mean over the states, weighted by their samples.
func (w *report) ratio(r *row, roles ...role) float64 {
	var logs, weights float64
	for _, in := range w.states(r) {
		medians, fewest := w.medians(r, in)
		best := math.Inf(1)
		for i, c := range w.contenders {
			if medians[i] > 0 && slices.Contains(roles, c.role) {
				best = min(best, medians[i])
			}
		}
		logs, weights = logs+float64(fewest)*math.Log(medians[0]/best), weights+float64(fewest)
	}
	return math.Exp(logs / weights)
}

func (w *report) toPeers(r *row) float64 { return w.ratio(r, peerInC, peerInPython) }

// isAtLimit reports whether gorun is as quick as two bare cores, and they as quick as any library. If a library clearly
// beats the bare cores, their time is not the machine's limit, and nothing is known about that.
func (w *report) isAtLimit(r *row) bool {
	toLimit, toBest := w.ratio(r, limit), max(1, w.ratio(r, limit, peerInC, peerInPython))
	return toLimit > 0 && toBest <= atLimit && toBest/toLimit <= atLimit
}

// losses returns the rows in which a peer is quicker, the worst first.
func (w *report) losses(rows []*row) []*row {
	lost, _ := partition(rows, func(r *row) bool { return w.toPeers(r) > 1 })
	slices.SortStableFunc(lost, func(x, y *row) int { return cmp.Compare(w.toPeers(y), w.toPeers(x)) })
	return lost
}

func (w *report) worst(rows []*row) *row {
	return slices.MaxFunc(rows, func(x, y *row) int { return cmp.Compare(w.toPeers(x), w.toPeers(y)) })
}

// sets divides the rows into those of the seven operations at their usual sizes, and the wide set.
func (w *report) sets() (seven, wide []*row) {
	return partition(w.rows, func(r *row) bool { return r.seven })
}

// mean returns the geometric mean of the ratios that are not 0, and their number.
func mean(rows []*row, ratio func(*row) float64) (_ float64, count int) {
	var logs float64
	for _, r := range rows {
		if x := ratio(r); x > 0 {
			logs, count = logs+math.Log(x), count+1
		}
	}
	return math.Exp(logs / float64(count)), count
}

func (w *report) markdown() string {
	var b strings.Builder
	taken := "medians"
	if *fastest {
		taken = "minima"
	}
	fmt.Fprintf(&b, "### %s\n\nMeasured on %s. Times are %s in microseconds, in the state that is named.\n", w.title, machine(), taken)
	fmt.Fprintf(&b, "A flag passed between the cores in %.3f to %.3f (10th to 90th percentile).\n\n", w.flags[0], w.flags[1])
	w.table(&b, w.rows)
	worst := slices.DeleteFunc(w.losses(w.rows), w.isAtLimit)
	if len(w.rows) > worstShown && len(worst) > 0 {
		fmt.Fprintf(&b, "%d cells lose to a peer and are not at the limit. The worst are:\n\n", len(worst))
		w.table(&b, worst[:min(len(worst), worstShown)])
	}
	seven, others := w.sets()
	for _, line := range []struct {
		title string
		rows  []*row
		ratio func(*row) float64
	}{
		{"the wide set, over the best peer", others, w.toPeers},
		{"the seven, over the best peer", seven, w.toPeers},
		{"all, over the limit", w.rows, func(r *row) float64 { return w.ratio(r, limit) }},
		{"all, over the other build", w.rows, func(r *row) float64 { return w.ratio(r, otherBuild) }},
	} {
		if x, count := mean(line.rows, line.ratio); count > 0 {
			fmt.Fprintf(&b, "- Geometric mean of %s: %.2f (%s)\n", line.title, x, text.Plural(count, "cell"))
		}
	}
	return b.String() + "\n"
}

func (w *report) table(b *strings.Builder, rows []*row) {
	line := func(title string, columns []string) {
		fmt.Fprintf(b, "| %-36s |", title)
		for _, column := range columns {
			fmt.Fprintf(b, " %8s |", column)
		}
		b.WriteByte('\n')
	}
	heading := slices.Concat([]string{"state"}, names(w.contenders, func(c *contender) string { return c.name }), []string{"/ peer", "/ limit", "/ other"})
	line("cell", heading)
	line("---", slices.Repeat([]string{"--:"}, len(heading)))
	for _, r := range rows {
		in := w.states(r)[0]
		medians, _ := w.medians(r, in)
		columns := []string{string(in)}
		for _, x := range append(medians, w.toPeers(r), w.ratio(r, limit), w.ratio(r, otherBuild)) {
			figure := ""
			if x > 0 {
				figure = threeDigits(x)
			}
			columns = append(columns, figure)
		}
		if w.isAtLimit(r) {
			columns[len(columns)-2] += " met"
		}
		line(r.String(), columns)
	}
	b.WriteByte('\n')
}

// samples lists every sample, with tabs between the fields.
func (w *report) samples() string {
	var b strings.Builder
	b.WriteString("operation\tbytes\trewritten\tlibrary\tstate\ttime_us\tflag_before_us\tflag_after_us\n")
	for _, r := range w.rows {
		for i, samples := range r.samples {
			for _, s := range samples {
				fmt.Fprintf(&b, "%s\t%d\t%t\t%s\t%s\t%.4f\t%.4f\t%.4f\n", r.name, int(r.size), r.rewrite, w.contenders[i].name, w.stateOf(s), s.time, s.before, s.after)
			}
		}
	}
	return b.String()
}
