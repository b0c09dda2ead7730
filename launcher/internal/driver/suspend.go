package driver

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
)

const (
	// signalLag is how late Go may report a signal. It also reports those that came together in the order of their numbers.
	signalLag = 100 * time.Millisecond
	// flushTimeout is how long it may take to tell the agents that gorun is about to stop.
	flushTimeout = 2 * time.Second
)

// handleSuspension makes SIGTSTP suspend the job until SIGCONT, until stop is called.
func (s *Session) handleSuspension() (stop func()) {
	signals := make(chan os.Signal, 16)
	catchUnlessIgnored(signals, syscall.SIGTSTP)
	signal.Notify(signals, syscall.SIGCONT)
	go func() {
		var continued time.Time // by a SIGCONT that found gorun running, and may have overtaken its SIGTSTP
		stopped := false
		for received := range signals {
			switch {
			case received == syscall.SIGCONT && stopped:
				stopped = false
			case received == syscall.SIGCONT:
				continued = time.Now()
			case time.Since(continued) < signalLag:
			case proctree.HoldsTerminalAlone():
				s.Out.Emit(event.SuspendRefused{})
			default:
				done := make(chan bool)
				go func() { done <- s.suspend(signals) }()
				stopped = <-done
			}
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}

// suspend stops the ranks and then this process, and returns once all go on again. It reports whether
// the SIGCONT for that is still to be taken from signals. The calling goroutine must then end, so that its thread does.
func (s *Session) suspend(signals <-chan os.Signal) (continuePending bool) {
	// This process must not stop if a SIGCONT has come meanwhile, and Go may report that too late. So this thread blocks
	// SIGTSTP and sends itself one. The kernel discards a pending SIGTSTP the moment that SIGCONT is sent, so if that
	// one is still pending below, no SIGCONT has come.
	runtime.LockOSThread()
	var marker, pending unix.Sigset_t
	marker.Val[0] = 1 << (syscall.SIGTSTP - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &marker, nil)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), syscall.SIGTSTP)

	for lag := time.After(signalLag); lag != nil; {
		select {
		case received := <-signals:
			if received != syscall.SIGTSTP {
				return false
			}
		case <-lag:
			lag = nil
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if terminal := s.keyboard.Load(); terminal != nil {
		takeBack := terminal.Suspend()
		defer takeBack()
	}
	jobclock.Pause()
	defer jobclock.Resume()
	resume := s.suspendHosts(ctx)
	defer resume()
	showBars := s.Out.HideBars(ctx)
	defer showBars()
	const kernelSetSize = 8
	_, _, _ = unix.RawSyscall(unix.SYS_RT_SIGPENDING, uintptr(unsafe.Pointer(&pending)), kernelSetSize, 0)
	if pending.Val[0]&marker.Val[0] != 0 {
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), syscall.SIGSTOP)
	}
	return true
}

// suspendHosts tells the agents to stop their ranks, and waits until that has been written or ctx ends.
func (s *Session) suspendHosts(ctx context.Context) (resume func()) {
	if group := s.group.Load(); group != nil {
		return group.suspend(ctx)
	}
	return s.Hosts.Pool.Suspend(ctx)
}
