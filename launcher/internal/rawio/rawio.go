// Package rawio reads and writes pipes and sockets without telling the Go scheduler of the system calls. An ordinary
// system call in an idle process wakes the runtime's monitor thread, and that costs more than passing a message on.
// The descriptors must be in non-blocking mode.
package rawio

import (
	"io"
	"os"
	"syscall"
	"unsafe"
)

type stream struct{ raw syscall.RawConn }

// NewStream returns a stream that waits in Go's poller.
func NewStream(conn syscall.Conn) io.ReadWriter {
	raw, _ := conn.SyscallConn() // fails only for a nil file
	return stream{raw}
}

func (s stream) Read(p []byte) (int, error) {
	n, err := transfer(s.raw.Read, syscall.SYS_READ, "read", p)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (s stream) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = transfer(s.raw.Write, syscall.SYS_WRITE, "write", p[written:])
		written += n
	}
	return written, err
}

// transfer makes one read or write, and waits in the poller for as long as that would block.
func transfer(poll func(func(fd uintptr) (done bool)) error, call uintptr, name string, p []byte) (int, error) {
	var n int
	var errno syscall.Errno
	err := poll(func(fd uintptr) bool {
		n, errno = try(call, fd, p)
		return errno != syscall.EAGAIN
	})
	if err != nil {
		return 0, err
	}
	if errno != 0 {
		return 0, os.NewSyscallError(name, errno)
	}
	return n, nil
}

// Read reads once, and does not wait. n is negative if errno is not 0.
func Read(fd uintptr, p []byte) (n int, errno syscall.Errno) { return try(syscall.SYS_READ, fd, p) }

func try(call, fd uintptr, p []byte) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		if errno != syscall.EINTR {
			return int(n), errno
		}
	}
}
