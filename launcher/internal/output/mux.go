// Package output merges the ranks' output and the launcher's events, so that lines never interleave, and keeps the files of
// --output-dir. Start reading at [Mux.Write]. Each destination has a sink, whose goroutine marks, folds and writes the lines.
// Before that, an editor makes clean lines of what progress bars draw, and on a terminal a screen shows the bars themselves.
package output

import (
	"context"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/keyboard"
	"github.com/gorun-hpc/gorun/launcher/internal/rawio"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

// Options says where output goes and how it is marked.
type Options struct {
	option.Output
	Stdout, Stderr io.Writer
	// Record, unless nil, gets every event. If its job is detached, the output is written as a transcript.
	Record *record.Writer
}

// A Mux takes output from any goroutine and never blocks; senders bound it by waiting for their
// done callbacks. A stalled reader of one stream does not hold up the other.
type Mux struct {
	options        Options
	stdout, stderr *stream
	out, err       *sink                       // one sink when both lead to the same place
	logs           atomic.Pointer[attemptLogs] // nil without --output-dir
	verdicts       sync.WaitGroup              // verdicts on their way to the logs
	readerLeft     chan error
	onlyInLogs     atomic.Bool                  // some of the ranks' output was not shown
	shown          map[int]bool                 // Options.OutputRanks
	plan           atomic.Pointer[mapping.Plan] // nil without Options.TagByHost

	passesUnchanged atomic.Bool // the job has one rank, whose lines are not marked
}

// New starts a Mux.
func New(options Options) *Mux {
	m := &Mux{options: options, readerLeft: make(chan error, 1), shown: map[int]bool{}}
	for _, rank := range options.OutputRanks {
		m.shown[rank] = true
	}
	m.stdout, m.stderr = newStream("standard output", options.Stdout), newStream("standard error", options.Stderr)
	m.out = newSink(m, m.stdout)
	m.err = m.out
	if !samePlace(options.Stdout, options.Stderr) {
		m.err = newSink(m, m.stderr)
	}
	return m
}

// Write shows a rank's output, and calls done when data is no longer held.
func (m *Mux) Write(rank int, stderr bool, data []byte, done func()) {
	to, stream := m.out, m.stdout
	if stderr {
		to, stream = m.err, m.stderr
	}
	hidden := m.hides(rank) && !m.options.Record.IsDetached() // gorun logs can show any rank
	if hidden || stream.discards {
		m.onlyInLogs.Store(true)
	}
	to.add(piece{source: source{rank, stderr}, data: data, done: done, logs: m.logs.Load(), hidden: hidden})
}

func (m *Mux) hides(rank int) bool { return m.options.OutputRanks != nil && !m.shown[rank] }

// SetState records what the job is doing. A detached job's state follows the notes that were emitted before it,
// because gorun --detach shows the notes until the state changes.
func (m *Mux) SetState(state record.State) {
	if w := m.options.Record; w.IsDetached() {
		m.err.afterWriting(func() { w.SetState(state) })
	} else {
		w.SetState(state)
	}
}

// Emit shows an event on standard error, as its [event.Display] says, and copies it to the logs with its time.
// It is a job's [event.Sink].
func (m *Mux) Emit(e event.Event) {
	if chosen, ok := e.(event.PlanChosen); ok {
		o := &m.options
		m.passesUnchanged.Store(len(chosen.Plan.Ranks) == 1 && !o.TagOutput && !o.TimestampOutput && !o.FoldOutput)
		if o.TagByHost {
			m.plan.Store(chosen.Plan)
		}
	}
	if failed, ok := e.(event.FailureTolerated); ok && m.options.TagByHost && failed.Failure.Rank >= 0 {
		// As a line of gorun's own, each failure would cut short the folding of the other hosts' lines.
		m.Write(failed.Failure.Rank, true, []byte(failed.FoldedText()), nil)
		return
	}
	m.options.Record.Add(e)
	switch display := event.DisplayOf(e); {
	case display == event.ProgressLine:
		m.showProgress(e.Text())
	case display == event.Always || m.options.Verbose:
		m.addOwnLines(e.Text())
	}
}

// tag names the ranks that have printed a folded line.
func (m *Mux) tag(ranks []int) string {
	plan := m.plan.Load()
	if plan == nil || ranks[len(ranks)-1] >= len(plan.Ranks) { // spawned ranks are not in the plan
		return text.ShortSet(ranks)
	}
	names := make([]string, len(ranks))
	for i, rank := range ranks {
		names[i] = plan.Hosts[plan.Ranks[rank].Host].String()
	}
	return text.Hosts(names)
}

func (m *Mux) addOwnLines(lines string) {
	m.err.add(piece{source: launcherSource, data: []byte(lines), at: time.Now(), logs: m.logs.Load()})
}

// showProgress puts a line at the bottom of the terminal, if standard error is one, cut to its width.
func (m *Mux) showProgress(line string) {
	if columns, _, ok := TerminalSize(m.options.Stderr); ok {
		if runes := []rune(line); columns > 1 && len(runes) >= columns {
			line = string(runes[:columns-1])
		}
		m.err.add(piece{source: progressSource, data: []byte(line)})
	}
}

// SetTurn says which rank has the keyboard, so that a terminal shows its prompt.
func (m *Mux) SetTurn(turn keyboard.Turn) { m.withScreens(func(c *screen) { c.setTurn(turn) }) }

// HideBars takes the progress bars off the terminal, until show is called. It waits for that unless ctx ends first.
func (m *Mux) HideBars(ctx context.Context) (show func()) {
	hide := func(hidden bool) {
		m.withScreens(func(c *screen) {
			c.hidden = hidden
			c.draw()
		})
	}
	hide(true)
	for _, s := range m.sinks() {
		written := make(chan struct{})
		s.afterWriting(func() { close(written) })
		select {
		case <-written:
		case <-s.written:
		case <-ctx.Done():
		}
	}
	return func() { hide(false) }
}

func (m *Mux) sinks() []*sink { return slices.Compact([]*sink{m.out, m.err}) }

func (m *Mux) withScreens(do func(*screen)) {
	for _, s := range m.sinks() {
		if s.screen != nil {
			s.call(func(s *sink) { do(s.screen) })
		}
	}
}

// WriteResult writes what a command was run for, such as the table of a check, to standard output.
func (m *Mux) WriteResult(result []byte) {
	m.out.add(piece{source: source{rank: launcherSource.rank}, data: result})
}

// ReaderLeft yields the error of a write to a pipe or socket whose reader has gone. Other errors end nothing; see Loss.
func (m *Mux) ReaderLeft() <-chan error { return m.readerLeft }

// A stream is standard output or standard error. Only the goroutine of its sink writes to it.
type stream struct {
	name       string
	to         io.Writer
	terminal   bool
	discards   bool // it is the null device; known only with logs
	readerLeft bool
	sizer      rawio.PipeSizer

	mu  sync.Mutex // Loss may read gap while a stalled write is under way
	gap gap
}

func newStream(name string, to io.Writer) *stream {
	_, _, terminal := TerminalSize(to)
	return &stream{name: name, to: to, terminal: terminal}
}

// write counts what an error has lost. Later writes are still tried, as a full disk may have room again.
func (m *Mux) write(s *stream, data []byte) {
	if s.readerLeft {
		return
	}
	written, err := userfile.WriteBlocking(s.to, data)
	if err != nil && readerLeft(err) {
		s.readerLeft = true
		select {
		case m.readerLeft <- err:
		default:
		}
		return
	}
	if file, ok := s.to.(*os.File); ok {
		s.sizer.Wrote(file, written)
	}
	s.mu.Lock()
	first := s.gap.record(len(data), written, err)
	s.mu.Unlock()
	if first {
		m.Emit(event.WriteFailed{Destination: s.name, Cause: err.Error()})
	}
}

func (m *Mux) finishLines() {
	for _, s := range m.sinks() {
		s.call((*sink).finishLines)
	}
}

// Close takes no more output, and returns a channel that is closed once all has been written.
// endLine ends an unfinished line on standard error, for a message that is to follow.
func (m *Mux) Close(endLine bool) <-chan struct{} {
	m.finishLines()
	if endLine {
		m.addOwnLines("")
	}
	m.out.close()
	m.err.close()
	written := make(chan struct{})
	go func() {
		<-m.out.written
		<-m.err.written
		m.verdicts.Wait()
		close(written)
	}()
	return written
}
