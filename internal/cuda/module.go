package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Module is PTX that the driver has compiled for one device.
type Module struct {
	device *Device
	handle uintptr

	mu           sync.Mutex
	sharedLimits map[uintptr]int // the limit on dynamic shared memory that has been set for each kernel
}

// A Kernel is an entry point of a Module.
type Kernel struct {
	module      *Module
	handle      uintptr
	sharedBytes int
}

// WithSharedMemory returns the kernel set to run with that much dynamic shared memory for each block.
func (k Kernel) WithSharedMemory(bytes int) Kernel { return Kernel{k.module, k.handle, bytes} }

// allowSharedMemory raises the kernel's limit on dynamic shared memory. It does so even for a small amount, because the
// default limit of 48 KiB includes static shared memory. It never lowers the limit, which also applies to other goroutines'
// launches.
func (k Kernel) allowSharedMemory() error {
	m := k.module
	m.mu.Lock()
	defer m.mu.Unlock()
	if k.sharedBytes <= m.sharedLimits[k.handle] {
		return nil
	}
	err := m.device.call(cuFuncSetAttribute, k.handle, funcMaxDynamicShared, uintptr(k.sharedBytes))
	if err == nil {
		m.sharedLimits[k.handle] = k.sharedBytes
	}
	return err
}

// Load compiles PTX. A failure carries the compiler's messages.
func (d *Device) Load(ptx string) (*Module, error) {
	text, err := unix.BytePtrFromString(strings.TrimRight(ptx, "\x00"))
	if err != nil {
		return nil, errors.New("this is not PTX text: it holds a NUL byte")
	}
	var pins runtime.Pinner
	defer pins.Unpin()
	log := make([]byte, 8<<10)
	pins.Pin(&log[0])
	options := [2]uint32{jitErrorLog, jitErrorLogSize}
	values := [2]uintptr{uintptr(unsafe.Pointer(&log[0])), uintptr(len(log))}

	m := &Module{device: d, sharedLimits: map[uintptr]int{}}
	err = d.callExclusively(cuModuleLoadDataEx, uintptr(unsafe.Pointer(&m.handle)), uintptr(unsafe.Pointer(text)),
		uintptr(len(options)), uintptr(unsafe.Pointer(&options)), uintptr(unsafe.Pointer(&values)))
	if err == nil {
		return m, nil
	}
	if messages := strings.TrimSpace(unix.ByteSliceToString(log)); messages != "" {
		err = fmt.Errorf("%w\n%s", err, messages)
	}
	return nil, err
}

// Kernel finds an entry point, and loads it onto the device.
func (m *Module) Kernel(name string) (Kernel, error) {
	k := Kernel{module: m}
	text, err := unix.BytePtrFromString(name)
	if err == nil {
		err = m.device.callExclusively(cuModuleGetFunction, uintptr(unsafe.Pointer(&k.handle)), m.handle, uintptr(unsafe.Pointer(text)))
	}
	if err != nil {
		return k, fmt.Errorf("kernel %q: %w", name, err)
	}
	return k, nil
}

// Close unloads the module. Its kernels must not be used again.
func (m *Module) Close() error { return m.device.callExclusively(cuModuleUnload, m.handle) }
