package stdio

import (
	"bytes"
	"errors"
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
// A rank may only listen for keys, in a second thread, while its work goes on. It is then not at a prompt, or it would keep
// the keyboard from the others, hide the progress bars and never count as hung. It gets a line once the user has typed one.
//
// It is not the rank's controlling terminal, because the kernel would then send SIGHUP to all that the rank leaves running.
type Terminal struct {
	master *os.File // the Stream that reads it also closes it
	raw    syscall.RawConn
	name   string // in /proc

	changed   chan struct{} // has a value if there is a new reason to check
	queried   atomic.Bool
	offered   atomic.Bool // the user has typed something that no rank has asked for
	typing    atomic.Bool // the rank has been sent a part of a line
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
		if interrupts {
			awaitKeysHandled(int(fd))
		}
	})
	t.typing.Store(!keys.EndLine() && !interrupts)
	t.offered.Store(true) // more lines may follow
	if keys.EndLine() {
		t.announced.Store(false)
	}
	notify(t.changed)
	return interrupts
}

// awaitKeysHandled returns once the kernel has acted on the keys that were written to a terminal. It does that in the
// background, and Ctrl-C then discards pending output. So a rank that was signalled earlier could lose its answer.
func awaitKeysHandled(master int) {
	peer, err := openPeer(master, unix.O_NONBLOCK)
	if err != nil {
		return
	}
	defer unix.Close(peer)
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(peer), Events: unix.POLLIN}}, 0) // a poll that finds no input waits for that work
}

// Query has the Terminal check thoroughly whether the rank waits for input.
func (t *Terminal) Query() {
	t.queried.Store(true)
	notify(t.changed)
}

// Offer is like Query, for input that has been typed already. A rank that only listens then asks for it too.
func (t *Terminal) Offer() {
	t.offered.Store(true)
	t.Query()
}

// A Reader is the rank whose waits a Terminal reports.
type Reader struct {
	Streams   []*Stream
	Processes func() []proctree.Process
	// Report is called each time that the rank wants a line, and once it has left its prompt. It must fill in the rank's number.
	Report func(wire.Prompt)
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
			thorough = thorough || rank.question() != ""
		}
		thorough = t.queried.Swap(false) || thorough

		// This is read first, so that a check from before a line was typed cannot ask for another.
		announced := t.announced.Load()
		waits, hidesKeys := t.check(rank, thorough)
		switch {
		case waits && announced: // by now the launcher is ready to show the prompt as one
			waitedAt = time.Now()
			for _, s := range rank.Streams {
				s.send(true)
			}
		case waits:
			waitedAt, pause = time.Now(), firstCheck
			t.announced.Store(true)
			rank.Report(wire.Prompt{Waits: true, Question: wire.Question{Text: rank.question(), HidesKeys: hidesKeys}})
		case atPrompt && time.Since(waitedAt) >= promptLinger:
			waitedAt = time.Time{}
			t.announced.Store(false)
			rank.Report(wire.Prompt{})
		}
		if !waitedAt.IsZero() {
			pause = min(pause, promptCheck)
		}
	}
}

// check reports whether the rank is at a prompt, and whether its terminal would not echo what is typed.
// Only a thorough check notices a poll or a select on a terminal that is in line mode.
func (t *Terminal) check(rank Reader, thorough bool) (waits, hidesKeys bool) {
	offered := t.offered.Swap(false)
	peer, err := -1, os.ErrClosed
	_ = t.raw.Control(func(fd uintptr) { peer, err = openPeer(int(fd), unix.O_NONBLOCK) })
	if err != nil {
		return false, false
	}
	defer unix.Close(peer) // while it is open, the Stream cannot see the rank's end close
	if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(peer), Events: unix.POLLIN}}, 0); ready != 0 {
		return false, false // it has yet to read what it was sent
	}
	// A terminal serves one read at a time, so even a read of no bytes would have to wait for the rank's.
	_, err = unix.Read(peer, nil)
	isReading := errors.Is(err, unix.EAGAIN)
	modes, err := unix.IoctlGetTermios(peer, unix.TCGETS)
	if err != nil {
		return false, false
	}
	inLineMode, echoes := modes.Lflag&unix.ICANON != 0, modes.Lflag&unix.ECHO != 0
	// A line editor turns line mode off for as long as it wants keys, however it waits for them.
	listens := isReading || !inLineMode ||
		thorough && slices.ContainsFunc(rank.Processes(), func(p proctree.Process) bool { return p.WaitsToRead(t.name) })
	if !listens {
		return false, false
	}
	wantsPassword := inLineMode && !echoes
	takesCtrlC := modes.Lflag&unix.ISIG == 0 // as IPython's prompt does, which runs in a second thread
	return offered || t.typing.Load() || wantsPassword || takesCtrlC || rank.question() != "" || t.mayStopAMainThread(rank), !echoes
}

// mayStopAMainThread reports whether the main thread of one of the rank's processes waits for the terminal, or that cannot be known.
func (t *Terminal) mayStopAMainThread(rank Reader) bool {
	return slices.ContainsFunc(rank.Processes(), func(p proctree.Process) bool {
		waits, hidden := p.ThreadWaitsToRead(p.PID, t.name)
		return waits || hidden
	})
}

// question returns the rank's unfinished lines, except for progress bars.
func (r Reader) question() string {
	var question []byte
	for _, s := range r.Streams {
		s.mu.Lock()
		if line := s.tail[bytes.LastIndexByte(s.tail, '\n')+1:]; bytes.IndexByte(line, '\r') < 0 {
			question = append(question, line...)
		}
		s.mu.Unlock()
	}
	return string(question)
}
