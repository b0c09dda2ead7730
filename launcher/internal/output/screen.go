package output

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/keyboard"
)

const (
	// eraseBelow erases the cursor's row and all below it. tmux would copy the screen to its history if the erasing began in the corner.
	eraseBelow = "\r \x1b[J\r\x1b[K"
	eraseToEnd = "\x1b[J"
	// The terminal itself cuts a row that is too long while wrapping is off.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
	resetColours    = "\x1b[m"
	// maxShownRow is how many bytes of a row are drawn.
	maxShownRow = 4 << 10
)

// A screen shares a terminal among ranks. Finished lines scroll, and below them each rank's unfinished lines, the bars,
// have rows of their own. The cursor rests at the start of the first bar, so they can be erased even after a resize has rewrapped them.
//
// While a rank has the keyboard, its prompt takes the place of all bars, and its output passes unchanged, as line editors need.
// A screen belongs to its sink's goroutine.
type screen struct {
	sink     *sink
	terminal *os.File
	editor   editor

	hidden bool // the process is about to be suspended
	drawn  bool
	stale  bool // the bars have changed since they were drawn

	turn   keyboard.Turn
	direct bool   // the output of the rank that has the keyboard passes unchanged
	prompt []byte // its unfinished line
}

func newScreen(s *sink, terminal *os.File) *screen {
	return &screen{sink: s, terminal: terminal, editor: editor{emit: s.display}}
}

// sourceOf joins a rank's two streams, which share one cursor.
func (c *screen) sourceOf(rank int) source {
	return source{rank: rank, stderr: c.sink == c.sink.mux.err}
}

func (c *screen) write(p piece) {
	p.source = c.sourceOf(p.source.rank)
	if c.turn.Taken && p.source.rank == c.turn.Rank {
		p.hidden = false
		if c.direct {
			p.data = c.writeDirect(p.data)
		}
	}
	if len(p.data) > 0 {
		c.editor.write(p)
		c.stale = c.stale || c.drawn || len(c.editor.drafts) > 0
	}
}

// writeDirect shows output of the rank that has the keyboard. Once that has its line and has echoed it, the rest is returned.
func (c *screen) writeDirect(data []byte) (rest []byte) {
	if end := bytes.IndexByte(data, '\n'); end >= 0 && !c.turn.Reading {
		data, rest, c.direct = data[:end+1], data[end+1:], false
	}
	c.restorePrompt()
	c.showPrompt(data)
	if end := bytes.LastIndexByte(data, '\n'); end >= 0 || len(c.prompt) > maxRowSize {
		c.prompt, data = nil, data[end+1:]
	}
	c.prompt = append(c.prompt, data...)
	return rest
}

func (c *screen) showPrompt(data []byte) {
	c.sink.releaseFolded()
	c.sink.write(c.sourceOf(c.turn.Rank), c.mark(c.turn.Rank), data)
}

func (c *screen) mark(rank int) []byte {
	options := &c.sink.mux.options
	return c.sink.mark(time.Now(), strconv.Itoa(rank), options.TagOutput || options.FoldOutput)
}

func (c *screen) showsPrompt() bool {
	return len(c.prompt) > 0 && c.sink.line.open && c.sink.line.source == c.sourceOf(c.turn.Rank)
}

func (c *screen) restorePrompt() {
	if len(c.prompt) > 0 && !c.showsPrompt() {
		c.showPrompt(c.prompt)
	}
}

func (c *screen) setTurn(turn keyboard.Turn) {
	if c.direct && (!turn.Taken || turn.Rank != c.turn.Rank) {
		c.makeRoom(launcherSource)
		prompt := c.prompt
		c.direct, c.prompt = false, nil
		c.editor.write(piece{source: c.sourceOf(c.turn.Rank), data: prompt, at: time.Now()})
	}
	c.turn, c.stale = turn, true
	if !turn.Reading || c.direct {
		return
	}
	c.direct = true
	if d := c.editor.drafts[c.sourceOf(turn.Rank)]; d != nil {
		d.finishRows(d.cursor)
		c.editor.passOn(d)
		c.prompt = d.rows[0].text
		delete(c.editor.drafts, d.last.source)
	}
}

// finish turns the prompt and the bars into lines.
func (c *screen) finish() {
	c.setTurn(keyboard.Turn{})
	c.editor.finish()
	c.makeRoom(launcherSource)
}

// makeRoom erases the bars, and a prompt that is not from this source, so that its lines can be written.
func (c *screen) makeRoom(from source) {
	erasesPrompt := c.showsPrompt() && from != c.sink.line.source
	if !c.drawn && !erasesPrompt {
		return
	}
	c.drawn, c.stale = false, true
	if !keyboard.InBackground(c.terminal) { // otherwise the cursor is in the shell's line
		c.sink.batch = append(c.sink.batch, eraseBelow...)
		c.sink.line.open = false
	}
}

// draw brings the bars up to date.
func (c *screen) draw() {
	s := c.sink
	if c.drawn {
		c.makeRoom(launcherSource)
	}
	c.stale = false
	if c.turn.Taken || c.hidden || s.line.open || len(c.editor.drafts) == 0 || keyboard.InBackground(c.terminal) {
		return
	}
	rows := c.bars()
	if len(rows) == 0 {
		return
	}
	s.batch = append(s.batch, wrapOff...)
	s.batch = append(s.batch, bytes.Join(rows, []byte(resetColours+"\r\n"))...)
	s.batch = append(s.batch, resetColours+wrapOn+"\r"...)
	if len(rows) > 1 {
		s.batch = fmt.Appendf(s.batch, "\x1b[%dA", len(rows)-1)
	}
	c.drawn = true
}

// bars returns the rows to draw, which take at most half of the window.
func (c *screen) bars() (rows [][]byte) {
	var ranks []int // of each row
	for _, d := range c.editor.inOrder() {
		for _, r := range d.rows {
			if !r.isBlank() && !d.last.hidden {
				rank := d.last.source.rank
				rows, ranks = append(rows, append(c.mark(rank), r.text[:min(len(r.text), maxShownRow)]...)), append(ranks, rank)
			}
		}
	}
	_, height, _ := TerminalSize(c.terminal)
	if height == 0 { // nobody has set the size
		height = 24
	}
	if room := max(height/2, 2); len(rows) > room {
		note := event.BarsHidden{Ranks: slices.Compact(ranks[room-1:])}.Text()
		rows = append(rows[:room-1], bytes.TrimSpace([]byte(note)))
	}
	return rows
}
