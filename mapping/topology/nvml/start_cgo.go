//go:build cgo

package nvml

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// A driver is NVML between its start and its shutdown.
type driver struct {
	nvml.Interface
	symbols map[string]bool
	hung    map[int]bool // the cards that timed out while opening. Each still has a thread in NVML
}

// A handle is the outcome of opening a card.
type handle struct {
	device nvml.Device
	status nvml.Return
}

// There is one driver, as go-nvml keeps its choice of symbols in package variables.
var shared struct {
	sync.Mutex
	running *driver
	holders int
}

// holdDriver keeps NVML running, once something has started it, until release.
func holdDriver() (release func()) {
	shared.Lock()
	defer shared.Unlock()
	shared.holders++
	return func() {
		shared.Lock()
		defer shared.Unlock()
		shared.holders--
		if d := shared.running; d != nil && shared.holders == 0 && len(d.hung) == 0 {
			shared.running = nil
			if d.has("nvmlShutdown") {
				_ = d.Shutdown()
			}
		}
	}
}

// withDriver starts NVML if need be, and calls use with every card, in NVML's order. slow is as for openConcurrently.
func withDriver(slow func(limit time.Duration), use func(d driver, cards []handle)) error {
	defer holdDriver()()
	shared.Lock()
	defer shared.Unlock()
	if shared.running == nil {
		d := &driver{nvml.New(), map[string]bool{}, map[int]bool{}}
		if status := d.Init(); status != nvml.SUCCESS {
			return describe(status)
		}
		shared.running = d
	}
	d := *shared.running
	count, status := d.DeviceGetCount()
	if status != nvml.SUCCESS {
		return describe(status)
	}
	use(d, d.open(count, slow))
	return nil
}

func (d driver) open(count int, slow func(limit time.Duration)) []handle {
	hung, timedOut := maps.Clone(d.hung), handle{status: nvml.ERROR_TIMEOUT}
	answers := openConcurrently(count, slow, func(index int) handle {
		if hung[index] {
			return timedOut
		}
		device, status := d.DeviceGetHandleByIndex(index)
		return handle{device, status}
	})
	handles := make([]handle, count)
	for index := range handles {
		h, answered := answers[index]
		if !answered {
			h, d.hung[index] = timedOut, true
		}
		handles[index] = h
	}
	return handles
}

// has reports whether the library has any of the functions. Calling one that it lacks ends the process.
func (d driver) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		if _, asked := d.symbols[name]; !asked {
			d.symbols[name] = d.Extensions().LookupSymbol(name) == nil
		}
		return d.symbols[name]
	})
}

// tryCall makes a call if the library has its function, and otherwise fails as NVML would.
func tryCall[T any](d driver, function string, call func() (T, nvml.Return)) (answer T, status nvml.Return) {
	if !d.has(function) {
		return answer, nvml.ERROR_FUNCTION_NOT_FOUND
	}
	return call()
}
