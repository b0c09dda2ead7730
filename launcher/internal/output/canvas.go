package output

import (
	"bytes"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"
)

const (
	escape = 0x1b
	// A canvas finishes its oldest rows beyond maxRows, and passes on a row of more than maxRowSize bytes in parts.
	maxRows, maxRowSize = 256, 64 << 10
	// maxEscape is the longest escape sequence whose end a canvas waits for.
	maxEscape = 4 << 10
)

// A canvas holds the lines that one source may still change, and follows its cursor among them, as progress bars need.
//
// A newline does not always finish a line: tqdm reaches a bar's row with newlines, and then moves back up. So a row
// that is blank or was redrawn stays here, until an ordinary line ends below it or the cursor has long left it.
// Text never overwrites part of a row. It replaces the row, so that no remains of a bar show.
type canvas struct {
	plain bool // leave out colours, and all other escape sequences

	rows     []row // never empty
	cursor   int
	returned bool // by a carriage return, with no text since
	entered  bool // the cursor came down to its row, with no text since
	writes   int
	partial  []byte // the start of an escape sequence
	isBinary bool   // all output passes unchanged

	finished []byte // text that take has yet to return
}

type row struct {
	text    []byte
	redrawn bool
	write   int       // the canvas's count of writes when it last got text
	leftAt  time.Time // when the cursor last went down from it
}

func (r row) isBlank() bool { return len(bytes.TrimLeft(r.text, " ")) == 0 }

// isOrdinary reports whether data is only whole lines that an empty canvas would finish at once, and unchanged.
func isOrdinary(data []byte) bool {
	return len(data) > 1 && data[len(data)-1] == '\n' && data[len(data)-2] != '\n' &&
		bytes.IndexByte(data, '\r') < 0 && bytes.IndexByte(data, escape) < 0 && bytes.IndexByte(data, '\b') < 0
}

func (c *canvas) isEmpty() bool {
	return len(c.rows) == 1 && len(c.rows[0].text) == 0 && !c.rows[0].redrawn && !c.returned && c.partial == nil && !c.isBinary
}

// take returns the text that has become final since it was last called.
func (c *canvas) take() []byte {
	finished := c.finished
	c.finished = nil
	return finished
}

func (c *canvas) write(data []byte, now time.Time) {
	if c.partial != nil {
		data, c.partial = append(c.partial, data...), nil
	}
	if !c.isBinary && bytes.IndexByte(data, 0) >= 0 {
		c.finishAll()
		c.isBinary = true
	}
	if c.isBinary {
		c.finished = append(c.finished, data...)
		return
	}
	for len(data) > 0 {
		size := 1
		switch data[0] {
		case '\n':
			c.newline(now)
		case '\r':
			c.carriageReturn()
		case '\b':
			r := &c.rows[c.cursor]
			_, last := utf8.DecodeLastRune(r.text)
			r.text, r.redrawn = r.text[:len(r.text)-last], true
		case escape:
			size = escapeSize(data)
			if size == 0 {
				c.partial = bytes.Clone(data)
				return
			}
			c.obey(data[:size], now)
		default:
			size = bytes.IndexAny(data, "\n\r\b\x1b")
			if size < 0 {
				size = len(data)
			}
			c.addText(data[:size])
		}
		data = data[size:]
		if len(c.rows[c.cursor].text) > maxRowSize {
			c.finishPart()
		}
	}
}

func (c *canvas) addText(text []byte) {
	r := &c.rows[c.cursor]
	isNewBar := c.returned && len(r.text) == 0
	if c.returned || c.entered {
		r.text, r.redrawn = r.text[:0], c.returned
	}
	c.writes++
	r.text, r.write, c.returned, c.entered = append(r.text, text...), c.writes, false, false
	if isNewBar {
		c.dropOlderBars(c.cursor)
	}
}

// dropOlderBars blanks the bars below a row that were drawn before it. tqdm draws a bar's last state in the top row,
// and leaves the state before that where it was. A bar that is still running comes back when it is next drawn.
func (c *canvas) dropOlderBars(index int) {
	for i := index + 1; i < len(c.rows); i++ {
		if c.rows[i].redrawn && c.rows[i].write < c.rows[index].write {
			c.rows[i] = row{leftAt: c.rows[i].leftAt}
		}
	}
}

func (c *canvas) carriageReturn() {
	r := &c.rows[c.cursor]
	c.returned = true
	if len(r.text) > 0 && r.isBlank() && !c.entered { // a bar has been wiped out, so that an ordinary line can take its place
		*r, c.returned = row{}, false
	}
}

func (c *canvas) newline(now time.Time) {
	r := &c.rows[c.cursor]
	isOrdinary := len(r.text) > 0 && !r.redrawn
	if isOrdinary && c.returned {
		r.text = append(r.text, '\r')
	}
	c.moveDown(now)
	if isOrdinary {
		c.finishRows(c.cursor)
	}
}

func (c *canvas) moveDown(now time.Time) {
	c.rows[c.cursor].leftAt = now
	c.cursor++
	if c.cursor == len(c.rows) {
		c.rows = append(c.rows, row{})
	}
	c.returned, c.entered = false, true
	if c.cursor > maxRows {
		c.finishRows(1)
	}
}

// moveUp adds a row if the program goes back to one that is finished, so that its next redraw does stay here.
func (c *canvas) moveUp() {
	switch {
	case c.cursor > 0:
		c.cursor--
	case len(c.rows) < maxRows:
		c.rows = slices.Insert(c.rows, 0, row{})
	}
	c.entered = false
}

// escapeSize returns the length of the escape sequence that data starts with, or 0 if its end is still to come.
func escapeSize(data []byte) int {
	isString := len(data) > 1 && bytes.IndexByte([]byte("]P_"), data[1]) >= 0
	for i := 1; i < len(data); i++ {
		switch b := data[i]; {
		case b == '\n' || i == maxEscape:
			return i
		case isString:
			if b == '\a' || b == '\\' && data[i-1] == escape {
				return i + 1
			}
		case data[1] == '[':
			if i > 1 && b >= '@' {
				return i + 1
			}
		case b >= '0':
			return i + 1
		}
	}
	return 0
}

// obey carries out an escape sequence. Those that would act on the whole screen, which other ranks share, are dropped.
func (c *canvas) obey(sequence []byte, now time.Time) {
	command := sequence[len(sequence)-1]
	parameters, isControl := bytes.CutPrefix(sequence[:len(sequence)-1], []byte{escape, '['})
	if !isControl || command == 'm' { // it is a colour, a link or the like
		if !c.plain && len(sequence) > 2 {
			c.addText(sequence)
		}
		return
	}
	number, _ := strconv.Atoi(string(parameters))
	count := min(max(number, 1), maxRows)
	switch command {
	case 'A', 'F':
		for range count {
			c.moveUp()
		}
		c.returned = c.returned || command == 'F'
	case 'B', 'E':
		for range count {
			c.moveDown(now)
		}
	case 'G':
		c.returned = c.returned || count == 1
	case 'J', 'K':
		if command == 'J' {
			c.rows = c.rows[:c.cursor+1]
		}
		if number > 0 || c.returned {
			c.rows[c.cursor], c.returned, c.entered = row{redrawn: true}, false, false
		}
	}
}

// finishRows finishes so many rows from the top. The cursor must be below them.
func (c *canvas) finishRows(count int) {
	for i, r := range c.rows[:count] {
		if r.redrawn {
			r.text = bytes.TrimRight(r.text, " ")
			c.dropOlderBars(i)
		}
		c.finished = append(append(c.finished, r.text...), '\n')
	}
	c.rows, c.cursor = slices.Delete(c.rows, 0, count), c.cursor-count
}

// finishLeft finishes the rows that the cursor has not come back to since the given time, and reports whether others are
// waiting for that. Blank rows stay until text follows them, as they may only be the way to a bar.
func (c *canvas) finishLeft(since time.Time) (waiting bool) {
	count := 0
	for i, r := range c.rows[:c.cursor] {
		switch {
		case r.isBlank():
		case waiting || r.leftAt.After(since):
			waiting = true
		default:
			count = i + 1
		}
	}
	c.finishRows(count)
	return waiting
}

// finishPart finishes all that lies before the cursor, without ending its line.
func (c *canvas) finishPart() {
	c.finishRows(c.cursor)
	c.finished, c.rows[0] = append(c.finished, c.rows[0].text...), row{}
}

// finishAll empties the canvas. Bars stay as they were last drawn.
func (c *canvas) finishAll() {
	c.finishRows(c.cursor)
	if !c.rows[0].redrawn {
		c.finishPart()
	}
	c.copyBars(time.Time{})
	c.rows = []row{{}}
}

// copyBars adds each bar to the finished text as a line, and keeps it. It skips those above the cursor that were left before
// the given time, as they have probably ended.
func (c *canvas) copyBars(since time.Time) {
	for i, r := range c.rows {
		if r.redrawn && !r.isBlank() && (i >= c.cursor || r.leftAt.After(since)) {
			c.finished = append(append(c.finished, bytes.TrimRight(r.text, " ")...), '\n')
		}
	}
}
