package agent

import (
	"os"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// An input holds standard input on its way to a rank. The launcher sends more only as it is read.
type input struct {
	pipeName atomic.Pointer[string] // in /proc; nil unless a rank on this host reads the input

	mu      sync.Mutex
	changed sync.Cond
	pending []byte
	ended   bool
}

func newInput() *input {
	in := &input{}
	in.changed.L = &in.mu
	return in
}

func (in *input) add(data []byte, end bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.pending = append(in.pending, data...)
	in.ended = in.ended || end
	in.changed.Signal()
}

func (in *input) take() []byte {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.pending) == 0 && !in.ended {
		in.changed.Wait()
	}
	data := in.pending
	in.pending = nil
	return data
}

func (in *input) feed(pipe *os.File, s *step) {
	defer pipe.Close()
	for data := in.take(); len(data) > 0; data = in.take() {
		if _, err := pipe.Write(data); err != nil {
			return // the rank wants no more
		}
		s.send(wire.InputRead{Bytes: len(data)})
	}
}

// inputPipes names the pipes on which the attempt's ranks get standard input.
func (t *attempt) inputPipes() (names []string) {
	for _, s := range t.allSteps() {
		if name := s.input.pipeName.Load(); name != nil {
			names = append(names, *name)
		}
	}
	return names
}
