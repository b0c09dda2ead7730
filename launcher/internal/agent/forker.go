package agent

import (
	"runtime"
)

// A forker runs work on threads that live as long as the agent. A child's parent-death signal,
// CPU set and memory policy all follow the thread that forks it. All ranks share these threads, so whatever
// is set on a thread for one rank must be undone after the fork.
type forker struct{ work chan func() }

func newForker() *forker {
	s := &forker{work: make(chan func())}
	for range runtime.GOMAXPROCS(0) {
		go func() {
			runtime.LockOSThread()
			for do := range s.work {
				do()
			}
		}()
	}
	return s
}
