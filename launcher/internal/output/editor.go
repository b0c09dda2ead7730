package output

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// A row that the cursor has left is finished after these times. Each is longer than an agent keeps an unfinished
	// line, since that may hold the move back up.
	screenHold, fileHold = 500 * time.Millisecond, 6 * time.Second
	// barInterval is how often a file gets the state of a bar that is changing.
	barInterval = 5 * time.Second
)

// An editor turns ranks' output into clean lines, with a canvas for each source that has unfinished ones.
// It belongs to a sink's goroutine.
type editor struct {
	forFile bool
	plain   bool // as in canvas
	emit    func(piece)
	drafts  map[source]*draft
}

// A draft is the unfinished output of one source.
type draft struct {
	canvas
	last      piece     // the latest, without its data
	changedAt time.Time // the first write since a file got the bars; zero if there was none
}

func (e *editor) write(p piece) {
	d := e.drafts[p.source]
	if d == nil && isOrdinary(p.data) {
		e.emit(p)
		return
	}
	if d == nil {
		if e.drafts == nil {
			e.drafts = map[source]*draft{}
		}
		d = &draft{canvas: canvas{plain: e.plain, rows: []row{{}}}}
		e.drafts[p.source] = d
	}
	now := time.Now()
	d.write(p.data, now)
	p.data, p.done = nil, nil
	d.last, d.changedAt = p, cmp.Or(d.changedAt, now)
	e.passOn(d)
}

func (e *editor) passOn(d *draft) {
	if p := d.last; len(d.finished) > 0 {
		p.data = d.take()
		e.emit(p)
	}
	if d.isEmpty() {
		delete(e.drafts, d.last.source)
	}
}

// inOrder returns the drafts by rank.
func (e *editor) inOrder() []*draft {
	return slices.SortedFunc(maps.Values(e.drafts), func(a, b *draft) int { return a.last.source.rank - b.last.source.rank })
}

// passOnDue passes on what has waited long enough, and reports whether more is waiting.
func (e *editor) passOnDue(now time.Time) (waiting bool) {
	if len(e.drafts) == 0 {
		return false
	}
	hold := screenHold
	if e.forFile {
		hold = fileHold
	}
	for _, d := range e.inOrder() {
		waiting = d.finishLeft(now.Add(-hold)) || waiting
		if e.forFile && !d.changedAt.IsZero() && now.Sub(d.changedAt) >= barInterval {
			d.changedAt = time.Time{}
			if r := d.rows[d.cursor]; !r.redrawn && len(r.text) > 0 {
				d.finishPart()
			} else {
				d.copyBars(now.Add(-screenHold))
			}
		}
		waiting = waiting || e.forFile && !d.changedAt.IsZero()
		e.passOn(d)
	}
	return waiting
}

// finishLeft passes on the rows above each cursor, so that a note does not come before lines that were written earlier.
func (e *editor) finishLeft() {
	for _, d := range e.inOrder() {
		d.finishLeft(time.Now())
		e.passOn(d)
	}
}

// finish passes on everything.
func (e *editor) finish() {
	for _, d := range e.inOrder() {
		d.finishAll()
		e.passOn(d)
	}
	clear(e.drafts)
}
