package userfile

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A BlockingWriter passes each write to [WriteBlocking].
type BlockingWriter struct{ To io.Writer }

func (w BlockingWriter) Write(p []byte) (int, error) { return WriteBlocking(w.To, p) }

// WriteBlocking writes all of p, and waits for room where w says that it has none. It is for inherited descriptors,
// which any process that shares them can make non-blocking, as ssh does.
func WriteBlocking(w io.Writer, p []byte) (written int, err error) {
	for {
		n, err := w.Write(p[written:])
		written += max(n, 0)
		if !errors.Is(err, syscall.EAGAIN) {
			return written, err
		}
		if file, ok := w.(*os.File); ok {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLOUT}}, -1)
		} else {
			time.Sleep(time.Millisecond)
		}
	}
}
