package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A worker is a job of two ranks that stays running, and times what it is asked to. See calls/main.go for what they say.
type worker struct {
	cmd    *exec.Cmd
	output bytes.Buffer
	exited chan struct{}
	conns  [2]net.Conn
	lines  [2]*bufio.Reader
}

// startWorker launches a command with the path of a socket as its last argument, and binds its ranks to the two CPUs.
func startWorker(ctx context.Context, words []string, socket string, cpus [2]int) (*worker, error) {
	_ = os.Remove(socket) // a run that was killed leaves it
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	w := &worker{cmd: exec.CommandContext(ctx, words[0], append(words[1:], socket)...), exited: make(chan struct{})}
	w.cmd.Cancel = func() error { return w.cmd.Process.Signal(syscall.SIGTERM) }
	w.cmd.Stdout, w.cmd.Stderr, w.cmd.WaitDelay = &w.output, &w.output, 10*time.Second
	if err := errors.Join(listener.SetDeadline(time.Now().Add(launchTimeout)), w.cmd.Start()); err != nil {
		return nil, err
	}
	go func() {
		_ = w.cmd.Wait() // a rank that fails shows as a socket that closes
		close(w.exited)
		_ = listener.Close()
	}()
	for range w.conns {
		if err := w.accept(listener, cpus); err != nil {
			return nil, w.fail(err)
		}
	}
	return w, nil
}

func (w *worker) accept(listener *net.UnixListener, cpus [2]int) error {
	conn, err := listener.AcceptUnix()
	if err != nil {
		return err
	}
	var rank int
	lines := bufio.NewReader(conn)
	if _, err := fmt.Fscanln(lines, &rank); err != nil {
		return err
	}
	w.conns[rank], w.lines[rank] = conn, lines
	return bindPeer(conn, cpus[rank])
}

// bindPeer binds every thread of the process at the other end of conn. No launcher would give the ranks of two hosts
// that share a machine different CPUs.
func bindPeer(conn *net.UnixConn, cpu int) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(controlErr, err); err != nil {
		return err
	}
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", peer.Pid))
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name()) // the kernel lists only numbers
		err = errors.Join(err, bindThread(id, cpu))
	}
	return err
}

func bindThread(id, cpu int) error {
	var set unix.CPUSet
	set.Set(cpu)
	return unix.SchedSetaffinity(id, &set)
}

// run returns the slower rank's time for so many calls or, for none, the ranks' digests of their results.
func (w *worker) run(c wideCell, calls int) (seconds float64, digests [2]uint32, err error) {
	rewrite := 0
	if c.rewrite {
		rewrite = 1
	}
	for _, conn := range w.conns {
		_, sendErr := fmt.Fprintln(conn, c.name, int(c.size), rewrite, calls)
		err = errors.Join(err, sendErr, conn.SetDeadline(time.Now().Add(launchTimeout)))
	}
	for rank := 0; rank < len(w.lines) && err == nil; rank++ {
		var own float64
		_, err = fmt.Fscanln(w.lines[rank], &own, &digests[rank])
		seconds = max(seconds, own)
	}
	if err != nil {
		return 0, digests, w.fail(fmt.Errorf("%v: %w", c, err))
	}
	return seconds, digests, nil
}

// fail ends the job, and adds its command and its output to err.
func (w *worker) fail(err error) error {
	_ = w.cmd.Cancel() // it may have exited
	w.close()
	return fmt.Errorf("%s: %w\n%s", strings.Join(w.cmd.Args, " "), err, &w.output)
}

// close tells the ranks to exit, and waits for the launcher.
func (w *worker) close() {
	for _, conn := range w.conns {
		if conn != nil {
			_ = conn.Close()
		}
	}
	<-w.exited
}
