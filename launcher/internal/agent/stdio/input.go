package stdio

import (
	"sync"
)

// An Input holds standard input on its way to a rank. The launcher sends more only as the rank reads it.
type Input struct {
	mu      sync.Mutex
	changed sync.Cond
	pending []byte
	ended   bool
}

// NewInput returns an empty Input.
func NewInput() *Input {
	in := &Input{}
	in.changed.L = &in.mu
	return in
}

// Add appends data, and ends the input if end is set. It never blocks.
func (in *Input) Add(data []byte, end bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.pending = append(in.pending, data...)
	in.ended = in.ended || end
	in.changed.Signal()
}

// take waits for data. It returns none at the end of the input.
func (in *Input) take() []byte {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.pending) == 0 && !in.ended {
		in.changed.Wait()
	}
	data := in.pending
	in.pending = nil
	return data
}

// Open returns the descriptor from which a rank reads the input. It calls onRead with the size of each part that the pipe takes.
func (in *Input) Open(onRead func(bytes int)) (int, error) {
	ours, theirs, err := pipe(writeEnd)
	if err != nil {
		return 0, err
	}
	go func() {
		defer ours.Close()
		for data := in.take(); len(data) > 0; data = in.take() {
			if _, err := ours.Write(data); err != nil {
				return // the rank has closed its input
			}
			onRead(len(data))
		}
	}()
	return theirs, nil
}
