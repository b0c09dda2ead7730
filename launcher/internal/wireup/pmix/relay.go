package pmix

import (
	"io"
	"net"
	"sync"

	"golang.org/x/sys/unix"
)

// relay copies between two connections until either ends or stop is closed, and closes both.
func relay(a, b *net.TCPConn, stop <-chan struct{}) {
	var copying sync.WaitGroup
	ended := make(chan struct{}, 2)
	for to, from := range map[*net.TCPConn]*net.TCPConn{a: b, b: a} {
		copying.Go(func() {
			_, _ = io.Copy(struct{ io.Writer }{to}, promptReader{from}) // hiding ReadFrom, which adds nothing here
			ended <- struct{}{}
		})
	}
	select {
	case <-ended:
	case <-stop:
	}
	_, _ = a.Close(), b.Close()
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
