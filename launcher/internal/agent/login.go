package agent

import (
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/rawio"
)

const (
	// A write of bulkWrite bytes shows that the ranks print a lot, and the pipe that it goes to then gets bulkPipeSize.
	// Other pipes stay small, because the kernel limits the sum of a user's.
	bulkWrite    = 32 << 10
	bulkPipeSize = 1 << 20
)

// A loginStream is the agent's end of its login. Its reads and writes wait in Go's poller, and not in the kernel. After each
// call that blocks there, the runtime watches the thread and then wakes another, which costs more than handling a message.
type loginStream struct {
	io.Reader
	out         io.Writer
	enlargePipe func()
}

// newLoginStream takes over two descriptors, which may be of one socket.
func newLoginStream(in, out int) (*loginStream, error) {
	for _, fd := range []int{in, out} {
		if err := unix.SetNonblock(fd, true); err != nil {
			return nil, os.NewSyscallError("fcntl", err)
		}
	}
	return &loginStream{
		Reader: rawio.NewStream(os.NewFile(uintptr(in), "login")),
		out:    rawio.NewStream(os.NewFile(uintptr(out), "login")),
		// This fails for a socket or at the user's limit, and output is then only slower.
		enlargePipe: sync.OnceFunc(func() { _, _ = unix.FcntlInt(uintptr(out), unix.F_SETPIPE_SZ, bulkPipeSize) }),
	}, nil
}

func (s *loginStream) Write(p []byte) (int, error) {
	if len(p) >= bulkWrite {
		s.enlargePipe()
	}
	return s.out.Write(p)
}
