// Package guard is the small process that is each agent's parent. Whichever of the two is killed, the other ends the
// job's processes and removes its temporary files. Start at Run.
package guard

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/storage"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
)

// The agent's descriptors. Its standard output leads to standard error, since libraries print there.
const (
	ToLauncher = 3
	lifeline   = 4 // a socket to the guard
)

// StatusKept is the status with which an agent tells its guard to leave the remaining processes running.
const StatusKept = 100

// Run starts the agent, with a flag and its storage.Scratch as arguments, and returns once that has exited and
// everything is cleaned up.
func Run(flag string) error {
	if err := proctree.Adopt(); err != nil {
		return fmt.Errorf("becoming a subreaper: %w", err)
	}
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	scratch := storage.Scratch(rand.Text())
	defer scratch.Remove()
	agent, err := syscall.ForkExec("/proc/self/exe", []string{os.Args[0], flag, string(scratch)}, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, 2, 2, ToLauncher: 1, lifeline: uintptr(ends[0])},
		Sys:   &syscall.SysProcAttr{Setsid: true}, // so that no outside process shares a process group with the job
	})
	if err != nil {
		return fmt.Errorf("starting the agent: %w", err)
	}
	signals, children := CatchSignals()
	hungUp := make(chan struct{}, 1)
	go func() {
		awaitHangUp(0)
		hungUp <- struct{}{}
	}()

	var status *syscall.WaitStatus
	reap := func() bool {
		return proctree.Reap(func(pid int, s syscall.WaitStatus) {
			if pid == agent && status == nil {
				status = &s
			}
		})
	}
	reap()
	for status == nil {
		select {
		case <-children:
		case received := <-signals:
			_, _ = syscall.Write(ends[1], []byte{byte(received.(syscall.Signal))})
		case <-hungUp:
			_ = syscall.Kill(agent, syscall.SIGCONT) // a stopped agent would never clean up
		}
		reap()
	}
	if status.ExitStatus() == StatusKept {
		return nil
	}
	clean := proctree.KillAll(reap, children)
	if *status == 0 {
		return nil
	}
	removeMPIFiles(ends[1])
	message := "gorun's agent " + wire.DescribeExit(*status)
	if clean {
		message += wire.CleanedUp
	}
	return errors.New(message)
}

// removeMPIFiles removes the files that MPI libraries left in the steps that a dead agent had announced.
func removeMPIFiles(socket int) {
	name := make([]byte, 256)
	for {
		n, _ := syscall.Read(socket, name)
		if n <= 0 {
			return
		}
		wireup.Sweep(string(name[:n]))
	}
}

// awaitHangUp returns when the other end of a pipe or socket is closed, and reads nothing.
func awaitHangUp(fd int32) {
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: fd, Events: unix.POLLRDHUP}}, -1); err != unix.EINTR {
			return
		}
	}
}

// CatchSignals returns a channel of the signals that concern the job, and one of SIGCHLD.
func CatchSignals() (signals, children chan os.Signal) {
	signals, children = make(chan os.Signal, 16), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	signal.Notify(children, syscall.SIGCHLD)
	// Caught and not ignored, because ranks would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGTTOU)
	return signals, children
}

// A Lifeline is the agent's end of the socket to its guard. The guard sends each signal that it gets, as one byte.
// The agent sends the name of each step, which the guard reads only after the agent has died.
type Lifeline struct {
	socket *os.File
	isFull bool
}

// Inherited returns, in the agent, its lifeline. It keeps the descriptors that the guard gave it from its children.
func Inherited() *Lifeline {
	syscall.CloseOnExec(ToLauncher)
	syscall.CloseOnExec(lifeline)
	return &Lifeline{socket: os.NewFile(lifeline, "guard")}
}

// NextSignal waits for a signal that the guard has got. It fails once the guard is gone.
func (l *Lifeline) NextSignal() (syscall.Signal, error) {
	var number [1]byte
	_, err := l.socket.Read(number[:])
	return syscall.Signal(number[0]), err
}

// AnnounceStep tells the guard whose MPI files to remove if the agent dies. One goroutine at a time may call it.
func (l *Lifeline) AnnounceStep(name string) {
	if l.isFull {
		return
	}
	_ = l.socket.SetWriteDeadline(time.Now().Add(time.Second))
	_, err := l.socket.Write([]byte(name))
	l.isFull = err != nil
}
