package agent

import (
	"runtime"
)

// A spawner runs work on threads that live as long as the agent. A child's parent-death signal,
// CPU set and memory policy all follow the thread that forks it.
type spawner struct{ work chan func() }

func newSpawner() *spawner {
	s := &spawner{work: make(chan func())}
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
