package liveness

import (
	"math"
	"math/bits"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/profile"
)

const forever = time.Duration(math.MaxInt64)

// Timers tells whether a timer of this process is set. It serves one goroutine at a time.
//
// A timer from time.AfterFunc has no goroutine until it fires, and Go has no public way to ask for one. So this calls
// the function by which the runtime finds how long it may sleep. Where that is missing, a timer is always taken to be due.
type Timers struct {
	next    int64 // the time of the earliest timer, in the runtime's last answer
	repeats uint  // how many times in a row it has given that answer
}

// Due reports whether a timer may fire within the given time. It may also say so of one that has been stopped.
func (t *Timers) Due(within time.Duration) bool {
	nextTimer := findNextTimer()
	if nextTimer == nil {
		return true
	}
	// The runtime's timers use the same clock as profile.Now.
	due := func(when int64) bool { return when != math.MaxInt64 && time.Duration(when)-profile.Now() < within }
	next := nextTimer()
	if next != t.next {
		t.next, t.repeats = next, 0
	}
	t.repeats++
	// An answer that does not change may be a stopped timer. Flushing is costly, so it is tried after 2, 4, 8... repeats.
	if due(next) && t.repeats > 1 && bits.OnesCount(t.repeats) == 1 {
		flushStoppedTimers()
		next = nextTimer()
	}
	return due(next)
}

// findNextTimer returns the runtime's function that gives the time of the earliest timer, or nil.
var findNextTimer = sync.OnceValue(func() func() int64 {
	// Every rank that waits for long does this search, and FuncForPC is slow. So it first finds code from runtime/time.go
	// in long strides, and only there tries every address at which a function can start.
	const alignment, stride, runtimeBytes = 16, 2 << 10, 4 << 20
	inFile := func(pc uintptr) bool {
		f := runtime.FuncForPC(pc)
		if f == nil {
			return false
		}
		file, _ := runtime.FuncForPC(f.Entry()).FileLine(f.Entry())
		return strings.HasSuffix(file, "runtime/time.go")
	}
	start := reflect.ValueOf(runtime.GC).Pointer() // the linker puts this before runtime/time.go
	for stretch := start; stretch < start+runtimeBytes; stretch += stride {
		if !inFile(stretch) {
			continue
		}
		for pc := stretch; pc < stretch+stride; pc += alignment {
			if f := runtime.FuncForPC(pc); f != nil && f.Entry() == pc && f.Name() == "runtime.timeSleepUntil" {
				code := new(pc) // a func value points to the address of its code
				return *(*func() int64)(unsafe.Pointer(&code))
			}
		}
	}
	return nil
})

// flushTimeout bounds flushStoppedTimers on a machine that has no CPU to spare.
const flushTimeout = 50 * time.Millisecond

// flushStoppedTimers makes the runtime forget timers that have been stopped. An idle processor keeps those until it
// next looks for work, so this occupies all of Go's processors at once.
func flushStoppedTimers() {
	var absent atomic.Int32
	absent.Store(int32(runtime.GOMAXPROCS(0)))
	var spinners sync.WaitGroup
	start := time.Now()
	for range absent.Load() {
		spinners.Go(func() {
			absent.Add(-1)
			for absent.Load() > 0 && time.Since(start) < flushTimeout {
				_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
			}
		})
	}
	spinners.Wait()
}
