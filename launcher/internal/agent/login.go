package agent

import (
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/relay"
)

// A loginStream is the agent's end of its login.
type loginStream struct {
	in, out  atomic.Pointer[os.File]
	isPolled atomic.Bool
}

func newLoginStream(in, out *os.File) *loginStream {
	s := &loginStream{}
	s.in.Store(in)
	s.out.Store(out)
	return s
}

func (s *loginStream) Read(p []byte) (int, error) { return s.streamOf(s.in.Load()).Read(p) }

func (s *loginStream) Write(p []byte) (int, error) { return s.streamOf(s.out.Load()).Write(p) }

func (s *loginStream) streamOf(end *os.File) io.ReadWriter {
	if s.isPolled.Load() {
		return relay.NewStream(end)
	}
	return end
}

// usePoller makes reads and writes wait in Go's poller, and not in the kernel. After each call that blocks there, the runtime
// watches the thread and then wakes another, which costs a relay more than its own work. No read or write may be under way.
func (s *loginStream) usePoller() error {
	for _, end := range []*atomic.Pointer[os.File]{&s.in, &s.out} { // both, since they may be one socket
		fd, err := unix.FcntlInt(end.Load().Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			err = unix.SetNonblock(fd, true)
		}
		if err != nil {
			return os.NewSyscallError("fcntl", err)
		}
		end.Store(os.NewFile(uintptr(fd), "login"))
	}
	s.isPolled.Store(true)
	return nil
}
