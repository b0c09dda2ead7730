package driver

import (
	"errors"
	"io"
	"math"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// peekSize is the most that is looked at in a pipe or a socket before the rank has read it. It is also the largest
// pipe that Linux gives an ordinary user by default.
const peekSize = 1 << 20

// A source is gorun's own standard input. Where the kind of file allows it, Read only looks ahead, and bytes stay
// there for the next command until they are taken.
type source interface {
	io.Reader
	// take removes the next bytes that Read has returned. It does not block, and may be called during a Read.
	take(bytes int)
	// close makes a Read that waits for take fail.
	close()
}

func newSource(r io.Reader) source {
	file, isFile := r.(*os.File)
	if !isFile {
		return plainSource{r}
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.Mode().IsRegular():
		if start, err := file.Seek(0, io.SeekCurrent); err == nil {
			return &fileSource{Reader: readFrom(file, start), file: file, start: start}
		}
	case info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0:
		p := &pipeSource{file: file, isSocket: info.Mode()&os.ModeSocket != 0}
		p.taken.L = &p.mu
		return p
	}
	return plainSource{r}
}

// A plainSource cannot look ahead.
type plainSource struct{ io.Reader }

func (plainSource) take(int) {}
func (plainSource) close()   {}

// A fileSource is a regular file. Its offset moves only when bytes are taken.
type fileSource struct {
	io.Reader
	file  *os.File
	start int64
}

func readFrom(file *os.File, start int64) io.Reader {
	return io.NewSectionReader(file, start, math.MaxInt64-start)
}

func (f *fileSource) take(bytes int) { _, _ = f.file.Seek(int64(bytes), io.SeekCurrent) }
func (f *fileSource) close()         {}

// A pipeSource is a pipe or a socket. Only the front of those can be looked at, so it looks again once all that it saw is taken.
type pipeSource struct {
	file     *os.File
	isSocket bool

	buffer []byte // belongs to Read, as does unread
	unread []byte // the part of buffer that Read has yet to return

	mu      sync.Mutex
	taken   sync.Cond
	untaken int   // bytes that were looked at
	err     error // why it must not look again
}

func (p *pipeSource) Read(to []byte) (int, error) {
	if len(p.unread) == 0 {
		if err := p.lookAhead(); err != nil {
			return 0, err
		}
	}
	n := copy(to, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

func (p *pipeSource) lookAhead() error {
	p.mu.Lock()
	for p.untaken > 0 && p.err == nil {
		p.taken.Wait()
	}
	err := p.err
	p.mu.Unlock()
	if err != nil {
		return err
	}
	n, err := p.withDescriptor(p.peek)
	if err != nil {
		return err
	}
	if n == 0 {
		return io.EOF
	}
	p.unread = p.buffer[:n]
	p.mu.Lock()
	defer p.mu.Unlock()
	p.untaken = n
	return nil
}

// peek copies the front of the input to the buffer. It fails with EAGAIN if none comes for a while.
func (p *pipeSource) peek(fd int) (int, error) {
	const waitMillis = 10_000 // so that the goroutine of a job that is over does not stay for ever
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, waitMillis)
	switch len(p.buffer) {
	case 0:
		p.buffer = make([]byte, inputChunkSize)
	case inputChunkSize: // the rank does read, so let more be on its way to it
		p.buffer = make([]byte, peekSize)
		if size, _ := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0); size < peekSize {
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, peekSize)
		}
	}
	if p.isSocket {
		n, _, err := unix.Recvfrom(fd, p.buffer, unix.MSG_PEEK|unix.MSG_DONTWAIT)
		return n, err
	}
	return throughPipe(p.buffer, func(pipe int) (int64, error) { return unix.Tee(fd, pipe, len(p.buffer), unix.SPLICE_F_NONBLOCK) })
}

// throughPipe calls fill with a new pipe to write to, and reads what it wrote into buffer.
func throughPipe(buffer []byte, fill func(pipe int) (int64, error)) (int, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	defer unix.Close(ends[0])
	defer unix.Close(ends[1])
	_, _ = unix.FcntlInt(uintptr(ends[1]), unix.F_SETPIPE_SZ, len(buffer))
	if n, err := fill(ends[1]); n <= 0 {
		return 0, err
	}
	return unix.Read(ends[0], buffer)
}

// take does not use read, which would block if another process had taken the bytes meanwhile.
func (p *pipeSource) take(bytes int) {
	n, err := p.withDescriptor(func(fd int) (int, error) {
		if p.isSocket {
			n, _, err := unix.Recvfrom(fd, make([]byte, bytes), unix.MSG_DONTWAIT)
			return n, err
		}
		null, err := unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return 0, err
		}
		defer unix.Close(null)
		n, err := unix.Splice(fd, nil, null, nil, bytes, unix.SPLICE_F_NONBLOCK)
		return int(n), err
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.untaken -= bytes
	if n < bytes {
		p.err = errors.New("another process reads it too")
		if err != nil && !errors.Is(err, unix.EAGAIN) {
			p.err = err
		}
	}
	p.taken.Signal()
}

func (p *pipeSource) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = os.ErrClosed
	p.taken.Signal()
}

// withDescriptor calls use with the file's descriptor, which stays open meanwhile.
func (p *pipeSource) withDescriptor(use func(fd int) (int, error)) (n int, err error) {
	raw, _ := p.file.SyscallConn() // fails only for a nil file
	closedErr := raw.Control(func(fd uintptr) { n, err = use(int(fd)) })
	return n, errors.Join(closedErr, err)
}
