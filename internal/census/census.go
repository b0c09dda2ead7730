// Package census finds out whether anything in this process could still act of its own accord.
package census

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// A Goroutine is one entry of a census.
type Goroutine struct {
	ID, Parent uint64 // Parent is 0 if a timer or the runtime started it
	// Lively says that it could act though no other goroutine did: it runs, sleeps, or waits for input or for a signal.
	Lively bool

	state     string
	functions []string // innermost first
}

// In reports whether the name of a function on its stack has one of the given parts.
func (g *Goroutine) In(parts ...string) bool {
	return slices.ContainsFunc(g.functions, func(name string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(name, part) })
	})
}

// These are the runtime's words for the states that only another goroutine, a timer or a signal can end.
// Any other word, known or not, counts as lively.
var (
	onChannel = []string{"chan receive", "chan send", "select"}
	onLock    = []string{
		"sync.Cond.Wait", "sync.Mutex.Lock", "sync.RWMutex.RLock", "sync.RWMutex.Lock", "sync.WaitGroup.Wait", "coroutine",
		"chan receive (nil chan)", "chan send (nil chan)", "select (no cases)",
	}
)

// services only ever answer the launcher or another rank.
var services = []string{"gorun/internal/bootstrap.", "gorun/transport/tcp.", "gorun/transport/ucx.", "gorun/collective/internal/message.(*poller)"}

// Goroutines returns all of them at one moment, the caller first. It stops the world for that.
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
	relaysSignals := func(g Goroutine) bool { return g.In("os/signal.signal_recv") }
	hearsSignals := slices.ContainsFunc(all, relaysSignals)
	for i := 1; i < len(all); i++ {
		switch g := &all[i]; {
		case g.In(services...) || relaysSignals(*g) || slices.Contains(onLock, g.state):
		case slices.Contains(onChannel, g.state):
			g.Lively = hearsSignals && g.mayAwaitSignal()
		default:
			g.Lively = true
		}
	}
	return all
}

// mayAwaitSignal reports whether the channel that g waits for could be one that a signal feeds or closes.
// The library's own are not, unless it waits for the program's context.
func (g *Goroutine) mayAwaitSignal() bool {
	if g.In("os/signal.NotifyContext") { // what counts is who waits for that context
		return false
	}
	ours := len(g.functions) > 0 && strings.Contains(g.functions[0], "gorun/collective/internal/")
	return !ours || strings.Contains(g.functions[0], "awaitContext")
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

// IdleTest reports whether this process runs tests, and no goroutine but the caller is lively.
// Such a process is never Quiet, because of the timer that limits the tests.
func IdleTest() bool {
	all := Goroutines()
	return slices.ContainsFunc(all, func(g Goroutine) bool { return g.In("testing.(*M).Run") }) &&
		!slices.ContainsFunc(all, func(g Goroutine) bool { return g.Lively })
}

// Quiet reports whether nothing but the caller could act: no other goroutine is lively, and no timer is set.
func (t *Timers) Quiet() bool {
	// A timer may fire between the two questions, so each is asked again after the other.
	for range 2 {
		if slices.ContainsFunc(Goroutines(), func(g Goroutine) bool { return g.Lively }) || t.Due(forever) {
			return false
		}
	}
	return !slices.ContainsFunc(Goroutines(), func(g Goroutine) bool { return g.Lively })
}
