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
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// answerTimeout ends a job that does not start, or does not answer.
	answerTimeout = time.Minute
	// exitTimeout is how long a job gets to exit by itself, and then again after SIGTERM, before it is killed.
	exitTimeout = 5 * time.Second
)

// A worker is a job that stays running, and times what it is asked to. See calls/main.go for what they say.
type worker struct {
	cmd    *exec.Cmd
	stop   context.CancelFunc
	output bytes.Buffer
	exited chan struct{}
	conns  []net.Conn // by rank
	lines  []*bufio.Reader
}

// startWorker launches a command with the path of a socket as its last argument. Two ranks are bound to the two CPUs.
func (g rig) startWorker(ctx context.Context, s setting, name string, words []string) (*worker, error) {
	socket := filepath.Join(g.binDir, "bench", name+".socket")
	_ = os.Remove(socket) // a run that was killed leaves it
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	w := &worker{exited: make(chan struct{}), conns: make([]net.Conn, s.ranks()), lines: make([]*bufio.Reader, s.ranks())}
	ctx, w.stop = context.WithCancel(ctx)
	w.cmd = exec.CommandContext(ctx, words[0], append(words[1:], socket)...)
	w.cmd.Cancel = func() error { return w.cmd.Process.Signal(syscall.SIGTERM) }
	w.cmd.Stdout, w.cmd.Stderr, w.cmd.WaitDelay = &w.output, &w.output, exitTimeout
	if err := errors.Join(listener.SetDeadline(time.Now().Add(answerTimeout)), w.cmd.Start()); err != nil {
		w.stop()
		return nil, err
	}
	go func() {
		_ = w.cmd.Wait() // a rank that fails shows as a socket that closes
		close(w.exited)
		_ = listener.Close()
	}()
	for range w.conns {
		if err := w.accept(listener, g.machine.cpus); err != nil {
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
	if len(w.conns) > len(cpus) {
		return nil
	}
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

// run returns the slowest rank's time for so many calls or, for none, a digest of the ranks' results.
func (w *worker) run(c cell, calls int) (seconds float64, digest uint32, err error) {
	rewrite := 0
	if c.rewrite {
		rewrite = 1
	}
	for _, conn := range w.conns {
		deadlineErr := conn.SetDeadline(time.Now().Add(answerTimeout))
		_, sendErr := fmt.Fprintln(conn, c.name, int(c.size), rewrite, calls)
		err = errors.Join(err, deadlineErr, sendErr)
	}
	for rank := 0; rank < len(w.lines) && err == nil; rank++ {
		var own float64
		var ownDigest uint32
		_, err = fmt.Fscanln(w.lines[rank], &own, &ownDigest)
		seconds, digest = max(seconds, own), digest*1_000_003+ownDigest
	}
	if err != nil {
		return 0, 0, w.fail(fmt.Errorf("%v: %w", c, err))
	}
	return seconds, digest, nil
}

// fail ends the job, and adds its command and its output to err.
func (w *worker) fail(err error) error {
	w.stop()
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
	late := time.AfterFunc(exitTimeout, w.stop)
	<-w.exited
	late.Stop()
	w.stop()
}
