package stdio

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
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

// terminal is like pipe(readEnd), but programs see a terminal, and so flush each line.
func terminal(size *wire.Terminal) (*os.File, int, error) {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	_ = unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		_ = unix.Close(master)
		return nil, 0, errno
	}
	if modes, err := unix.IoctlGetTermios(int(slave), unix.TCGETS); err == nil {
		modes.Oflag &^= unix.OPOST // bytes pass unchanged
		_ = unix.IoctlSetTermios(int(slave), unix.TCSETS, modes)
	}
	_ = unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.Rows), Col: uint16(size.Columns)})
	return os.NewFile(uintptr(master), "terminal"), int(slave), nil
}

// otherEnd returns the name that /proc gives to the rank's end of one of our pipes or terminals.
func otherEnd(ours int) string {
	if number, err := unix.IoctlGetUint32(ours, unix.TIOCGPTN); err == nil {
		return "/dev/pts/" + strconv.Itoa(int(number))
	}
	return proctree.FileName(ours)
}
