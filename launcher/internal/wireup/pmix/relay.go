package pmix

import (
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// relay copies between a rank and the library until the library hangs up, which it does once it
// has read all that the rank sent: a dying rank's last message says why. It closes both connections.
func relay(rank, library *net.TCPConn, stop <-chan struct{}) {
	var copying sync.WaitGroup
	ended := make(chan struct{})
	copying.Go(func() {
		_, _ = io.Copy(library, promptReader{rank})
		_ = library.CloseWrite()
	})
	copying.Go(func() {
		_, _ = io.Copy(rank, promptReader{library})
		_, _ = io.Copy(io.Discard, library)
		close(ended)
	})
	select {
	case <-ended:
	case <-stop:
		select {
		case <-ended:
		case <-time.After(closeTimeout):
		}
	}
	_, _ = rank.Close(), library.Close()
	copying.Wait()
}

// A promptReader acknowledges what it reads at once. libpmix leaves Nagle's algorithm on, so
// its second message in a row would wait 40 ms for the delayed acknowledgement of the first.
type promptReader struct{ conn *net.TCPConn }

func (r promptReader) Read(p []byte) (int, error) {
	n, err := r.conn.Read(p)
	if raw, closed := r.conn.SyscallConn(); closed == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })
	}
	return n, err
}
