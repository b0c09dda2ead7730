// Package rawio reads and writes pipes and sockets without telling the Go scheduler of the system calls. An ordinary
// system call in an idle process wakes the runtime's monitor thread, and that costs more than passing a message on.
//
// A call that blocks here stops the whole process at its next garbage collection. So the descriptors must be in non-blocking
// mode, and the other end must not be a rank's. A program that waits in splice(2) holds its pipe's lock, and even a
// non-blocking read waits for that.
package rawio

import (
	"errors"
	"io"
	"os"
	"syscall"
)

type stream struct{ raw syscall.RawConn }

// NewStream returns a stream that waits in Go's poller.
func NewStream(conn syscall.Conn) io.ReadWriter {
	raw, _ := conn.SyscallConn() // fails only for a nil file
	return stream{raw}
}

func (s stream) Read(p []byte) (int, error) {
	n, err := transfer(s.raw.Read, read, "read", p)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (s stream) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = transfer(s.raw.Write, write, "write", p[written:])
		written += n
	}
	return written, err
}

// WriteParts writes some slices, of which there may be at most 1024, one after another. It changes the list as it goes.
func WriteParts(conn syscall.Conn, parts [][]byte) (written int, err error) {
	raw, _ := conn.SyscallConn() // fails only for a nil file
	for len(parts) > 0 && err == nil {
		var n int
		n, err = transfer(raw.Write, writev, "writev", parts)
		written += n
		for len(parts) > 0 && n >= len(parts[0]) {
			n, parts = n-len(parts[0]), parts[1:]
		}
		if n > 0 {
			parts[0] = parts[0][n:]
		}
	}
	return written, err
}

// transfer makes one read or write, and waits in the poller for as long as that would block.
func transfer[T any](poll func(func(fd uintptr) (done bool)) error, call func(int, []T) (int, error), name string, p []T) (int, error) {
	var n int
	var callErr error
	err := poll(func(fd uintptr) bool {
		for callErr = syscall.EINTR; errors.Is(callErr, syscall.EINTR); {
			n, callErr = call(int(fd), p)
		}
		return !errors.Is(callErr, syscall.EAGAIN)
	})
	if err != nil {
		return 0, err
	}
	if callErr != nil {
		return 0, os.NewSyscallError(name, callErr)
	}
	return n, nil
}
