package gpuview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
)

// table returns the whole report for people. Its summary comes last, where a long table leaves it on the screen.
func (r report) table(now time.Time) string {
	rows := []string{"HOST\tGPU\tMODEL\tFREE GiB\tLOAD\tSTATE\tHOLDER"}
	var problems []string
	for _, alike := range r.likeHosts(now) {
		h, name := alike.host, alike.names.String()
		for _, row := range h.rows(now) {
			rows = append(rows, name+"\t"+row)
		}
		if h.Problem != "" { // it is too long for a column
			problems = append(problems, name+": "+h.Problem+"\n")
		}
		problems = append(problems, h.advice(name))
	}
	return align(rows) + paragraph(strings.Join(problems, "")) + paragraph(r.waitingTable(now)) + paragraph(r.summary())
}

// A hostSeries is hosts such as n1, n2 and n3 that look the same, and so share their rows.
type hostSeries struct {
	host
	names text.Series
}

func (r report) likeHosts(now time.Time) (all []hostSeries) {
	for _, alike := range runsOf(r.Hosts, func(h host) string { return h.Problem + h.advice("") + strings.Join(h.rows(now), "\n") }) {
		for i, h := range alike {
			if i > 0 && all[len(all)-1].names.Extend(h.Name) {
				continue
			}
			series := hostSeries{host: h}
			series.names.Extend(h.Name)
			all = append(all, series)
		}
	}
	return all
}

// advice returns a line for each finding, under the given name.
func (h host) advice(name string) (lines string) {
	for _, g := range h.GPUs {
		for _, f := range g.Findings {
			lines += f.Advise(name) + "\n"
		}
	}
	return lines
}

// rows returns the host's rows without its name. Neighbouring GPUs of one model, state and holder share a row.
func (h host) rows(now time.Time) (rows []string) {
	switch {
	case !h.Reachable:
		return []string{"-\t-\t-\t-\tdown\t"}
	case len(h.GPUs) == 0 && h.Problem != "":
		return []string{"-\t-\t-\t-\tunknown\t"}
	case len(h.GPUs) == 0:
		return []string{"-\tno GPUs\t-\t-\t-\t"}
	}
	for _, alike := range runsOf(h.GPUs, func(g gpu) string { return fmt.Sprint(g.Model, g.Memory, g.State, g.holderText(now)) }) {
		var indexes []int
		first, leastFree, load := alike[0], alike[0].Free, 0
		for _, g := range alike {
			indexes, leastFree = append(indexes, g.Index), min(leastFree, g.Free)
			if g.Load != nil {
				load += *g.Load
			}
		}
		memoryText, loadText := "-", "-"
		if first.Memory > 0 && first.State != faulty {
			memoryText = fmt.Sprintf("%.0f of %.0f", float64(leastFree)/(1<<30), float64(first.Memory)/(1<<30))
		}
		if first.Load != nil {
			loadText = strconv.Itoa(load/len(alike)) + "%"
		}
		model := strings.TrimPrefix(strings.TrimPrefix(first.Model, "NVIDIA "), "GeForce ")
		cells := []string{text.Set(indexes), cmp.Or(text.Printable(model), "-"), memoryText, loadText, string(first.State), first.holderText(now)}
		rows = append(rows, strings.Join(cells, "\t"))
	}
	return rows
}

func (g gpu) holderText(now time.Time) string {
	var parts []string
	for _, h := range g.Holders {
		switch {
		case !h.Gorun:
			parts = append(parts, strings.TrimSpace(fmt.Sprintf("%s (pid %d)", h.job, h.PID)))
		case h.Since.IsZero():
			parts = append(parts, h.String())
		default:
			parts = append(parts, fmt.Sprintf("%s (%s)", h.job, age(h.Since, now)))
		}
	}
	switch unusable := slices.IndexFunc(g.Findings, health.Finding.Unusable); {
	case unusable >= 0: // its remedy is below the table
		return strings.Join(append(parts, g.Findings[unusable].Text()), ", ")
	case g.State == faulty:
		return strings.Join(append(parts, g.Fault), ", ")
	case g.State == busy && parts == nil:
		return "unknown"
	case g.State == idle && g.KeptFor != nil:
		return "kept for " + g.KeptFor.String()
	}
	return text.List(parts)
}

func (j job) String() string {
	if j.Name == "" {
		return j.User
	}
	return j.User + ": " + j.Name
}

// age says roughly how long ago something began. It leaves out seconds, so that a watched table changes seldom.
func age(since, now time.Time) string {
	switch minutes := int(now.Sub(since).Minutes()); {
	case minutes < 1:
		return "<1m"
	case minutes < 60:
		return fmt.Sprintf("%dm", minutes)
	case minutes < 24*60:
		return fmt.Sprintf("%dh%02dm", minutes/60, minutes%60)
	default:
		return fmt.Sprintf("%dd%dh", minutes/(24*60), minutes/60%24)
	}
}

func (r report) waitingTable(now time.Time) string {
	if len(r.Waiting) == 0 {
		return ""
	}
	rows := []string{"WAITING\tGPUS\tFOR\tON"}
	for _, w := range r.Waiting {
		waited := "-"
		if !w.Since.IsZero() {
			waited = age(w.Since, now)
		}
		rows = append(rows, fmt.Sprintf("%s\t%d\t%s\t%s", w.job, w.GPUs, waited, text.Hosts(w.Hosts)))
	}
	return align(rows)
}

// summary returns a line that counts the GPUs, and another that says how many each user holds, if any does.
func (r report) summary() string {
	var total, kept, down int
	byState, byUser := map[state]int{}, map[string]int{}
	for _, h := range r.Hosts {
		if !h.Reachable {
			down++
		}
		total += len(h.GPUs)
		for _, g := range h.GPUs {
			byState[g.State]++
			if g.State == idle && g.KeptFor != nil {
				kept++
			}
			if len(g.Holders) > 0 && g.Holders[0].User != "" {
				byUser[g.Holders[0].User]++
			}
		}
	}
	line := fmt.Sprintf("%d of %s idle", byState[idle], text.Plural(total, "GPU"))
	add := func(count int, phrase string) {
		if count > 0 {
			line += phrase
		}
	}
	add(kept, fmt.Sprintf(" (%d kept)", kept))
	add(byState[faulty], fmt.Sprintf(", %d faulty", byState[faulty]))
	add(down, ", "+text.Plural(down, "host")+" down")
	add(len(r.Waiting), ", "+text.Plural(len(r.Waiting), "job")+" waiting")
	users := slices.SortedFunc(maps.Keys(byUser), func(a, b string) int { return cmp.Or(byUser[b]-byUser[a], cmp.Compare(a, b)) })
	for i, user := range users {
		users[i] = fmt.Sprintf("%s %d", user, byUser[user])
	}
	add(len(users), "\nheld by "+text.List(users))
	return line + "\n"
}

// runsOf cuts a list into runs of neighbours that have the same key.
func runsOf[T any](list []T, key func(T) string) (runs [][]T) {
	previous := ""
	for i, item := range list {
		own := key(item)
		if i == 0 || own != previous {
			runs = append(runs, nil)
		}
		runs[len(runs)-1], previous = append(runs[len(runs)-1], item), own
	}
	return runs
}

// align lines up the cells of rows, which tabs separate.
func align(rows []string) string { return text.Align(strings.Join(rows, "\n") + "\n") }

// paragraph puts an empty line before lines, if there are any.
func paragraph(lines string) string {
	if lines == "" {
		return ""
	}
	return "\n" + lines
}

// screen returns the lines of a watch, to fit a terminal. If the table is too long for it, each GPU gets only a character.
// The last row and the last column stay empty, so that the terminal never scrolls.
func (r report) screen(now time.Time, columns, rows int) []string {
	width, height := max(columns-1, 1), max(rows-1, 1)
	lines := splitLines(r.table(now))
	if len(lines) > height {
		lines = splitLines(r.summary() + paragraph(r.grid(width)) + paragraph(r.waitingTable(now)))
	}
	if len(lines) > height {
		lines = append(lines[:height-1], fmt.Sprintf("and %d more lines; without --watch, all are shown", len(lines)-height+1))
	}
	for i, line := range lines {
		lines[i] = text.Shorten(line, width)
	}
	return lines
}

// grid returns a cell for each host, with a character for each of its GPUs, in as many columns as the width holds.
func (r report) grid(width int) string {
	const gap = 3
	nameWidth, marksWidth := 0, 0
	for _, h := range r.Hosts {
		nameWidth, marksWidth = max(nameWidth, utf8.RuneCountInString(h.Name)), max(marksWidth, len(h.marks()))
	}
	columns := max((width+gap)/(nameWidth+1+marksWidth+gap), 1)
	lines := make([]string, (len(r.Hosts)+columns-1)/columns)
	for i, h := range r.Hosts {
		lines[i%len(lines)] += fmt.Sprintf("%-*s %-*s", nameWidth, h.Name, marksWidth+gap, h.marks())
	}
	return align(append(lines, "(. idle, k kept for a waiting job, # claimed, b busy, ! faulty)"))
}

func (h host) marks() string {
	if !h.Reachable {
		return "down"
	}
	marks := ""
	for _, g := range h.GPUs {
		if g.State == idle && g.KeptFor != nil {
			marks += "k"
		} else {
			marks += map[state]string{idle: ".", claimed: "#", busy: "b", faulty: "!"}[g.State]
		}
	}
	return marks
}

// redraw returns what replaces a terminal's screen with lines. It writes over the old ones, which does not flicker, and
// sets no mode that would have to be undone when gorun is killed or suspended.
func redraw(lines []string) string {
	const home, clearLine, clearBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	return home + strings.Join(lines, clearLine+"\n") + clearLine + "\n" + clearBelow
}

func splitLines(text string) []string { return strings.Split(strings.TrimSuffix(text, "\n"), "\n") }
