// Package liveness is a rank's side of deadlock detection. It finds out whether anything in this process could still
// act without help from another rank, and reports that on the rank's status page.
//
// The launcher reads the pages of all ranks, and decides whether the job is deadlocked: see status.Monitor.
package liveness

import (
	"context"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// A Goroutine is one entry of a dump of all goroutines.
type Goroutine struct {
	ID, Parent uint64 // Parent is 0 if a timer or the runtime started it
	// Active says that it could act without another goroutine's help: it runs, sleeps, or waits for input or a signal.
	Active bool

	state     string
	functions []string // innermost first
}

// IsIn reports whether the given function, or a closure of it, is on the goroutine's stack.
func (g *Goroutine) IsIn(function any) bool { return g.hasFrame(nameOf(function)) }

// hasFrame reports whether the name of a function on the stack starts with one of the prefixes.
func (g *Goroutine) hasFrame(prefixes ...string) bool {
	return slices.ContainsFunc(g.functions, func(name string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
}

// nameOf returns the name that a function has in stack traces. The library's own functions are always named this way
// and never by a string, so that moving or renaming one cannot turn deadlock detection off.
func nameOf(function any) string {
	return runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()
}

// ignored holds prefixes of function names. It is written only while packages are initialized.
var ignored []string

// IgnoreFunction declares that a goroutine inside the given function only ever answers the launcher or another rank,
// and so cannot end a deadlock. Call it from an init function.
func IgnoreFunction(function any) { ignored = append(ignored, nameOf(function)) }

// IgnorePackageOf is IgnoreFunction for all the functions of a package, given any one of them that is not a method.
func IgnorePackageOf(function any) {
	name := nameOf(function)
	ignored = append(ignored, name[:strings.LastIndexByte(name, '.')+1])
}

// isLibrary reports whether a function belongs to one of the library's internal packages.
func isLibrary(function string) bool {
	library, _, _ := strings.Cut(reflect.TypeFor[Goroutine]().PkgPath(), "/internal/")
	return strings.HasPrefix(function, library+"/internal/")
}

// These are the runtime's names for the states that only another goroutine, a timer or a signal can end.
// A goroutine in any other state, known or not, counts as active.
var (
	onChannel = []string{"chan receive", "chan send", "select"}
	onLock    = []string{
		"sync.Cond.Wait", "sync.Mutex.Lock", "sync.RWMutex.RLock", "sync.RWMutex.Lock", "sync.WaitGroup.Wait", "coroutine",
		"chan receive (nil chan)", "chan send (nil chan)", "select (no cases)",
	}
)

// Goroutines stops the world briefly and returns all goroutines, with the caller first. The caller never counts as active.
func Goroutines() []Goroutine {
	dump := make([]byte, 32<<10+runtime.NumGoroutine()<<10)
	size := runtime.Stack(dump, true)
	for ; size == len(dump); size = runtime.Stack(dump, true) {
		dump = make([]byte, 4*len(dump))
	}
	var all []Goroutine
	for entry := range strings.SplitSeq(string(dump[:size]), "\n\n") {
		all = append(all, parse(entry))
	}
	relaysSignals := func(g Goroutine) bool { return g.hasFrame("os/signal.signal_recv") }
	usesSignals := slices.ContainsFunc(all, relaysSignals)
	for i := 1; i < len(all); i++ {
		switch g := &all[i]; {
		case g.hasFrame(ignored...) || relaysSignals(*g) || slices.Contains(onLock, g.state):
		case slices.Contains(onChannel, g.state):
			g.Active = usesSignals && g.mayAwaitSignal()
		default:
			g.Active = true
		}
	}
	return all
}

const notifyContext = "os/signal.NotifyContext"

// mayAwaitSignal reports whether a signal could feed or close the channel that g is blocked on.
// That is never so for the library's own channels, except in AwaitContext.
func (g *Goroutine) mayAwaitSignal() bool {
	if g.hasFrame(notifyContext) { // it only ends a context, so what counts is who waits for that
		return false
	}
	return len(g.functions) == 0 || !isLibrary(g.functions[0]) || g.IsIn(AwaitContext)
}

// AwaitContext blocks until ctx ends or stop is closed, and reports whether ctx has ended. The library must use it to
// wait for a context of the program's, because a signal may end such a context.
func AwaitContext(ctx context.Context, stop <-chan struct{}) bool {
	select {
	case <-ctx.Done():
		return true
	case <-stop:
		return false
	}
}

// parse reads "goroutine 7 [select, 2 minutes]:", two lines for each frame, and "created by NAME in goroutine 1".
func parse(entry string) (g Goroutine) {
	heading, frames, _ := strings.Cut(entry, "\n")
	id, _, _ := strings.Cut(strings.TrimPrefix(heading, "goroutine "), " ")
	g.ID, _ = strconv.ParseUint(id, 10, 64)
	_, g.state, _ = strings.Cut(heading, "[")
	for _, end := range []string{"]", ",", " labels:", " (scan)"} {
		g.state, _, _ = strings.Cut(g.state, end)
	}
	for line := range strings.SplitSeq(frames, "\n") {
		if creator, last := strings.CutPrefix(line, "created by "); last {
			_, parent, _ := strings.Cut(creator, " in goroutine ")
			g.Parent, _ = strconv.ParseUint(parent, 10, 64)
			break
		}
		if !strings.HasPrefix(line, "\t") {
			g.functions = append(g.functions, line)
		}
	}
	return g
}

func anyActive(all []Goroutine) bool {
	return slices.ContainsFunc(all, func(g Goroutine) bool { return g.Active })
}

func goroutinesIdle(all []Goroutine) bool {
	return !anyActive(all) && !signalCouldRunFunc(all) && !foreignThreadCouldCall()
}

// processIdle reports whether nothing but the caller could act: no other goroutine is active, no timer is set,
// and nothing from hidden.go applies.
func processIdle(timers *Timers) bool {
	// A timer may fire between the two checks, so each is repeated after the other.
	for range 2 {
		if anyActive(Goroutines()) || timers.Due(forever) {
			return false
		}
	}
	return goroutinesIdle(Goroutines())
}

// testIdle reports whether this process runs tests and no goroutine but the caller is active.
// processIdle is never true of such a process, because of the timer that limits the tests.
func testIdle() bool {
	all := Goroutines()
	return slices.ContainsFunc(all, func(g Goroutine) bool { return g.hasFrame("testing.(*M).Run") }) && goroutinesIdle(all)
}
