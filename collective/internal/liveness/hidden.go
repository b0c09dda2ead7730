package liveness

import (
	"bytes"
	"context"
	"maps"
	"os"
	"reflect"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Besides timers, two things can start to act although no goroutine shows them: a function that context.AfterFunc runs
// when a signal ends its context, and a thread of C's that calls into Go. Go has no public way to ask for either.
// Wherever the checks here cannot tell, they answer that something could act.

// signalContexts holds the contexts from signal.NotifyContext that the library has seen.
var signalContexts = struct {
	sync.Mutex
	all map[context.Context]bool
}{all: map[context.Context]bool{}}

// WatchContext remembers the contexts from signal.NotifyContext among ctx and its ancestors.
// While the program has one that was never given to WatchContext, it is never found to be stuck.
func WatchContext(ctx context.Context) {
	signalContexts.Lock()
	defer signalContexts.Unlock()
	maps.DeleteFunc(signalContexts.all, func(c context.Context, _ bool) bool { return c.Err() != nil })
	for ctx != nil {
		v := reflect.Indirect(reflect.ValueOf(ctx))
		if !v.IsValid() || v.Kind() != reflect.Struct || v.Type().PkgPath() != "context" && v.Type().PkgPath() != "os/signal" {
			return
		}
		if v.Type().PkgPath() == "os/signal" {
			signalContexts.all[ctx] = true
		}
		parent := v.FieldByName("Context")
		if !parent.IsValid() {
			return
		}
		ctx, _ = reflect.TypeAssert[context.Context](parent)
	}
}

// signalCouldRunFunc reports whether a signal could start a function that the program has given to context.AfterFunc.
func signalCouldRunFunc(all []Goroutine) bool {
	unseen := 0
	for _, g := range all {
		if g.hasFrame(notifyContext) { // each such context has one goroutine until it ends
			unseen++
		}
	}
	signalContexts.Lock()
	defer signalContexts.Unlock()
	for ctx := range signalContexts.all {
		if ctx.Err() != nil {
			continue
		}
		unseen--
		if hasAfterFunc(reflect.ValueOf(ctx).Elem().FieldByName("Context")) {
			return true
		}
	}
	return unseen > 0
}

// hasAfterFunc reports whether a function of the program's waits for a context, or for one derived from it.
// ctx is an interface that holds one of package context's cancelable types, whose private fields this reads.
func hasAfterFunc(ctx reflect.Value) bool {
	v := reflect.Indirect(ctx.Elem())
	mu, children, f := v.FieldByName("mu"), v.FieldByName("children"), v.FieldByName("f")
	if !mu.IsValid() || mu.Type() != reflect.TypeFor[sync.Mutex]() || children.Kind() != reflect.Map {
		return true
	}
	if v.Type().Name() != "cancelCtx" && v.Type().Name() != "timerCtx" {
		return f.Kind() != reflect.Func || !isLibrary(runtime.FuncForPC(f.Pointer()).Name())
	}
	lock := (*sync.Mutex)(mu.Addr().UnsafePointer())
	lock.Lock()
	defer lock.Unlock()
	for child := range children.Seq() {
		if hasAfterFunc(child) {
			return true
		}
	}
	return false
}

// foreignThreadCouldCall reports whether C code has started a thread, and the program exports a Go function for it to call.
func foreignThreadCouldCall() bool {
	threads, err := os.ReadDir("/proc/self/task")
	ownThreads := []metrics.Sample{{Name: "/sched/threads/total:threads"}}
	metrics.Read(ownThreads)
	if err == nil && ownThreads[0].Value.Kind() == metrics.KindUint64 && uint64(len(threads)) <= ownThreads[0].Value.Uint64() {
		return false
	}
	return exportsToC()
}

// exportsToC reports whether the program has a function with an //export comment. Cgo gives each a wrapper with a known
// prefix, and even a stripped program holds the names of its functions.
var exportsToC = sync.OnceValue(func() bool {
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return true
	}
	defer program.Close()
	info, err := program.Stat()
	if err != nil {
		return true
	}
	contents, err := unix.Mmap(int(program.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return true
	}
	defer func() { _ = unix.Munmap(contents) }()
	return bytes.Contains(contents, []byte(strings.ToLower("_CGOEXP_"))) // in capitals, so that it does not find itself
})
