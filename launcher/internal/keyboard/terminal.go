package keyboard

import (
	"errors"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// foregroundCheck is how often a Terminal that a rank has checks whether the shell has taken it away, or given it back.
	foregroundCheck = 200 * time.Millisecond
	// Event.Pending is repeated after pauses that double between these.
	firstReminder, longestReminder = 100 * time.Millisecond, 2 * time.Second
	// mostKeys is the most that one Event holds.
	mostKeys = 1024
)

// crashSignals make a Go program exit without running its deferred calls.
var crashSignals = []os.Signal{
	syscall.SIGABRT, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGILL, syscall.SIGSEGV, syscall.SIGSTKFLT, syscall.SIGSYS, syscall.SIGTRAP,
}

// A Terminal is a Keyboard that reads a file, which need not be a terminal. While a rank has it, keys are neither echoed
// nor edited here, since the rank's own terminal does that. Ctrl-Z and Ctrl-\ still signal this process.
type Terminal struct {
	file    *os.File
	fd      int
	deadly  []os.Signal
	events  chan Event
	signals chan os.Signal
	wake    int // an eventfd that interrupts run's wait; run closes it
	closed  chan struct{}

	mu        sync.Mutex
	turn      Turn
	suspended bool
	isClosed  bool
	original  *unix.Termios // nil unless the modes are changed
}

// Open starts a Terminal. deadly names the signals, besides those of a crash, for which this process has no handler of its own.
func Open(file *os.File, deadly ...os.Signal) (*Terminal, error) {
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	t := &Terminal{
		file: file, fd: int(file.Fd()), deadly: append(deadly, crashSignals...), wake: wake,
		events: make(chan Event), signals: make(chan os.Signal, 4), closed: make(chan struct{}),
	}
	signal.Notify(t.signals, syscall.SIGWINCH)
	go t.handleSignals()
	go t.run()
	return t, nil
}

// Events implements Keyboard.
func (t *Terminal) Events() <-chan Event { return t.events }

// Set implements Keyboard.
func (t *Terminal) Set(turn Turn) { t.update(func() { t.turn = turn }) }

// Suspend gives the terminal its own modes back, until resume is called.
func (t *Terminal) Suspend() (resume func()) {
	t.update(func() { t.suspended = true })
	return func() { t.update(func() { t.suspended = false }) }
}

// Close implements Keyboard. It may be called more than once.
func (t *Terminal) Close() {
	t.update(func() {
		t.turn, t.isClosed = Turn{}, true
		close(t.closed)
	})
	signal.Stop(t.signals)
}

// Size returns the size of the window, or nil if the file is not a terminal.
func (t *Terminal) Size() *wire.WindowSize {
	columns, rows, err := term.GetSize(t.fd)
	if err != nil {
		return nil
	}
	return &wire.WindowSize{Columns: columns, Rows: rows}
}

func (t *Terminal) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.isClosed {
		change()
		t.setModes()
		_, _ = unix.Write(t.wake, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	}
}

// setModes gives the terminal the modes that the turn needs, and reports whether it is ours to read. The caller holds t.mu.
func (t *Terminal) setModes() (ours bool) {
	if InBackground(t.file) {
		return false
	}
	if !t.turn.Taken || t.suspended {
		if t.original != nil {
			_ = unix.IoctlSetTermios(t.fd, unix.TCSETS, t.original)
			t.original = nil
		}
		return !t.suspended
	}
	current, err := unix.IoctlGetTermios(t.fd, unix.TCGETS)
	if err != nil {
		return true
	}
	if t.original == nil {
		t.original = current
		for _, number := range t.deadly {
			if !signal.Ignored(number) {
				signal.Notify(t.signals, number)
			}
		}
	}
	modes := *t.original
	modes.Lflag &^= unix.ICANON | unix.ECHO | unix.IEXTEN
	modes.Cc[unix.VMIN], modes.Cc[unix.VTIME] = 1, 0
	if t.turn.Reading {
		modes.Cc[unix.VINTR] = 0 // Ctrl-C is a key like any other
	}
	if modes != *current {
		_ = unix.IoctlSetTermios(t.fd, unix.TCSETS, &modes)
	}
	return true
}

func (t *Terminal) handleSignals() {
	for {
		select {
		case <-t.closed:
			return
		case received := <-t.signals:
			if received == syscall.SIGWINCH {
				go t.deliver(Event{Resized: t.Size()})
				continue
			}
			t.Close()
			_ = syscall.Kill(os.Getpid(), received.(syscall.Signal))
		}
	}
}

func (t *Terminal) deliver(e Event) {
	select {
	case t.events <- e:
	case <-t.closed:
	}
}

func (t *Terminal) run() {
	defer unix.Close(t.wake)
	// With SIGTTIN blocked, a read from the background fails, where it would stop the process.
	runtime.LockOSThread() // the thread ends with the goroutine
	var signals unix.Sigset_t
	signals.Val[0] = 1 << (syscall.SIGTTIN - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &signals, nil)

	for reminder := firstReminder; ; {
		t.mu.Lock()
		turn, isClosed := t.turn, t.isClosed
		ours := !isClosed && t.setModes()
		t.mu.Unlock()
		switch {
		case isClosed:
			return
		case turn.Taken:
			if typed := t.await(turn.Reading && ours, foregroundCheck); typed {
				t.readKeys()
			}
		case !t.hasInput():
			reminder = firstReminder
			t.await(true, -1)
		default:
			if ours {
				t.deliver(Event{Pending: true})
			}
			t.await(false, reminder)
			reminder = min(2*reminder, longestReminder)
		}
	}
}

// await waits for the limit unless that is negative, or until the turn changes. With forInput it also waits for input.
// It reports whether that is why it has returned.
func (t *Terminal) await(forInput bool, limit time.Duration) bool {
	fds := []unix.PollFd{{Fd: int32(t.wake), Events: unix.POLLIN}, {Fd: -1, Events: unix.POLLIN}}
	if forInput {
		fds[1].Fd = int32(t.fd)
	}
	millis := int(limit.Milliseconds())
	if limit < 0 {
		millis = -1
	}
	_, _ = unix.Poll(fds, millis)
	_, _ = unix.Read(t.wake, make([]byte, 8))
	return fds[0].Revents == 0 && fds[1].Revents != 0
}

func (t *Terminal) hasInput() bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(t.fd), Events: unix.POLLIN}}, 0)
	return ready > 0
}

// readKeys reads byte by byte, so that what follows the end of a line stays for whoever asks next.
func (t *Terminal) readKeys() {
	var keys wire.Keys
	ended := false
	for key := make([]byte, 1); len(keys.Data) < mostKeys && !keys.EndLine() && t.hasInput(); {
		n, err := unix.Read(t.fd, key)
		if n <= 0 {
			ended = !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) && !InBackground(t.file)
			break
		}
		keys.Data = append(keys.Data, asTyped(key[0]))
	}
	if ended || keys.EndLine() {
		t.update(func() { t.turn.Reading = false })
	}
	t.deliver(Event{Keys: keys.Data, Ended: ended})
}

// asTyped undoes what the terminal has done to a key. It keeps doing that, for the sake of lines that are left to the shell.
func asTyped(key byte) byte {
	switch key {
	case '\n':
		return wire.EnterKey
	case 0: // Ctrl-D, if it was typed in line mode
		return wire.EndKey
	}
	return key
}

// takeEnd reports whether the next input is a Ctrl-D at the start of a line, and if so removes it.
func (t *Terminal) takeEnd() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.turn.Taken || !term.IsTerminal(t.fd) || !t.hasInput() {
		return false
	}
	if bytes, err := unix.IoctlGetUint32(t.fd, unix.TIOCINQ); err != nil || bytes > 0 {
		return false
	}
	_, _ = unix.Read(t.fd, make([]byte, 1))
	return true
}
