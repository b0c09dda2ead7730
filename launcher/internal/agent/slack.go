package agent

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// agentSlack is how much later than asked the kernel may wake an agent's threads. Whenever a message wakes an
// agent, the Go runtime's monitor thread polls every 20 µs until the agent is idle again, which is a large part of what
// a short task costs. That thread can get its slack only by inheritance, so a login's guard sets it, and the threads that
// fork ranks take it off again.
const agentSlack = time.Millisecond

// withLoginSlack calls a function that starts one of the user's commands, so that the command does not inherit agentSlack.
func withLoginSlack(do func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	addTimerSlack(-agentSlack)
	defer addTimerSlack(agentSlack)
	return do()
}

// addTimerSlack changes the timer slack of the calling thread, and so of the threads and processes that it starts.
// The caller is locked to its thread. The kernel ignores this for a real-time thread.
func addTimerSlack(change time.Duration) {
	current, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	if slack := time.Duration(current) + change; err == nil && slack > 0 {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0)
	}
}
