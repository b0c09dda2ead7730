package stdio

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// inputPipeSize is the usual size of a pipe.
	inputPipeSize = 64 << 10
	// The kernel wakes a pipe's writer only if the pipe was full. So the last bytes that a rank has yet to read are
	// counted again after a pause that doubles between these.
	firstCountPause, longestCountPause = 50 * time.Microsecond, time.Second
)

// An Input holds standard input on its way to a rank, and reports exactly how much of it the rank has read.
type Input struct {
	added chan struct{} // has a value if Add was called since pending was last taken

	mu      sync.Mutex
	pending []byte
	ended   bool

	// Open sets these.
	onRead  func(bytes int)
	ours    *os.File
	rankEnd int // a copy of the rank's end, by which unread bytes can be counted after ours is closed
	pumping sync.WaitGroup

	written, reported int // these belong to pump until it returns
}

// NewInput returns an empty Input.
func NewInput() *Input { return &Input{added: make(chan struct{}, 1)} }

// Add appends data, and ends the input if end is set. It never blocks.
func (in *Input) Add(data []byte, end bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.pending = append(in.pending, data...)
	in.ended = in.ended || end
	notify(in.added)
}

// notify puts a value in a channel of capacity 1, unless it has one.
func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Open returns the descriptor from which a rank reads the input. It calls onRead with the size of each part that the rank has read.
func (in *Input) Open(onRead func(bytes int)) (int, error) {
	ours, theirs, err := pipe(writeEnd)
	if err != nil {
		return 0, err
	}
	rankEnd, err := unix.FcntlInt(uintptr(theirs), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		_, _ = ours.Close(), unix.Close(theirs)
		return 0, err
	}
	in.onRead, in.ours, in.rankEnd = onRead, ours, rankEnd
	in.pumping.Go(in.pump)
	return theirs, nil
}

// Close makes the last report, once the rank is gone.
func (in *Input) Close() {
	if in.ours == nil {
		return
	}
	in.Add(nil, true)
	_ = in.ours.Close()
	in.pumping.Wait()
	in.report()
	_ = unix.Close(in.rankEnd)
}

func (in *Input) pump() {
	defer in.ours.Close()
	for data := in.take(); len(data) > 0; data = in.take() {
		for len(data) > 0 {
			n, err := in.write(data)
			data, in.written = data[n:], in.written+n
			if err != nil {
				return
			}
			in.report()
		}
	}
}

// write writes the start of data. The input's first bytes go into a pipe that they fill, so that the kernel says when
// they have been read. A rank that never reads therefore costs nothing.
func (in *Input) write(data []byte) (int, error) {
	if in.written > 0 {
		return in.ours.Write(data[:min(len(data), inputPipeSize)])
	}
	_, _ = unix.FcntlInt(uintptr(in.rankEnd), unix.F_SETPIPE_SZ, os.Getpagesize())
	n, err := in.ours.Write(data[:min(len(data), os.Getpagesize())])
	if err != nil {
		return n, err
	}
	raw, _ := in.ours.SyscallConn() // fails only for a nil file
	err = raw.Write(func(uintptr) bool { return in.unread() == 0 })
	_, _ = unix.FcntlInt(uintptr(in.rankEnd), unix.F_SETPIPE_SZ, inputPipeSize)
	return n, err
}

// take waits for data, and meanwhile reports what the rank reads. It returns none at the end of the input.
func (in *Input) take() []byte {
	for pause := firstCountPause; ; pause = min(2*pause, longestCountPause) {
		in.mu.Lock()
		data, ended := in.pending, in.ended
		in.pending = nil
		in.mu.Unlock()
		if len(data) > 0 || ended {
			return data
		}
		var countAgain <-chan time.Time
		if in.reported < in.written {
			countAgain = time.After(pause)
		}
		select {
		case <-in.added:
		case <-countAgain:
			in.report()
		}
	}
}

func (in *Input) unread() int {
	bytes, _ := unix.IoctlGetUint32(in.rankEnd, unix.TIOCINQ)
	return int(bytes)
}

func (in *Input) report() {
	if read := in.written - in.unread(); read > in.reported {
		in.onRead(read - in.reported)
		in.reported = read
	}
}
