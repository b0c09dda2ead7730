package agent

import (
	"os"
	"strconv"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/stdio"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// openStreams returns a rank's three standard descriptors. Each is of the same kind as gorun's own, and streams that are
// one there are one here, which keeps their order. The caller closes the descriptors in opened, even after an error.
func (s *step) openStreams(r *rank) (files [3]int, opened []int, err error) {
	setup := s.job.setup
	var terminal *stdio.Terminal
	var on wire.Terminal // which streams the terminal is
	var streams []*stdio.Stream
	if setup.Terminal != nil {
		var fd int
		if terminal, fd, err = stdio.NewTerminal(r.windowSize()); err == nil { // a host can run out of terminals
			on, files, opened = *setup.Terminal, [3]int{fd, fd, fd}, []int{fd}
			source := s.source(r, terminal, on.Stderr)
			source.Prompt, source.Echo = true, !on.Stdout && !on.Stderr
			streams = append(streams, s.attempt.streams.OpenTerminal(source))
			r.stdout.Store(streams[0])
			r.stderr.Store(streams[0])
		}
	}
	openPipe := func(into *atomic.Pointer[stdio.Stream], stderr bool) (int, error) {
		stream, fd, err := s.attempt.streams.OpenPipe(s.source(r, terminal, stderr))
		if err == nil {
			into.Store(stream)
			streams, opened = append(streams, stream), append(opened, fd)
		}
		return fd, err
	}

	if !on.Stderr {
		if files[2], err = openPipe(&r.stderr, true); err != nil {
			return files, opened, err
		}
	}
	switch {
	case on.Stdout:
	case setup.OneStream:
		files[1] = files[2]
		r.stdout.Store(r.stderr.Load())
	default:
		if files[1], err = openPipe(&r.stdout, false); err != nil {
			return files, opened, err
		}
	}
	if setup.MergeStderr {
		files[2] = files[1]
	}
	if !on.Stdin || s.layout.World > 0 {
		if files[0], err = s.openStdin(r); err != nil {
			return files, opened, err
		}
		opened = append(opened, files[0])
	}
	if terminal != nil {
		s.watchTerminal(r, terminal, streams)
	}
	return files, opened, nil
}

// source describes one of a rank's output streams. terminal is nil if the rank has none.
func (s *step) source(r *rank, terminal *stdio.Terminal, stderr bool) stdio.Source {
	setup := s.job.setup
	isOnlyRank := len(s.layout.HostOf) == 1 && s.layout.World == 0 // its unfinished lines cannot mix with another's
	return stdio.Source{
		Step: s.id, Rank: r.number(), Stderr: stderr, EndLine: setup.EndLines, Activity: &s.activity, Terminal: terminal,
		Prompt: isOnlyRank || stderr && setup.PromptStderr || !stderr && setup.PromptStdout,
	}
}

// openStdin returns the input of a rank that does not read its terminal.
func (s *step) openStdin(r *rank) (int, error) {
	switch terminal := s.job.setup.Terminal; {
	case !r.Stdin:
		return unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	case terminal != nil && terminal.Stdin: // it could not be given one, so reading must fail, and not find an empty input
		return unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	}
	fd, err := s.input.Open(func(bytes int) { s.send(wire.InputRead{Bytes: bytes}) })
	if err == nil {
		s.inputPipe = proctree.FileName(fd)
	}
	return fd, err
}

func (s *step) watchTerminal(r *rank, terminal *stdio.Terminal, streams []*stdio.Stream) {
	r.terminal.Store(terminal)
	terminal.Resize(r.windowSize()) // it may have changed meanwhile
	go terminal.Watch(stdio.Reader{
		Streams: streams,
		Report: func(prompt wire.Prompt) {
			prompt.Rank = r.number()
			s.send(prompt)
		},
		Processes: func() []proctree.Process {
			if first, ok := r.first(); ok {
				return append(proctree.ScanBelow(first.PID).Below(first.PID), first)
			}
			return nil
		},
	}, s.attempt.gone)
}

// windowSize returns the size of the user's window, less what the launcher puts before each of the rank's lines.
func (r *rank) windowSize() wire.WindowSize {
	terminal := r.step.job.setup.Terminal
	size, margin := terminal.Size, terminal.Margin
	if latest := r.step.windowSize.Load(); latest != nil {
		size = *latest
	}
	if terminal.Tagged {
		margin += len("[" + strconv.Itoa(r.number()) + "] ")
	}
	if size.Columns > margin {
		size.Columns -= margin
	}
	return size
}

// forTerminals calls do for each rank that has a terminal.
func (s *step) forTerminals(do func(*rank, *stdio.Terminal)) {
	for _, r := range s.ranks {
		if terminal := r.terminal.Load(); terminal != nil {
			do(r, terminal)
		}
	}
}

func (s *step) queryPrompts() {
	s.forTerminals(func(_ *rank, terminal *stdio.Terminal) { terminal.Query() })
}

func (s *step) offerInput() {
	s.forTerminals(func(_ *rank, terminal *stdio.Terminal) { terminal.Offer() })
}

func (s *step) resizeTerminals() {
	s.forTerminals(func(r *rank, terminal *stdio.Terminal) {
		terminal.Resize(r.windowSize())
		s.attempt.afterStarts(func() {
			if pid := r.pid.Load(); pid != 0 {
				_ = syscall.Kill(-int(pid), syscall.SIGWINCH)
			}
		})
	})
}

func (s *step) typeKeys(keys wire.Keys) {
	r := s.byID[keys.Rank-s.layout.FirstRank]
	if r == nil || r.terminal.Load() == nil {
		return
	}
	interrupts := r.terminal.Load().Type(keys)
	if !interrupts {
		return
	}
	s.attempt.afterStarts(func() {
		if first, ok := r.first(); ok {
			proctree.ScanBelow(first.PID).Interrupt(first)
		}
	})
}
