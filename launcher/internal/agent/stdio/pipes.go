package stdio

import (
	"os"

	"golang.org/x/sys/unix"
)

// The ends of a pipe.
const (
	readEnd  = 0
	writeEnd = 1
)

// pipe returns our end, which does not block so that Go's poller can serve it, and the rank's, which blocks as programs
// expect.
func pipe(ours int) (*os.File, int, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, 0, err
	}
	_, _ = unix.FcntlInt(uintptr(fds[ours]), unix.F_SETFL, unix.O_NONBLOCK)
	return os.NewFile(uintptr(fds[ours]), "pipe"), fds[1-ours], nil
}
