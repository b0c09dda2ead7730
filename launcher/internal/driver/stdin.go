package driver

import (
	"bytes"
	"errors"
	"io"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// inputWindow is how far gorun reads ahead of the rank.
	inputWindow = 512 << 10
	// inputChunkSize is the most that is read, or sent, at once.
	inputChunkSize = 64 << 10
	// maxInputCopy is how much input is kept for a restart, if it cannot be read twice.
	maxInputCopy = 64 << 20
)

// An inputChunk is the next bytes of the input, its end, or the error that cut it short.
type inputChunk struct {
	data []byte
	end  bool
	err  error
}

// An input passes standard input, unless that is a terminal, to the rank that reads it, and gives it to each attempt from its start.
// It takes from the source only what the rank has read. It belongs to the loop's goroutine.
type input struct {
	source   source
	restarts bool
	taken    int // bytes, which is the most that the rank of any attempt has read

	// A regular file is read again. Any other source is read once, and copied if there may be a restart.
	file    *fileSource
	copied  []byte
	tooLong bool // more was read than the copy may hold

	chunks      <-chan inputChunk // nil before the first attempt, and at the end of the source
	stopReading func()

	// These describe the current attempt. to is nil if its rank gets nothing more.
	to     *pool.Host
	step   int
	sent   int // bytes
	unread int // of those
}

func newInput(r io.Reader, restarts bool) *input {
	in := &input{source: newSource(r), restarts: restarts}
	in.file, _ = in.source.(*fileSource)
	return in
}

// checkRepeatable returns an error if another attempt could not be given the same input.
func (in *input) checkRepeatable() error {
	if !in.tooLong {
		return nil
	}
	return event.Failf(wire.StatusFailed, "the job has read more standard input than the %d MiB that gorun keeps for a restart; "+
		"save the input to a file, and redirect it with <", maxInputCopy>>20)
}

// feed begins to send the input to a step's rank on a host.
func (in *input) feed(to *pool.Host, step int) {
	in.to, in.step, in.sent, in.unread = to, step, 0, 0
	switch {
	case in.stopReading == nil:
		in.read(in.source)
	case in.file != nil:
		in.stopReading()
		in.read(readFrom(in.file.file, in.file.start))
	}
	in.sendCopy()
}

// stopFeeding is called when an attempt has ended.
func (in *input) stopFeeding() { in.to = nil }

// next returns the channel to take a chunk from and pass to forward, or nil while the rank has enough to read.
func (in *input) next() <-chan inputChunk {
	if in.to == nil || in.unread >= inputWindow {
		return nil
	}
	return in.chunks
}

// forward sends a chunk to the rank, or returns its error. After an error the rank gets no end of input,
// because it would take the part that it has read for the whole.
func (in *input) forward(chunk inputChunk) error {
	switch {
	case chunk.end:
		in.chunks = nil
		in.sendCopy()
	case chunk.err != nil:
		in.stopFeeding()
		return chunk.err
	default:
		in.keep(chunk.data)
		in.send(chunk.data)
	}
	return nil
}

// acknowledge notes that a step's rank has read so many bytes, and takes them from the source.
func (in *input) acknowledge(step, bytes int) {
	if step != in.step {
		return
	}
	in.unread -= bytes
	if read := in.sent - in.unread; read > in.taken {
		in.source.take(read - in.taken)
		in.taken = read
	}
	in.sendCopy()
}

func (in *input) keep(data []byte) {
	switch {
	case !in.restarts || in.file != nil || in.tooLong:
	case len(in.copied)+len(data) > maxInputCopy:
		in.copied, in.tooLong = nil, true
	default:
		in.copied = append(in.copied, data...)
	}
}

// sendCopy sends what earlier attempts have read, as far as the window allows, and then the end if the source has reached it.
func (in *input) sendCopy() {
	if in.to == nil {
		return
	}
	for in.sent < len(in.copied) {
		if in.unread >= inputWindow {
			return
		}
		in.send(in.copied[in.sent:min(in.sent+inputChunkSize, len(in.copied))])
	}
	if in.chunks == nil {
		in.to.Send(in.step, wire.Input{End: true})
		in.stopFeeding()
	}
}

func (in *input) send(data []byte) {
	in.sent += len(data)
	in.unread += len(data)
	in.to.Send(in.step, wire.Input{Data: data})
}

func (in *input) close() {
	if in.stopReading != nil {
		in.stopReading()
	}
	in.source.close()
}

// read starts a goroutine that turns r into chunks.
func (in *input) read(r io.Reader) {
	chunks, stopped := make(chan inputChunk), make(chan struct{})
	in.chunks, in.stopReading = chunks, func() { close(stopped) }
	go readChunks(r, chunks, stopped)
}

func readChunks(r io.Reader, chunks chan<- inputChunk, stopped <-chan struct{}) {
	deliver := func(chunk inputChunk) (wanted bool) {
		select {
		case chunks <- chunk:
			return true
		case <-stopped:
			return false
		}
	}
	buffer := make([]byte, inputChunkSize)
	for {
		n, err := r.Read(buffer)
		if n > 0 && !deliver(inputChunk{data: bytes.Clone(buffer[:n])}) {
			return
		}
		switch {
		case err == nil && n > 0:
			continue
		case err == nil || errors.Is(err, syscall.EAGAIN): // there is none yet
		case err == io.EOF || errors.Is(err, syscall.EBADF): // nohup leaves a descriptor that cannot be read
			deliver(inputChunk{end: true})
			return
		default:
			deliver(inputChunk{err: err})
			return
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-stopped:
			return
		}
	}
}
