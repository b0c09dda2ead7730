package proctree

import (
	"cmp"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Reap passes each child that has ended to exited, and reports whether any child is left.
// It takes the status of every child, so a process that calls it cannot use os/exec.
func Reap(exited func(pid int, status syscall.WaitStatus)) (left bool) { return wait(0, exited) }

// HasChildren reports whether any child runs or has yet to be reaped. It reaps none.
func HasChildren() bool {
	return unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil) != unix.ECHILD
}

func wait(options int, changed func(pid int, status syscall.WaitStatus)) (left bool) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL|options, nil)
		switch {
		case pid > 0 && status.Stopped() && options&syscall.WUNTRACED == 0:
			// A child that has called PTRACE_TRACEME reports its stops even without WUNTRACED.
		case pid > 0:
			changed(pid, status)
		case err != syscall.EINTR:
			return err == nil
		}
	}
}

// A Reaper reaps children in the order in which they ended, so that a rank is not blamed for a failure that it only
// noticed. wait4 gives the order in which they started, but epoll lists pidfds in the order in which they became ready.
// Linux before 5.3 has no pidfds, and there wait4's order is used.
type Reaper struct {
	epoll  int
	pidfds map[int]int
}

// NewReaper returns a Reaper for one goroutine.
func NewReaper() *Reaper {
	epoll, _ := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &Reaper{epoll: epoll, pidfds: map[int]int{}}
}

// Watch adds a child that has not been reaped to those whose order matters.
func (r *Reaper) Watch(pid int) {
	if fd, err := unix.PidfdOpen(pid, 0); err == nil {
		r.pidfds[pid] = fd
		_ = unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(pid)})
	}
}

// Reap is like the function [Reap], and also reports children that have been stopped.
func (r *Reaper) Reap(exited, stopped func(pid int, status syscall.WaitStatus)) (left bool) {
	var pids []int
	statuses := map[int]syscall.WaitStatus{}
	left = wait(syscall.WUNTRACED, func(pid int, status syscall.WaitStatus) {
		if status.Stopped() {
			stopped(pid, status)
		} else {
			pids, statuses[pid] = append(pids, pid), status
		}
	})
	if len(pids) > 1 {
		place := r.exitOrder()
		slices.SortStableFunc(pids, func(a, b int) int { return cmp.Compare(place[a], place[b]) })
	}
	for _, pid := range pids {
		if fd, ok := r.pidfds[pid]; ok {
			delete(r.pidfds, pid)
			_ = unix.Close(fd)
		}
		exited(pid, statuses[pid])
	}
	return left
}

// exitOrder returns, by pid, the order in which the watched children have ended.
func (r *Reaper) exitOrder() map[int]int {
	events := make([]unix.EpollEvent, len(r.pidfds)+1)
	n, _ := unix.EpollWait(r.epoll, events, 0)
	place := map[int]int{}
	for i := range n {
		place[int(events[i].Fd)] = i
	}
	return place
}

// Close releases the Reaper's descriptors.
func (r *Reaper) Close() {
	for _, fd := range r.pidfds {
		_ = unix.Close(fd)
	}
	_ = unix.Close(r.epoll)
}
