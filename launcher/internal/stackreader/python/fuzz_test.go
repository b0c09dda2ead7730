package python

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackreader/addrspace"
)

const heapSize, fakeCodeType = 2 << 10, 0x77

// fakeHeap returns the memory of a Python 3.12 with one thread, in function "f" of file "f". The runtime is at address 0.
func fakeHeap() []byte {
	const interpreter, state, cframe, frame, code, lines, text = 64, 512, 704, 768, 1024, 1280, 1408
	l, _ := layoutOf(12, nil, 0)
	heap := make([]byte, heapSize)
	for address, value := range map[uint64]uint64{
		l.FirstInterpreter: interpreter, interpreter + l.FirstThread: state, state + l.Frame: cframe, cframe + l.CurrentFrame: frame,
		frame + l.Code: code, frame + l.Instruction: code + l.Bytecode, frame + l.Caller: frame + 128,
		code + objectType: fakeCodeType, code + l.Lines: lines, code + l.Name: text, code + l.File: text, code + l.FirstLine: 7,
		lines + objectLength: 1, lines + bytesData: 0x80, text + objectLength: 1, text + stringState: 0x64, text + l.ASCIIData: 'f',
	} {
		binary.LittleEndian.PutUint64(heap[address:], value)
	}
	heap[frame+128+l.Status] = firstInternalOwner
	return heap
}

// FuzzThreads reads arbitrary memory as each version of Python.
func FuzzThreads(f *testing.F) {
	const limit = 8
	seed := fakeHeap()
	f.Add(seed, uint8(2))
	f.Add(append([]byte("xdebugpy"), seed[8:]...), uint8(3))
	f.Fuzz(func(t *testing.T, heap []byte, version uint8) {
		in := &Interpreter{codeType: fakeCodeType, memory: addrspace.NewMemory(bytes.NewReader(heap))}
		var err error
		in.layout, err = layoutOf(10+int(version%5), in.memory, 0)
		if err != nil {
			return
		}
		threads, err := in.Threads(t.Context(), limit)
		for _, thread := range threads {
			if len(thread.Frames) > limit {
				t.Errorf("got %d frames", len(thread.Frames))
			}
		}
		if version == 2 && bytes.Equal(heap, seed) && (len(threads) != 1 || threads[0].Frames[0] != stack.Frame{Language: stack.Python, Function: "f", File: "f", Line: 7}) {
			t.Errorf("the seed gave %+v, %v", threads, err)
		}
	})
}
