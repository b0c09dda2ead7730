package stdio

import (
	"bytes"
	"os"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/errortext"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// maxLine is the longest line that is kept whole. A longer one is sent in parts.
	maxLine = 8 << 20
	// promptDelay is how long an unfinished line waits for its end while someone is watching.
	promptDelay = 150 * time.Millisecond
	// progressDelay does the same for a progress bar on its way to a log, which may not end for hours.
	progressDelay = 5 * time.Second
	// tailSize is how much of each stream is kept to be searched for a known failure, which a long traceback may follow.
	tailSize = 8 << 10
)

var colours = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;:]*m") })

// A Stream relays one of a rank's output pipes in whole lines.
type Stream struct {
	Source
	set  *Set
	file *os.File
	raw  syscall.RawConn

	sending sync.Mutex // keeps pieces in order, and is held while waiting for credit

	mu      sync.Mutex
	pending []byte
	whole   int // bytes of pending that are whole lines
	tail    []byte
	crash   errortext.CrashFinder
	timer   *time.Timer // set while an unfinished line is due to be sent

	turnLimit *jobclock.Timer // set while the stream has the turn to finish a long line; mu guards it too
}

func (s *Stream) isTerminal() bool { return s.Terminal != nil && s.file == s.Terminal.master }

// pump reads and sends until the pipe ends.
func (s *Stream) pump() {
	defer s.file.Close()
	for open := true; open; {
		err := s.raw.Read(func(fd uintptr) bool {
			var got bool
			got, open = s.fill(fd)
			return got || !open
		})
		if err != nil { // finish was called: take what is there, and wait for no more
			_ = s.raw.Control(func(fd uintptr) { open, _ = s.fill(fd) })
		}
		if !open && s.EndLine {
			s.endLine()
		}
		isEcho := false
		if s.Terminal != nil {
			isEcho = s.Terminal.announced.Load()
			notify(s.Terminal.changed)
		}
		s.send(!open || isEcho)
		s.schedule()
		s.awaitRoom()
	}
}

// endLine adds a newline, unless the rank's output is empty or ends with one.
func (s *Stream) endLine() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.tail) > 0 && s.tail[len(s.tail)-1] != '\n' {
		s.pending = append(s.pending, '\n')
		s.set.Sender.unsent.bytes.Add(1)
	}
}

// finish ends the stream even if a process outside the job holds the pipe open.
func (s *Stream) finish() { _ = s.file.SetReadDeadline(time.Now()) }

// fill reads once, without waiting for output, and reports whether there is anything new to send.
func (s *Stream) fill(fd uintptr) (got, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	held := len(s.pending)
	s.pending = wire.AppendRead(s.pending, func(into []byte) (n int) {
		n, err = syscall.Read(int(fd), into) // not with package rawio, because a rank may splice to its pipe
		return max(n, 0)
	})
	data := s.pending[held:]
	if len(data) == 0 {
		return s.whole > 0, err == syscall.EAGAIN // a terminal ends with EIO
	}
	s.Activity.wrote.Store(true)
	if end := bytes.LastIndexByte(data, '\n'); end >= 0 {
		s.whole = held + end + 1
		s.stopTimer()
	}
	s.set.Sender.unsent.bytes.Add(int64(len(data)))
	s.remember(data)
	return true, true
}

// remember keeps what a report of the rank's failure would need. The caller holds s.mu.
func (s *Stream) remember(data []byte) {
	if s.isTerminal() && bytes.IndexByte(data, 0x1b) >= 0 { // on a terminal, Python colours its tracebacks
		data = colours().ReplaceAllLiteral(data, nil)
	}
	if s.Stderr {
		s.crash.Feed(data)
	}
	data = data[max(len(data)-tailSize, 0):]
	if len(s.tail)+len(data) > 2*tailSize { // so that short writes seldom move it
		s.tail = s.tail[:copy(s.tail, s.tail[len(s.tail)-tailSize:])]
	}
	s.tail = append(s.tail, data...)
}

// Insert adds whole lines that an MPI library has sent through its server and not the pipe. It never blocks.
func (s *Stream) Insert(lines string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) >= maxLine {
		return
	}
	s.pending = slices.Concat(s.pending[:s.whole], []byte(lines), s.pending[s.whole:])
	s.whole += len(lines)
	s.set.Sender.unsent.bytes.Add(int64(len(lines)))
	s.remember([]byte(lines))
	s.set.pumps.Go(func() { s.send(false) })
}

// send passes on the whole lines and, if asked or if it is too long, the unfinished one.
func (s *Stream) send(unfinished bool) {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.mu.Lock()
	cut := s.whole
	if unfinished || len(s.pending)-s.whole >= maxLine {
		cut = len(s.pending)
		s.stopTimer()
	}
	if cut == 0 {
		s.mu.Unlock()
		return
	}
	data := s.pending[:cut]
	s.pending, s.whole = append([]byte(nil), s.pending[cut:]...), 0 // a copy, so that the rest does not keep a long line in memory
	hadTurn := s.turnLimit != nil
	if hadTurn {
		s.turnLimit.Stop()
		s.turnLimit = nil
	}
	s.mu.Unlock()

	s.Activity.sending.Add(1)
	s.set.Sender.send(s.Step, wire.Output{Rank: s.Rank, Stderr: s.Stderr, Echo: s.Echo, Data: data})
	s.Activity.sending.Add(-1)
	s.set.Sender.unsent.bytes.Add(-int64(cut))
	if hadTurn {
		<-s.set.Sender.unsent.turn
	}
}

// schedule sets a timer to send the unfinished line, if it is a prompt or a progress bar.
func (s *Stream) schedule() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) == 0 || s.timer != nil {
		return
	}
	delay := promptDelay
	if !s.Prompt {
		if bytes.IndexByte(s.pending[max(len(s.pending)-tailSize, 0):], '\r') < 0 {
			return
		}
		delay = progressDelay
	}
	s.timer = time.AfterFunc(delay, func() { s.send(true) })
}

func (s *Stream) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// Cause returns the lines that explain the rank's latest error, among those that have been read.
func (s *Stream) Cause() []string {
	if s == nil { // the rank never started
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.crash.Cause()
}

// LastLines returns the end of what the rank has written, and the cause of a crash, however far behind the reader of
// the output is.
func (s *Stream) LastLines() (tail []byte, cause []string) {
	if s == nil { // the rank never started
		return nil, nil
	}
	reads := 1 // that empties a pipe
	if s.isTerminal() {
		reads = 32 // a terminal gives 4 KiB at a time
	}
	for range reads {
		_ = s.raw.Control(func(fd uintptr) { s.fill(fd) }) // a closed stream is empty already
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return bytes.Clone(s.tail), s.crash.Cause()
}
