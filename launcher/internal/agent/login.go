package agent

import (
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/rawio"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A loginStream is the agent's end of its login. Its reads and writes wait in Go's poller, and not in the kernel. After each
// call that blocks there, the runtime watches the thread and then wakes another, which costs more than handling a message.
type loginStream struct {
	in, out *os.File
	sizer   rawio.PipeSizer
}

var _ wire.PartsWriter = (*loginStream)(nil)

// newLoginStream takes over two descriptors, which may be of one socket.
func newLoginStream(in, out int) (io.ReadWriter, error) {
	for _, fd := range []int{in, out} {
		if err := unix.SetNonblock(fd, true); err != nil {
			return nil, os.NewSyscallError("fcntl", err)
		}
	}
	return &loginStream{in: os.NewFile(uintptr(in), "login"), out: os.NewFile(uintptr(out), "login")}, nil
}

func (s *loginStream) Read(p []byte) (int, error) { return rawio.NewStream(s.in).Read(p) }

func (s *loginStream) Write(p []byte) (int, error) {
	n, err := rawio.NewStream(s.out).Write(p)
	s.sizer.Wrote(s.out, n)
	return n, err
}

func (s *loginStream) WriteParts(parts [][]byte) error {
	n, err := rawio.WriteParts(s.out, parts)
	s.sizer.Wrote(s.out, n)
	return err
}
