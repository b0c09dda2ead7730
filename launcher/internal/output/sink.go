package output

import (
	"bytes"
	"os"
	"strconv"
	"sync"
	"time"
)

// batchSize is how much text a sink gathers before it writes.
const batchSize = 64 << 10

// redrawInterval is the shortest time between two drawings of the bars, unless lines are written in between.
const redrawInterval = 100 * time.Millisecond

// TimestampWidth is the length of what Options.TimestampOutput puts before each line.
const TimestampWidth = len(timeFormat)

const timeFormat = "2006-01-02T15:04:05.000 "

// A source is one stream of one rank.
type source struct {
	rank   int
	stderr bool
}

var (
	launcherSource = source{rank: -1, stderr: true}
	progressSource = source{rank: -2, stderr: true}
)

// foldedRank is the source of lines that come from the folder.
const foldedRank = -3

// A piece is some output from one source, on its way to a sink.
type piece struct {
	source source
	data   []byte
	at     time.Time
	done   func()
	logs   *attemptLogs // as they were when it was written
	hidden bool         // it is for the logs alone
	flush  bool         // it has no data, and is done once all before it has been written
	do     func(*sink)  // if set, it has no data, and stands for this call on the sink's goroutine
}

// A sink writes pieces to one destination, from a goroutine of its own.
type sink struct {
	mux     *Mux
	written chan struct{}

	mu     sync.Mutex
	more   sync.Cond
	queue  []piece
	closed bool

	// The rest belongs to the goroutine.
	line   lineState
	batch  []byte
	stderr bool // where batch goes

	folder *folder         // nil without --fold
	begun  map[source]bool // sources whose current line was shown unfolded, because it came in parts
	timer  *time.Timer     // wakes the goroutine when a folded line is due

	screen     *screen // nil unless the destination is a terminal that can move its cursor
	fileEditor *editor // for standard error, if the destination is a regular file
	logEditor  editor
	redrawAt   time.Time // when the goroutine is next woken for the screen or an editor; it may be past
}

func newSink(mux *Mux, to *stream) *sink {
	s := &sink{mux: mux, written: make(chan struct{}), stderr: to == mux.stderr}
	s.more.L = &s.mu
	s.logEditor = editor{forFile: true, plain: true, emit: func(p piece) { p.logs.write(p, s.markOf(p)) }}
	switch {
	case mux.options.Record.IsDetached():
	case to.terminal && os.Getenv("TERM") != "dumb":
		s.screen = newScreen(s, to.to.(*os.File))
	case to.terminal || isRegularFile(to.to):
		s.fileEditor = &editor{forFile: true, emit: s.display}
	}
	if mux.options.FoldOutput {
		s.folder, s.begun = newFolder(s.showFolded), map[source]bool{}
		s.folder.tag = mux.tag
		s.timer = time.AfterFunc(foldDelay, s.wake)
	}
	go s.run()
	return s
}

// add drops the piece if the sink is closed.
func (s *sink) add(p piece) {
	if p.at.IsZero() && (s.mux.options.TimestampOutput || s.mux.options.FoldOutput) {
		p.at = time.Now()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.queue = append(s.queue, p)
		s.more.Signal()
	}
}

// call has the sink's goroutine call do, after it has dealt with the pieces that were added before.
func (s *sink) call(do func(*sink)) { s.add(piece{do: do}) }

func (s *sink) wake() { s.call(func(*sink) {}) }

// afterWriting has the sink's goroutine call done once the pieces that were added before have been written.
func (s *sink) afterWriting(done func()) {
	s.add(piece{source: launcherSource, flush: true, done: done})
}

func (s *sink) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.more.Signal()
}

func (s *sink) take() []piece {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) == 0 && !s.closed {
		s.more.Wait()
	}
	queue := s.queue
	s.queue = nil
	return queue
}

func (s *sink) run() {
	defer close(s.written)
	for queue := s.take(); len(queue) > 0; queue = s.take() {
		for i, p := range queue {
			s.show(p)
			queue[i] = piece{}
		}
		s.releaseDue()
		s.redraw()
		s.flush()
	}
	if s.folder != nil {
		s.timer.Stop()
		s.folder.release(time.Now())
		s.flush()
	}
	// Unmarked output is left exactly as the rank wrote it.
	if s.line.source == progressSource || s.mux.options.TagOutput || s.mux.options.TimestampOutput || s.mux.options.FoldOutput {
		s.batch = s.line.end(s.batch)
		s.flush()
	}
}

func (s *sink) show(p piece) {
	switch {
	case p.do != nil:
		p.do(s)
	case p.flush:
		s.flush()
	case p.source.rank < 0:
		if p.logs != nil {
			p.logs.write(p, nil)
		}
		if s.screen != nil {
			s.screen.editor.finishLeft()
		}
		s.display(p)
	default:
		s.showRank(p)
	}
	if p.done != nil {
		p.done()
	}
}

func (s *sink) showRank(p piece) {
	if p.logs != nil {
		s.logEditor.write(p)
	}
	switch {
	case s.mux.passesUnchanged.Load():
		s.display(p)
	case s.screen != nil:
		s.screen.write(p)
	case s.fileEditor != nil && p.source.stderr && !p.hidden: // standard output may be data
		s.fileEditor.write(p)
	default:
		s.display(p)
	}
}

// display passes text to the destination, in the form that the options ask for.
func (s *sink) display(p piece) {
	switch {
	case p.hidden:
	case s.mux.options.Record.IsDetached():
		s.batch = appendTranscript(s.batch, p, s.mux.options.TimestampOutput)
		if len(s.batch) >= batchSize {
			s.flush()
		}
	case s.folder != nil:
		s.fold(p)
	default:
		s.write(p.source, s.markOf(p), p.data)
	}
}

// redraw passes on the unfinished lines that are due, and draws the bars. It has the goroutine woken if more will be due.
func (s *sink) redraw() {
	now, c := time.Now(), s.screen
	isDue := !now.Before(s.redrawAt)
	if isDue {
		waiting := s.logEditor.passOnDue(now)
		if s.fileEditor != nil {
			waiting = s.fileEditor.passOnDue(now) || waiting
		}
		if c != nil {
			waiting = c.editor.passOnDue(now) || c.stale || waiting
		}
		if waiting {
			s.redrawAt = now.Add(redrawInterval)
			time.AfterFunc(redrawInterval, s.wake)
		}
	}
	if c != nil {
		c.restorePrompt()
		if c.stale && (isDue || !c.drawn) {
			c.draw()
		}
	}
}

// finishLines passes on all unfinished lines, once their ranks are gone.
func (s *sink) finishLines() {
	s.logEditor.finish()
	if s.fileEditor != nil {
		s.fileEditor.finish()
	}
	if s.screen != nil {
		s.screen.finish()
	}
}

func (s *sink) write(from source, mark, data []byte) {
	if s.screen != nil {
		s.screen.makeRoom(from)
	}
	if s.line.source != from {
		mayHaveBarsBelow := s.screen != nil && s.line.open && s.line.source.rank >= 0 && s.mux.passesUnchanged.Load()
		s.batch = s.line.end(s.batch)
		if mayHaveBarsBelow && from == launcherSource {
			s.batch = append(s.batch, eraseToEnd...)
		}
	}
	if from.stderr != s.stderr {
		s.flush()
		s.stderr = from.stderr
	}
	if len(mark) == 0 && len(data) >= batchSize/2 { // it is worth a write of its own, and needs no copy
		s.batch = s.line.append(s.batch, from, nil, nil)
		s.flush()
		s.writeOut(data)
		s.line.open = data[len(data)-1] != '\n'
		return
	}
	s.batch = s.line.append(s.batch, from, mark, data)
	if len(s.batch) >= batchSize {
		s.flush()
	}
}

// fold gives whole lines to the folder. Prompts, progress bars and notes do not wait, but follow what came before them.
func (s *sink) fold(p piece) {
	if p.source.rank < 0 {
		s.releaseFolded()
		s.write(p.source, nil, p.data)
		return
	}
	for line := range bytes.Lines(p.data) {
		ends := line[len(line)-1] == '\n'
		if ends && !s.begun[p.source] {
			s.folder.add(p.source, line, p.at)
			continue
		}
		if !s.begun[p.source] {
			s.folder.release(time.Now())
		}
		s.folder.history.addGap()
		s.begun[p.source] = !ends
		s.write(p.source, s.mark(p.at, s.mux.tag([]int{p.source.rank}), true), line)
	}
}

func (s *sink) showFolded(ranks string, line lineKey, at time.Time) {
	s.write(source{rank: foldedRank, stderr: line.stderr}, s.mark(at, ranks, true), []byte(line.text))
}

func (s *sink) releaseFolded() {
	if s.folder != nil {
		s.folder.release(time.Now())
		s.folder.history.addGap()
	}
}

func (s *sink) releaseDue() {
	if s.folder == nil {
		return
	}
	s.folder.release(time.Now().Add(-foldDelay))
	if at, ok := s.folder.oldest(); ok {
		s.timer.Reset(time.Until(at.Add(foldDelay)))
	}
}

func (s *sink) markOf(p piece) []byte {
	if p.source.rank < 0 {
		return nil
	}
	return s.mark(p.at, strconv.Itoa(p.source.rank), s.mux.options.TagOutput)
}

func (s *sink) mark(at time.Time, ranks string, tag bool) []byte {
	var mark []byte
	if s.mux.options.TimestampOutput {
		mark = at.AppendFormat(mark, timeFormat)
	}
	if tag {
		mark = append(append(append(mark, '['), ranks...), "] "...)
	}
	return mark
}

func (s *sink) flush() {
	if len(s.batch) > 0 {
		s.writeOut(s.batch)
	}
	s.batch = s.batch[:0]
}

func (s *sink) writeOut(text []byte) {
	to := s.mux.stdout
	if s.stderr {
		to = s.mux.stderr
	}
	s.mux.write(to, text)
}

// A lineState knows whose line is unfinished at one destination.
type lineState struct {
	source source
	open   bool
}

// end finishes an open line, or erases it if it is the progress line.
func (l *lineState) end(to []byte) []byte {
	switch {
	case !l.open:
	case l.source == progressSource:
		to = append(to, "\r\x1b[K"...)
	default:
		to = append(to, '\n')
	}
	l.open = false
	return to
}

// append adds data to the text, with mark at the start of each line.
func (l *lineState) append(to []byte, from source, mark, data []byte) []byte {
	if from != l.source || from == progressSource {
		to = l.end(to)
	}
	l.source = from
	if len(mark) == 0 && len(data) > 0 {
		l.open = data[len(data)-1] != '\n'
		return append(to, data...)
	}
	for line := range bytes.Lines(data) {
		if !l.open {
			to = append(to, mark...)
		}
		to = append(to, line...)
		l.open = line[len(line)-1] != '\n'
	}
	return to
}
