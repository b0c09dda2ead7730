package main

import (
	"encoding/csv"
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
)

// markdown returns a summary and then a table for each comparison. Losses are in bold.
func markdown(comparisons []*comparison) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Measured on %s. Times are medians in microseconds.\n", machine())
	b.WriteString("A ratio is gorun's time over the best peer's; losses are in bold.\n\n")
	fmt.Fprintf(&b, "| setting | rounds | geometric mean | goal | worst cell (goal %.2f) |\n|---|--:|--:|--:|---|\n", worstAllowed)
	for _, c := range comparisons {
		mean, worst := c.score()
		fmt.Fprintf(&b, "| %s | %d | %.2f | %.2f, %s | %.2f, %s: %v |\n",
			c.title, c.rounds, mean, c.goal, met(mean, c.goal), worst.ratio(), met(worst.ratio(), worstAllowed), worst)
	}
	for _, c := range comparisons {
		fmt.Fprintf(&b, "\n### %s\n\n| operation |", c.title)
		for _, l := range c.libraries {
			fmt.Fprintf(&b, " %s |", l.title)
		}
		fmt.Fprintf(&b, " ratio |\n|---|%s\n", strings.Repeat("--:|", len(c.libraries)+1))
		for _, cell := range c.cells {
			fmt.Fprintf(&b, "| %-17v |", cell)
			for l := range c.libraries {
				fmt.Fprintf(&b, " %7s |", threeDigits(cell.median(l)))
			}
			fmt.Fprintf(&b, " %s |\n", boldAbove(cell.ratio(), 1))
		}
	}
	return b.String()
}

// docsSummary returns what the manual shows: the plot, and a row for each comparison.
func docsSummary(comparisons []*comparison) string {
	var b strings.Builder
	b.WriteString("![gorun's time over the best peer's, by size](collectives.svg)\n\n")
	fmt.Fprintf(&b, "Measured on %s. A cell is one operation at one size, and its ratio is against\n", machine())
	b.WriteString("the fastest peer. [collectives.csv](collectives.csv) has every library's time in every cell.\n\n")
	b.WriteString("| setting | rounds | geometric mean of the ratios | cells lost | worst cell |\n|---|--:|--:|--:|---|\n")
	for _, c := range comparisons {
		mean, worst := c.score()
		lost, _ := partition(c.cells, func(one *cell) bool { return one.ratio() > 1 })
		fmt.Fprintf(&b, "| %s | %d | %s | %d of %d | %s, %v |\n",
			c.title, c.rounds, boldAbove(mean, 1), len(lost), len(c.cells), boldAbove(worst.ratio(), 1), worst)
	}
	return b.String()
}

// timesCSV returns a line for each library's time in each cell.
func timesCSV(comparisons []*comparison) string {
	records := [][]string{{"setting", "cell", "library", "median_us"}}
	for _, c := range comparisons {
		for _, cell := range c.cells {
			for i, l := range c.libraries {
				records = append(records, []string{c.title, cell.String(), l.title, threeDigits(cell.median(i))})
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

func met(ratio, goal float64) string {
	if ratio > goal {
		return "missed"
	}
	return "met"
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
