package stdio

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// startBlocking calls do in a goroutine, and returns once that is blocked in a system call or has ended.
func startBlocking(t *testing.T, call int, do func()) (done <-chan struct{}) {
	t.Helper()
	thread, ended := make(chan int), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		thread <- unix.Gettid()
		do()
		close(ended)
	}()
	path := fmt.Sprintf("/proc/self/task/%d/syscall", <-thread)
	for {
		state, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if strings.HasPrefix(string(state), fmt.Sprint(call, " ")) {
			return ended
		}
		select {
		case <-ended:
			return ended
		case <-time.After(time.Millisecond):
		}
	}
}

// Programs such as pv splice from a socket or a terminal to their output, and hold the pipe's lock while they wait for input.
func TestARankThatWaitsInSpliceDoesNotStopTheAgent(t *testing.T) {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(sockets[0])
	defer unix.Close(sockets[1])
	if err := unix.SetsockoptTimeval(sockets[0], unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 20}); err != nil {
		t.Fatal(err)
	}
	ours, theirs, err := pipe(readEnd)
	if err != nil {
		t.Fatal(err)
	}
	defer ours.Close()
	defer unix.Close(theirs)
	raw, _ := ours.SyscallConn()
	stream := &Stream{Source: Source{Activity: new(Activity)}, set: &Set{Sender: NewSender(nil, 0)}, file: ours, raw: raw}

	var errSplice error
	spliced := startBlocking(t, unix.SYS_SPLICE, func() {
		for errSplice = unix.EINTR; errSplice == unix.EINTR; {
			_, errSplice = unix.Splice(sockets[0], nil, theirs, nil, 4096, 0)
		}
	})
	read := startBlocking(t, unix.SYS_READ, func() { stream.LastLines() })
	runtime.GC()
	if _, err := unix.Write(sockets[1], []byte("line\n")); err != nil {
		t.Fatal(err)
	}
	<-spliced
	<-read
	if tail, _ := stream.LastLines(); errSplice != nil || string(tail) != "line\n" {
		t.Errorf("got %q; the process stood still until the splice gave up: %v", tail, errSplice)
	}
}
