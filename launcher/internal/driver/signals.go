package driver

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// duplicateWindow is how soon a second SIGTERM counts as the same one: timeout(1) and schedulers signal
// both a process and its group.
const duplicateWindow = time.Second

// A signalError is the signal that ends a job.
type signalError syscall.Signal

func (e signalError) Error() string {
	if syscall.Signal(e) == syscall.SIGINT {
		return "interrupted (SIGINT)"
	}
	return "ended by " + unix.SignalName(syscall.Signal(e))
}

// handleSignals makes this process's signals act on the job, until stop is called.
func (s *Session) handleSignals() (stop func()) {
	signals := make(chan os.Signal, 16)
	catchUnlessIgnored(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	if s.Job.Record != nil {
		signal.Notify(signals, record.StopSignal)
	}
	// With SIGPIPE caught, a closed standard output is an error to act on and not sudden death.
	signal.Notify(signals, syscall.SIGPIPE)
	// Under `stty tostop`, output from the background would stop gorun, and its hosts would take it for lost.
	signal.Ignore(syscall.SIGTTOU)
	stopSuspending := s.handleSuspension()
	skipGrace := sync.OnceFunc(func() { close(s.skipGrace) })
	go func() {
		var first time.Time
		for received := range signals {
			switch number := received.(syscall.Signal); number {
			case syscall.SIGPIPE:
			case syscall.SIGUSR1, syscall.SIGUSR2:
				for _, agents := range s.pools() {
					agents.Broadcast(wire.Signal{Number: number})
				}
			case record.StopSignal:
				if s.Ctx.Err() == nil {
					first = time.Now()
					s.cancel(signalFailure(syscall.SIGTERM))
				}
			default:
				if group := s.group.Load(); group != nil && number == syscall.SIGINT && group.draining.Err() == nil && s.Ctx.Err() == nil {
					group.drain()
					continue
				}
				switch {
				case s.Ctx.Err() == nil:
					first = time.Now()
					s.cancel(signalFailure(number))
				case number != syscall.SIGINT && first.IsZero(): // a time limit is ending the job, and its ranks may be saving
					first = time.Now()
				case number == syscall.SIGINT || time.Since(first) > duplicateWindow:
					skipGrace()
				}
			}
		}
	}()
	return func() {
		stopSuspending()
		signal.Stop(signals)
		close(signals)
	}
}

// catchUnlessIgnored is like signal.Notify, but a signal that is ignored stays so, as nohup and a script's & intend.
func catchUnlessIgnored(to chan<- os.Signal, numbers ...syscall.Signal) {
	for _, number := range numbers {
		if !signal.Ignored(number) {
			signal.Notify(to, number)
		}
	}
}

func signalFailure(number syscall.Signal) error {
	return event.Failf(wire.StatusSignaled+int(number), "%w", signalError(number))
}
