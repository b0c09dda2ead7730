//go:build !race

package rawio

import (
	"syscall"
	"unsafe"
)

func read(fd int, p []byte) (int, error)  { return rawCall(syscall.SYS_READ, fd, p) }
func write(fd int, p []byte) (int, error) { return rawCall(syscall.SYS_WRITE, fd, p) }

func writev(fd int, parts [][]byte) (int, error) {
	vectors := make([]syscall.Iovec, len(parts))
	for i, part := range parts {
		vectors[i].Base = unsafe.SliceData(part)
		vectors[i].SetLen(len(part))
	}
	return rawCall(syscall.SYS_WRITEV, fd, vectors)
}

func rawCall[T any](call uintptr, fd int, p []T) (int, error) {
	n, _, errno := syscall.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
