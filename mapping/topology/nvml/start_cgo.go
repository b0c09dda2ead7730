//go:build cgo

package nvml

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// A driver is NVML between its start and its shutdown. Any of its calls may block for ever.
type driver struct {
	nvml.Interface
	symbols *sync.Map // whether the library has a function, by name
}

// There is one driver, as go-nvml keeps its choice of symbols in package variables.
var shared struct {
	holders atomic.Int32
	// hasCardsToClose says that cards may be open which nothing needs. Only a shutdown closes one.
	hasCardsToClose atomic.Bool
	// deadlines holds when the call that is under way is due, by the index of its card or by wholeDriver.
	deadlines sync.Map

	mu      sync.Mutex // held while NVML starts or shuts down
	running *driver
}

// wholeDriver stands for a card in calls that concern no single one.
const wholeDriver = -1

// holdDriver keeps NVML running, once something has started it, until release. Neither blocks.
func holdDriver() (release func()) {
	shared.holders.Add(1)
	return func() {
		if shared.holders.Add(-1) == 0 {
			go stopDriver(0)
		}
	}
}

// stopDriver shuts NVML down, unless it has more holders than the given number.
func stopDriver(holders int32) {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if d := shared.running; d != nil && shared.holders.Load() <= holders {
		shared.running = nil
		shared.hasCardsToClose.Store(false)
		if d.has("nvmlShutdown") {
			_ = d.Shutdown()
		}
	}
}

// startDriver starts NVML if need be. The caller must hold it.
func startDriver() (driver, nvml.Return) {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.running == nil {
		d := driver{nvml.New(), new(sync.Map)}
		if status := d.Init(); status != nvml.SUCCESS {
			return d, status
		}
		shared.running = &d
	}
	return *shared.running, nvml.SUCCESS
}

// A result is the outcome of calls to NVML.
type result[T any] struct {
	value  T
	status nvml.Return
}

// callEach makes a call for each of n cards from the first, all at once. A call that misses the limit is left to
// itself, and its result is a time-out. So is that of every later call for the same card, until it has returned.
func callEach[T any](first, n int, limit time.Duration, slow func(time.Duration), call func(card int) (T, nvml.Return)) []result[T] {
	deadline, timedOut := time.Now().Add(limit), result[T]{status: nvml.ERROR_TIMEOUT}
	answers := concurrently(n, limit, slow, func(i int) result[T] {
		defer holdDriver()()
		earlier, isBusy := shared.deadlines.LoadOrStore(first+i, deadline)
		if !isBusy {
			defer shared.deadlines.Delete(first + i)
		} else if time.Now().After(earlier.(time.Time)) {
			return timedOut
		}
		value, status := call(first + i)
		return result[T]{value, status}
	})
	results := slices.Repeat([]result[T]{timedOut}, n)
	for i, answer := range answers {
		results[i] = answer
	}
	return results
}

// callDriver is like callEach, for one call that concerns no single card.
func callDriver[T any](limit time.Duration, slow func(time.Duration), call func() (T, nvml.Return)) (T, nvml.Return) {
	r := callEach(wholeDriver, 1, limit, slow, func(int) (T, nvml.Return) { return call() })[0]
	return r.value, r.status
}

// A session is NVML with all its cards open, in its own order.
type session struct {
	driver
	cards []result[nvml.Device]
	slow  func(limit time.Duration)
}

// openSession starts NVML if need be, and opens the cards. The caller must hold the driver. slow is as for concurrently.
func openSession(slow func(limit time.Duration)) (session, nvml.Return) {
	s, status := callDriver(openTimeout, nil, func() (session, nvml.Return) {
		d, status := startDriver()
		count := 0
		if status == nvml.SUCCESS {
			count, status = d.DeviceGetCount()
		}
		return session{d, make([]result[nvml.Device], count), slow}, status
	})
	if status == nvml.SUCCESS {
		shared.hasCardsToClose.Store(true)
		s.cards = callEach(0, len(s.cards), openTimeout, slow, s.DeviceGetHandleByIndex)
	}
	return s, status
}

// askCards calls ask for each card that could be opened, all at once and within answerTimeout.
func askCards[T any](s session, ask func(device nvml.Device) T) []result[T] {
	return callEach(0, len(s.cards), answerTimeout, s.slow, func(card int) (answer T, status nvml.Return) {
		if status = s.cards[card].status; status == nvml.SUCCESS {
			answer = ask(s.cards[card].value)
		}
		return answer, status
	})
}

// has reports whether the library has any of the functions. Calling one that it lacks ends the process.
func (d driver) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		found, asked := d.symbols.Load(name)
		if !asked {
			found = d.Extensions().LookupSymbol(name) == nil
			d.symbols.Store(name, found)
		}
		return found.(bool)
	})
}

// tryCall makes a call if the library has its function, and otherwise fails as NVML would.
func tryCall[T any](d driver, function string, call func() (T, nvml.Return)) (answer T, status nvml.Return) {
	if !d.has(function) {
		return answer, nvml.ERROR_FUNCTION_NOT_FOUND
	}
	return call()
}
