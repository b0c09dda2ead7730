package gpuview

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gorun-hpc/gorun/internal/text"
)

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
