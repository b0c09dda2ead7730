package rawio

import (
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// A pipe that has carried busyAfter bytes gets busyPipeSize. Others stay small, because the kernel limits the sum of a user's.
	busyAfter    = 8 << 20
	busyPipeSize = 1 << 20
)

// A PipeSizer enlarges a pipe once much has been written to it, so that the reader and the writer wake each other less often.
type PipeSizer struct{ written int64 }

// Wrote counts a write to a file, which need not be a pipe.
func (s *PipeSizer) Wrote(file syscall.Conn, bytes int) {
	before := s.written
	s.written += int64(bytes)
	if before >= busyAfter || s.written < busyAfter {
		return
	}
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if size, err := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0); err == nil && size < busyPipeSize {
				_, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, busyPipeSize) // at the user's limit, it is only slower
			}
		})
	}
}
