package liveness

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
)

// A test binary has timers and goroutines of its own, so each case has a process.
var cases = map[string]struct {
	arrange func()
	idle    bool
}{
	"nothing": {func() {}, true},
	"channels and locks": {func() {
		var group sync.WaitGroup
		var lock sync.Mutex
		lock.Lock()
		group.Go(func() { <-make(chan int) })
		go group.Wait()
		go lock.Lock()
		go func() { select {} }()
	}, true},
	"stopped timers": {func() {
		timers := make(chan *time.Timer)
		for range 8 {
			go func() {
				timer := time.AfterFunc(time.Hour, func() {})
				flushStoppedTimers()
				timers <- timer
			}()
		}
		for range 8 {
			defer (<-timers).Stop()
		}
	}, true},
	"a context for signals":         {func() { watchedContext() }, true},
	"a stopped AfterFunc":           {func() { context.AfterFunc(watchedContext(), runtime.GC)() }, true},
	"an AfterFunc of the library's": {func() { context.AfterFunc(watchedContext(), func() {}) }, true},

	"an ignored function": {func() { go answerPeers() }, true},
	"an ignored package": {func() {
		r, w, _ := os.Pipe()
		go func() { _, _ = bufio.NewReader(r).WriteTo(w) }()
	}, true},
	"a channel of the library's, while signals are in use": {func() {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1)
		go func() { <-make(chan int) }()
	}, true},

	"an AfterFunc": {func() { context.AfterFunc(watchedContext(), runtime.GC) }, false},
	"a context for signals that the library has not seen": {func() { _, _ = signal.NotifyContext(context.Background(), syscall.SIGTERM) }, false},
	"a timer":  {func() { time.AfterFunc(time.Hour, func() {}) }, false},
	"a sleep":  {func() { go time.Sleep(time.Hour) }, false},
	"a ticker": {func() { go func() { <-time.Tick(time.Hour) }() }, false},
	"work": {func() {
		go func() {
			for {
				runtime.Gosched()
			}
		}()
	}, false},
	"input": {func() {
		r, w, _ := os.Pipe()
		go func() { _, _ = io.Copy(w, r) }()
	}, false},
	"a wait for a signal": {func() {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1)
		r, _ := io.Pipe() // which blocks on a channel outside the library, as a program would
		go func() { _, _ = r.Read(make([]byte, 1)) }()
	}, false},
	"the library's wait for a context": {func() {
		go AwaitContext(watchedContext(), nil)
	}, false},
}

func init() {
	IgnoreFunction(answerPeers)
	IgnorePackageOf(bufio.NewReader)
}

// watchedContext returns a context that descends from one for signals.
func watchedContext() context.Context {
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	ctx, cancel := context.WithCancel(context.WithValue(ctx, Timers{}, 0))
	_ = cancel // the process exits first
	WatchContext(ctx)
	return ctx
}

func TestProgramWithoutExportsIsKnown(t *testing.T) {
	if exportsToC() {
		t.Error("a program that exports nothing to C is taken to, so its threads would hide every deadlock")
	}
}

func answerPeers() {
	r, w, _ := os.Pipe()
	_, _ = io.Copy(w, r)
}

const caseVariable = "IDLE_TEST_CASE"

func TestMain(m *testing.M) {
	test, chosen := cases[os.Getenv(caseVariable)]
	if !chosen {
		os.Exit(m.Run())
	}
	test.arrange()
	tries := 20
	if test.idle {
		tries = 5000
	}
	var timers Timers
	for ; tries > 0 && !processIdle(&timers); tries-- {
		time.Sleep(time.Millisecond)
	}
	fmt.Print(tries > 0)
}

func TestProcessIdle(t *testing.T) {
	if findNextTimer() == nil {
		t.Fatalf("the runtime of %s has no timeSleepUntil, so no deadlock would be judged", runtime.Version())
	}
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			process := exec.Command(os.Args[0])
			process.Env = append(os.Environ(), caseVariable+"="+name, "GOMAXPROCS=4", "GORACE=atexit_sleep_ms=0")
			if out, err := process.CombinedOutput(); err != nil || string(out) != fmt.Sprint(test.idle) {
				t.Errorf("got %s, %v; want %v", out, err, test.idle)
			}
		})
	}
}

func TestTimerIsDueByItsTime(t *testing.T) {
	defer time.AfterFunc(time.Hour, func() {}).Stop()
	if timers := new(Timers); !timers.Due(time.Hour) || timers.Due(-time.Hour) {
		t.Error("the runtime's timers are not on the clock that they are compared with")
	}
}

func TestParse(t *testing.T) {
	g := parse("goroutine 7 gp=0x1 m=nil [chan receive, 3 minutes, locked to thread]:\nmain.wait(...)\n\t/a.go:1\ncreated by main.start in goroutine 4\n\t/a.go:9 +0x1")
	if g.ID != 7 || g.Parent != 4 || g.state != "chan receive" || !g.hasFrame("main.wait") || g.hasFrame("main.start") {
		t.Errorf("got %+v", g)
	}
}
