package message

import "github.com/gorun-hpc/gorun/transport"

// Alloc returns size zeroed bytes that the host's other ranks can map, and that the network may keep registered.
func (e *Engine) Alloc(size int) ([]byte, error) {
	memory, err := e.segment.Alloc(size)
	if registrar, ok := e.network.(transport.Registrar); ok && err == nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		registrar.Keep(memory)
	}
	return memory, err
}

// Free releases memory from Alloc. It works after Close too.
func (e *Engine) Free(memory []byte) error {
	if registrar, ok := e.network.(transport.Registrar); ok {
		e.mu.Lock()
		registrar.Release(memory)
		e.mu.Unlock()
	}
	return e.segment.Free(memory)
}
