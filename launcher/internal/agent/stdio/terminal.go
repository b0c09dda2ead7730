package stdio

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// The kernel tells nobody that a process has begun to wait for a terminal. So a Terminal checks when there is a reason:
// the rank has written or been sent something, or the launcher has asked. It checks again after pauses that double.
const (
	firstCheck = 30 * time.Millisecond
	// lastCheck is the longest pause, after which the checks end unless the rank is at a prompt.
	lastCheck = time.Second
	// promptCheck is the longest pause at a prompt.
	promptCheck = 250 * time.Millisecond
	// promptLinger is how long a rank keeps the keyboard after it stops waiting, so that a debugger does not lose it at each command.
	promptLinger = 500 * time.Millisecond
)

// A Terminal is a rank's pseudo-terminal. It finds out when the rank waits for input, and passes it what is typed.
//
// It is not the rank's controlling terminal, because the kernel would then send SIGHUP to all that the rank leaves running.
type Terminal struct {
	master *os.File // the Stream that reads it also closes it
	raw    syscall.RawConn
	name   string // in /proc

	changed   chan struct{} // has a value if there is a new reason to check
	queried   atomic.Bool
	announced atomic.Bool // the launcher has been told that the rank waits, and has not sent a whole line since
}

// NewTerminal returns a Terminal, and a descriptor for the rank. The caller must open a Stream that reads it.
func NewTerminal(size wire.WindowSize) (_ *Terminal, theirs int, err error) {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	_ = unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)
	theirs, err = openPeer(master, 0)
	if err != nil {
		_ = unix.Close(master)
		return nil, 0, err
	}
	if modes, err := unix.IoctlGetTermios(theirs, unix.TCGETS); err == nil {
		modes.Oflag &^= unix.OPOST // bytes pass unchanged
		modes.Iflag |= unix.IUTF8  // backspace removes a whole character
		_ = unix.IoctlSetTermios(theirs, unix.TCSETS, modes)
	}
	t := &Terminal{name: otherEnd(master), master: os.NewFile(uintptr(master), "terminal"), changed: make(chan struct{}, 1)}
	t.raw, _ = t.master.SyscallConn() // fails only for a nil file
	t.Resize(size)
	return t, theirs, nil
}

func openPeer(master, flags int) (int, error) {
	fd, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, uintptr(unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|flags))
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

// otherEnd returns the name that /proc gives to the rank's end of one of our pipes or terminals.
func otherEnd(ours int) string {
	if number, err := unix.IoctlGetUint32(ours, unix.TIOCGPTN); err == nil {
		return "/dev/pts/" + strconv.Itoa(int(number))
	}
	return proctree.FileName(ours)
}

// Resize sets the size of the window.
func (t *Terminal) Resize(size wire.WindowSize) {
	_ = t.raw.Control(func(fd uintptr) {
		_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.Rows), Col: uint16(size.Columns)})
	})
}

// Type passes on keys without blocking, and reports whether the rank is to get SIGINT for them.
func (t *Terminal) Type(keys wire.Keys) (interrupts bool) {
	_ = t.raw.Control(func(fd uintptr) {
		modes, err := unix.IoctlGetTermios(int(fd), unix.TCGETS)
		interrupts = err == nil && modes.Lflag&unix.ISIG != 0 && modes.Cc[unix.VINTR] != 0 && slices.Contains(keys.Data, modes.Cc[unix.VINTR])
		_, _ = unix.Write(int(fd), keys.Data)
	})
	if keys.EndLine() {
		t.announced.Store(false)
	}
	notify(t.changed)
	return interrupts
}

// Query has the Terminal check thoroughly whether the rank waits for input.
func (t *Terminal) Query() {
	t.queried.Store(true)
	notify(t.changed)
}

// A Reader is the rank whose waits a Terminal reports.
type Reader struct {
	Streams   []*Stream
	Processes func() []proctree.Process
	// Report is called with true each time that the rank wants a line, and with false once it has left its prompt.
	Report func(waits bool)
}

// Watch reports the rank's waits for input, until gone is closed.
func (t *Terminal) Watch(rank Reader, gone <-chan struct{}) {
	var waitedAt time.Time // zero unless the rank is at a prompt
	for pause := firstCheck; ; {
		atPrompt := !waitedAt.IsZero()
		var due <-chan time.Time
		if pause <= lastCheck {
			due = time.After(pause)
		}
		thorough := atPrompt
		select {
		case <-gone:
			return
		case <-t.changed:
			time.Sleep(firstCheck)
			pause = firstCheck
		case <-due:
			pause *= 2
			thorough = thorough || slices.ContainsFunc(rank.Streams, (*Stream).endsLikeAPrompt)
		}
		thorough = t.queried.Swap(false) || thorough

		// This is read first, so that a check from before a line was typed cannot ask for another.
		announced := t.announced.Load()
		switch waits := t.isAwaited(rank, thorough); {
		case waits && announced: // by now the launcher is ready to show the prompt as one
			waitedAt = time.Now()
			for _, s := range rank.Streams {
				s.send(true)
			}
		case waits:
			waitedAt, pause = time.Now(), firstCheck
			t.announced.Store(true)
			rank.Report(true)
		case atPrompt && time.Since(waitedAt) >= promptLinger:
			waitedAt = time.Time{}
			t.announced.Store(false)
			rank.Report(false)
		}
		if !waitedAt.IsZero() {
			pause = min(pause, promptCheck)
		}
	}
}

// isAwaited reports whether the rank wants input. Only a thorough check reads /proc, which it takes to notice a poll or
// a select on a terminal that is in line mode.
func (t *Terminal) isAwaited(rank Reader, thorough bool) bool {
	peer, err := -1, os.ErrClosed
	_ = t.raw.Control(func(fd uintptr) { peer, err = openPeer(int(fd), unix.O_NONBLOCK) })
	if err != nil {
		return false
	}
	defer unix.Close(peer) // while it is open, the Stream cannot see the rank's end close
	if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(peer), Events: unix.POLLIN}}, 0); ready != 0 {
		return false // it has yet to read what it was sent
	}
	// A terminal serves one read at a time, so even a read of no bytes would have to wait for the rank's.
	if _, err := unix.Read(peer, nil); err == unix.EAGAIN {
		return true
	}
	// A line editor turns line mode off for as long as it wants keys, however it waits for them.
	if modes, err := unix.IoctlGetTermios(peer, unix.TCGETS); err == nil && modes.Lflag&unix.ICANON == 0 {
		return true
	}
	return thorough && slices.ContainsFunc(rank.Processes(), func(p proctree.Process) bool { return p.WaitsToRead(t.name) })
}

// endsLikeAPrompt reports whether the rank's last line is unfinished, and is no progress bar.
func (s *Stream) endsLikeAPrompt() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	line := s.tail[bytes.LastIndexByte(s.tail, '\n')+1:]
	return len(line) > 0 && bytes.IndexByte(line, '\r') < 0
}
