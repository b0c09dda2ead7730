package main

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// The manual names up to worstInDocs of a setting's cells whose ratios are above clearLoss.
const (
	worstInDocs = 8
	clearLoss   = 1.1
)

// docsSummary returns the manual's plot, and a row for each set of cells in each setting.
func docsSummary(reports []*report) string {
	var b strings.Builder
	b.WriteString("![gorun's time over the best peer's, by size](collectives.svg)\n\n")
	fmt.Fprintf(&b, "Measured on %s, with `--seed %d`. A cell is one operation at one size, and its ratio is against\n", machine(), *seed)
	b.WriteString("the fastest peer. [collectives.csv](collectives.csv) has every library's time in every cell.\n\n")
	b.WriteString("| setting | set | rounds | geometric mean of the ratios | cells lost | worst cell |\n|---|---|--:|--:|--:|---|\n")
	for _, w := range reports {
		line := func(set string, rows []*row) {
			if average, count := mean(rows, w.toPeers); count > 0 {
				worst := w.worst(rows)
				fmt.Fprintf(&b, "| %s | %s | %d | %s | %d of %d | %s, %v |\n",
					w.title, set, w.rounds, boldAbove(average, 1), len(w.losses(rows)), count, boldAbove(w.toPeers(worst), 1), worst)
			}
		}
		seven, wide := w.sets()
		line("seven", seven)
		line("wide", wide)
	}
	return b.String()
}

// docsCells names the cells that lose most, and those that are at the limit, in the settings that have the wide set.
func docsCells(reports []*report) string {
	var b strings.Builder
	b.WriteString("| setting | which | cells |\n|---|---|---|\n")
	for _, w := range reports {
		if !w.wide {
			continue
		}
		lost := slices.DeleteFunc(w.losses(w.rows), func(r *row) bool { return w.toPeers(r) <= clearLoss })
		worst := names(lost[:min(len(lost), worstInDocs)], func(r *row) string { return fmt.Sprintf("%v: %s", r, boldAbove(w.toPeers(r), 1)) })
		if len(lost) > worstInDocs {
			worst = append(worst, fmt.Sprintf("and %d more", len(lost)-worstInDocs))
		}
		fmt.Fprintf(&b, "| %s | above %g | %s |\n", w.title, clearLoss, cmp.Or(strings.Join(worst, "; "), "none"))
		if met, _ := partition(w.rows, w.isAtLimit); len(met) > 0 {
			fmt.Fprintf(&b, "| %s | at the limit | %s |\n", w.title, strings.Join(slices.Compact(names(met, (*row).String)), "; "))
		}
	}
	return b.String()
}

// timesCSV returns a line for each library's time in each cell, in the state that is best known there.
func timesCSV(reports []*report) string {
	records := [][]string{{"setting", "cell", "state", "library", "median_us"}}
	for _, w := range reports {
		for _, r := range w.rows {
			in := w.states(r)[0]
			medians, _ := w.medians(r, in)
			for i, c := range w.contenders {
				if medians[i] > 0 {
					records = append(records, []string{w.name, r.String(), string(in), c.name, threeDigits(medians[i])})
				}
			}
		}
	}
	var b strings.Builder
	_ = csv.NewWriter(&b).WriteAll(records) // a Builder cannot fail
	return b.String()
}

func boldAbove(ratio, limit float64) string {
	if ratio > limit {
		return fmt.Sprintf("**%.2f**", ratio)
	}
	return fmt.Sprintf("%.2f", ratio)
}

// threeDigits keeps three significant digits, or all that stand before the point.
func threeDigits(x float64) string {
	return strconv.FormatFloat(x, 'f', min(max(2-int(math.Floor(math.Log10(x))), 0), 3), 64)
}

func machine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // without it the architecture will do
	for line := range strings.Lines(string(info)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "model name" {
			model = strings.TrimSpace(value)
		}
	}
	return fmt.Sprintf("%d CPUs (%s), with %s", runtime.NumCPU(), model, runtime.Version())
}

// replaceFigures returns page with new text between the marks of one part.
func replaceFigures(page, part, figures string) (string, error) {
	figuresBegin, figuresEnd := "<!-- "+part+": begin -->\n", "<!-- "+part+": end -->\n"
	before, rest, hasBegin := strings.Cut(page, figuresBegin)
	_, after, hasEnd := strings.Cut(rest, figuresEnd)
	if !hasBegin || !hasEnd {
		return "", fmt.Errorf("the page lacks the lines %q and %q", figuresBegin, figuresEnd)
	}
	return before + figuresBegin + figures + figuresEnd + after, nil
}
