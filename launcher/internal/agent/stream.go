package agent

import (
	"bytes"
	"os"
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
	// quotedSize is how much of a rank's standard error goes to the failure report.
	quotedSize = 2 << 10
)

var readBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// A stream relays one of a rank's output pipes in whole lines.
type stream struct {
	step   *step
	file   *os.File
	raw    syscall.RawConn
	rank   int
	stderr bool
	prompt bool

	sending sync.Mutex // keeps pieces in order, and is held while waiting for credit

	mu      sync.Mutex
	pending []byte
	whole   int // bytes of pending that are whole lines
	tail    []byte
	crash   errortext.CrashFinder
	timer   *time.Timer // set while an unfinished line is due to be sent

	turnLimit *jobclock.Timer // set while the stream has the turn to finish a long line; mu guards it too
}

func (owner *step) relay(file *os.File, rank int, stderr, prompt bool) *stream {
	raw, _ := file.SyscallConn() // fails only for a nil file
	s := &stream{step: owner, file: file, raw: raw, rank: rank, stderr: stderr}
	s.prompt = prompt || len(owner.layout.HostOf) == 1 && owner.layout.World == 0 // a lone rank's lines have none to mix with
	owner.attempt.streamsMu.Lock()
	owner.attempt.streams = append(owner.attempt.streams, s)
	owner.attempt.streamsMu.Unlock()
	owner.attempt.pumps.Go(s.pump)
	return s
}

func (s *stream) pump() {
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
		s.send(!open)
		s.schedule()
		s.awaitRoom()
	}
}

// finish ends the stream even if a process outside the job holds the pipe open.
func (s *stream) finish() { _ = s.file.SetReadDeadline(time.Now()) }

// fill reads once, without blocking, and reports whether there is anything new to send.
func (s *stream) fill(fd uintptr) (got, open bool) {
	buffer := readBuffers.Get().(*[64 << 10]byte)
	defer readBuffers.Put(buffer)
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := syscall.Read(int(fd), buffer[:])
	if n <= 0 {
		return s.whole > 0, err == syscall.EAGAIN // a terminal ends with EIO
	}
	s.step.activity.wrote.Store(true)
	data := buffer[:n]
	if end := bytes.LastIndexByte(data, '\n'); end >= 0 {
		s.whole = len(s.pending) + end + 1
		s.stopTimer()
	}
	s.pending = append(s.pending, data...)
	unsent.bytes.Add(int64(n))
	s.remember(data)
	return true, true
}

func (s *stream) remember(data []byte) {
	if s.stderr {
		s.crash.Feed(data)
	}
	data = data[max(len(data)-tailSize, 0):]
	if len(s.tail)+len(data) > 2*tailSize { // so that short writes seldom move it
		s.tail = s.tail[:copy(s.tail, s.tail[len(s.tail)-tailSize:])]
	}
	s.tail = append(s.tail, data...)
}

// insert adds whole lines that a library has sent by another way, without blocking.
func (s *stream) insert(lines string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) >= maxLine {
		return
	}
	s.pending = slices.Concat(s.pending[:s.whole], []byte(lines), s.pending[s.whole:])
	s.whole += len(lines)
	unsent.bytes.Add(int64(len(lines)))
	s.remember([]byte(lines))
	s.step.attempt.pumps.Go(func() { s.send(false) })
}

// send passes on the whole lines and, if asked or if it is too long, the unfinished one.
func (s *stream) send(unfinished bool) {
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
	hadTurn := s.takeTurnLimit()
	s.mu.Unlock()

	s.step.activity.sending.Add(1)
	s.step.agent.credit.send(s.step, wire.Output{Rank: s.rank, Stderr: s.stderr, Data: data})
	s.step.activity.sending.Add(-1)
	unsent.bytes.Add(-int64(cut))
	if hadTurn {
		<-unsent.turn
	}
}

func (s *stream) schedule() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) == 0 || s.timer != nil {
		return
	}
	delay := promptDelay
	if !s.prompt {
		if bytes.IndexByte(s.pending[max(len(s.pending)-tailSize, 0):], '\r') < 0 {
			return
		}
		delay = progressDelay
	}
	s.timer = time.AfterFunc(delay, func() { s.send(true) })
}

func (s *stream) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// cause returns the lines that explain the rank's latest error, among those that have been read.
func (s *stream) cause() []string {
	if s == nil { // the rank never started
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.crash.Cause()
}

// lastLines returns the end of what the rank has written, and the cause of a crash, however far behind the reader of output is.
func (s *stream) lastLines() (tail []byte, cause []string) {
	if s == nil { // the rank never started
		return nil, nil
	}
	_ = s.raw.Control(func(fd uintptr) { s.fill(fd) }) // one read empties a pipe; a closed one is empty already
	s.mu.Lock()
	defer s.mu.Unlock()
	return bytes.Clone(s.tail), s.crash.Cause()
}
