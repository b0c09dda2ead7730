package proctree

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// mostWatched is how many of the descriptors in one poll or select are looked at.
const mostWatched = 1024

// WaitsToRead reports whether a thread of the process sleeps until it can read the file that has this name in /proc.
// The process notices nothing. It reports false where the host hides other processes' system calls.
func (p Process) WaitsToRead(name string) bool {
	return slices.ContainsFunc(Threads(p.PID), func(thread int) bool {
		waits, _ := p.ThreadWaitsToRead(thread, name)
		return waits
	})
}

// ThreadWaitsToRead is like WaitsToRead, for one thread. It also reports whether the host hides the answer.
func (p Process) ThreadWaitsToRead(thread int, name string) (waits, hidden bool) {
	state, err := os.ReadFile(p.file(fmt.Sprintf("task/%d/syscall", thread)))
	return slices.ContainsFunc(p.awaitedBy(thread, state), func(fd int) bool {
		target, _ := os.Readlink(p.file("fd/" + strconv.Itoa(fd)))
		return target == name
	}), errors.Is(err, os.ErrPermission) && p.Alive()
}

// awaitedBy returns the descriptors for whose input a thread is waiting, given the text of its file named syscall.
func (p Process) awaitedBy(thread int, state []byte) []int {
	var call int
	var first, second uint64
	if _, err := fmt.Sscanf(string(state), "%d %v %v", &call, &first, &second); err != nil {
		return nil
	}
	if runtime.GOARCH == "amd64" { // it also has older forms of these calls
		switch call {
		case 7:
			call = unix.SYS_PPOLL
		case 23:
			call = unix.SYS_PSELECT6
		case 232:
			call = unix.SYS_EPOLL_PWAIT
		}
	}
	switch call {
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_SPLICE:
		return []int{int(first)}
	case unix.SYS_RESTART_SYSCALL: // a poll goes on as this call after a suspension, but so does a timed wait for a lock
		if place, _ := os.ReadFile(p.file(fmt.Sprintf("task/%d/wchan", thread))); bytes.Contains(place, []byte("poll")) {
			return p.polled(first, min(second, mostWatched))
		}
	case unix.SYS_PPOLL:
		return p.polled(first, min(second, mostWatched))
	case unix.SYS_PSELECT6:
		return p.selected(second, min(first, mostWatched))
	case unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2:
		return p.registered(first)
	}
	return nil
}

// polled reads an array of struct pollfd.
func (p Process) polled(address, count uint64) (fds []int) {
	entries := make([]unix.PollFd, count)
	_, _ = binary.Decode(p.memory(address, 8*count), binary.NativeEndian, entries)
	for _, entry := range entries {
		if entry.Events&unix.POLLIN != 0 {
			fds = append(fds, int(entry.Fd))
		}
	}
	return fds
}

// selected reads an fd_set.
func (p Process) selected(address, count uint64) (fds []int) {
	set := p.memory(address, (count+7)/8)
	for fd := range min(int(count), 8*len(set)) {
		if set[fd/8]&(1<<(fd%8)) != 0 {
			fds = append(fds, fd)
		}
	}
	return fds
}

// registered reads an epoll instance's list. It leaves out edge-triggered entries, as runtimes make those for every open file.
func (p Process) registered(epoll uint64) (fds []int) {
	list, _ := os.ReadFile(p.file(fmt.Sprint("fdinfo/", epoll)))
	for line := range strings.Lines(string(list)) {
		var fd int
		var events uint32
		if _, err := fmt.Sscanf(line, "tfd: %d events: %x", &fd, &events); err == nil && events&(unix.EPOLLIN|unix.EPOLLET) == unix.EPOLLIN {
			fds = append(fds, fd)
		}
	}
	return fds
}

// memory returns as many of these bytes as can be read.
func (p Process) memory(address, size uint64) []byte {
	file, err := os.Open(p.file("mem"))
	if err != nil {
		return nil
	}
	defer file.Close()
	data := make([]byte, size)
	n, _ := file.ReadAt(data, int64(address))
	return data[:n]
}

// Interrupt does what Ctrl-C at a rank's prompt does: its first process and those below get SIGINT. The workers of a
// program that handles the signal are spared, since a data loader's would exit, and the program could then not go on.
func (t Tree) Interrupt(first Process) {
	var workers []Process
	for _, p := range t.catchers(first, syscall.SIGINT) {
		if !p.is(shells) {
			workers = append(workers, t.Below(p.PID)...)
		}
	}
	all := append(t.Below(first.PID), first)
	SignalEach(slices.DeleteFunc(all, func(p Process) bool { return slices.Contains(workers, p) }), syscall.SIGINT)
}
