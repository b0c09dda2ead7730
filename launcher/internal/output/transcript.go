package output

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"
)

// A transcript is a detached job's output, in one text file from which every byte of every rank can be recovered.
// Each line of a rank's begins with a label: "[3] " for rank 3's standard output, and "[3e] " for its standard error.
// A "+" in the label, as in "[3e+] ", means that the rank wrote no newline there. With --timestamp-output, the label
// ends with "@" and the Unix time in milliseconds. Any other line is one of gorun's own, so this process may also write
// to the file directly, as Go's runtime does when it crashes.

// appendTranscript adds a piece to a transcript.
func appendTranscript(to []byte, p piece, withTime bool) []byte {
	for line := range bytes.Lines(p.data) {
		text, whole := bytes.CutSuffix(line, []byte("\n"))
		if p.source != launcherSource {
			to = strconv.AppendInt(append(to, '['), int64(p.source.rank), 10)
			if p.source.stderr {
				to = append(to, 'e')
			}
			if !whole {
				to = append(to, '+')
			}
			if withTime {
				to = strconv.AppendInt(append(to, '@'), p.at.UnixMilli(), 10)
			}
			to = append(to, "] "...)
		}
		to = append(append(to, text...), '\n')
	}
	return to
}

// parseTranscript returns the piece that one whole line of a transcript stands for.
func parseTranscript(line []byte) piece {
	own := piece{source: launcherSource, data: line}
	label, data, hasEnd := bytes.Cut(line, []byte("] "))
	label, hasStart := bytes.CutPrefix(label, []byte("["))
	label, millis, hasTime := bytes.Cut(label, []byte("@"))
	label, unfinished := bytes.CutSuffix(label, []byte("+"))
	label, stderr := bytes.CutSuffix(label, []byte("e"))
	rank, err := strconv.Atoi(string(label))
	if !hasStart || !hasEnd || err != nil || rank < launcherSource.rank {
		return own
	}
	p := piece{source: source{rank, stderr}, data: data}
	if unfinished {
		p.data = data[:len(data)-1]
	}
	if at, err := strconv.ParseInt(string(millis), 10, 64); hasTime && err == nil {
		p.at = time.UnixMilli(at)
	}
	return p
}

// A Replay shows a transcript, which may still be growing, on a Mux.
type Replay struct {
	// Own says whether gorun's own lines are shown. The Mux's OutputRanks says which ranks' are.
	Own bool

	mux        *Mux
	from       *bufio.Reader
	torn       []byte  // the start of a line that the file does not hold in full yet
	unfinished []piece // ranks' lines that wait for their ends, so that another rank's does not split them
	run        piece   // lines that follow each other from one source, which the Mux gets together
	unwritten  int     // how many bytes have been shown since the Mux was last waited for
}

// NewReplay returns a Replay that starts at the reader's position.
func NewReplay(from io.Reader, to *Mux) *Replay {
	return &Replay{Own: true, mux: to, from: bufio.NewReaderSize(from, batchSize)}
}

// CatchUp shows all that the transcript has gained, and waits until that is written. It fails if the Mux's reader has left.
func (r *Replay) CatchUp() error {
	for {
		line, err := r.from.ReadSlice('\n')
		if err != nil {
			r.torn = append(r.torn, line...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case errors.Is(err, io.EOF):
			r.showUnfinished()
			return r.awaitWritten()
		case err != nil:
			r.endRun()
			return err
		}
		if r.torn != nil {
			line, r.torn = append(r.torn, line...), nil
		}
		r.add(parseTranscript(line))
		if r.unwritten > batchSize {
			if err := r.awaitWritten(); err != nil {
				return err
			}
		}
	}
}

// add keeps no reference to the piece's data.
func (r *Replay) add(p piece) {
	if r.mux.out == r.mux.err && r.mux.out.screen != nil { // it keeps unfinished lines apart, and needs a prompt before its echo
		r.show(p)
		return
	}
	if p.source == launcherSource {
		r.showUnfinished()
	}
	i := slices.IndexFunc(r.unfinished, func(begun piece) bool { return begun.source == p.source })
	if i >= 0 {
		p.data, p.at = append(r.unfinished[i].data, p.data...), r.unfinished[i].at
		r.unfinished = slices.Delete(r.unfinished, i, i+1)
	}
	if !bytes.HasSuffix(p.data, []byte("\n")) && len(p.data) < batchSize {
		if i < 0 { // a joined line is a copy already
			p.data = bytes.Clone(p.data)
		}
		r.unfinished = append(r.unfinished, p)
		return
	}
	r.show(p)
}

func (r *Replay) showUnfinished() {
	for _, p := range r.unfinished {
		r.show(p)
	}
	r.unfinished = nil
}

func (r *Replay) show(p piece) {
	m := r.mux
	isOwn := p.source.rank < 0
	if isOwn && !r.Own || !isOwn && m.hides(p.source.rank) {
		return
	}
	r.unwritten += len(p.data)
	if p.source != r.run.source || !p.at.Equal(r.run.at) {
		r.endRun()
	}
	r.run.source, r.run.at, r.run.data = p.source, p.at, append(r.run.data, p.data...)
}

func (r *Replay) endRun() {
	switch {
	case len(r.run.data) == 0:
	case r.run.source.stderr:
		r.mux.err.add(r.run)
	default:
		r.mux.out.add(r.run)
	}
	r.run = piece{}
}

func (r *Replay) awaitWritten() error {
	r.endRun()
	for _, s := range r.mux.sinks() {
		written := make(chan struct{})
		s.afterWriting(func() { close(written) })
		<-written
	}
	r.unwritten = 0
	select {
	case err := <-r.mux.readerLeft:
		return err
	default:
		return nil
	}
}
