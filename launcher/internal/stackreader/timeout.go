package stackreader

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackreader/addrspace"
)

// These are from linux/futex.h.
const (
	futexWait       = 0 // its timeout is relative to a start that cannot be read
	futexWaitBitset = 9 // its timeout is a deadline
	futexPrivate    = 128
	futexRealtime   = 256
)

// timeLeft returns a thread's [stack.Thread.TimeLeft]. call is its system call, as /proc shows it.
func (t task) timeLeft(call string, memory *addrspace.Memory) time.Duration {
	var number, futex, operation, value, timeout uint64
	if _, err := fmt.Sscan(call, &number, &futex, &operation, &value, &timeout); err != nil || number != unix.SYS_FUTEX {
		return 0
	}
	switch command := uint32(operation) &^ (futexPrivate | futexRealtime); {
	case timeout == 0 && (command == futexWait || command == futexWaitBitset):
		return stack.NoTimeout
	case command != futexWaitBitset || !t.sharesOurClocks():
		return 0
	}
	clock := int32(unix.CLOCK_MONOTONIC)
	if operation&futexRealtime != 0 {
		clock = unix.CLOCK_REALTIME
	}
	deadline := time.Unix(int64(memory.Word(timeout)), int64(memory.Word(timeout+8)))
	var now unix.Timespec
	if memory.Err() != nil || unix.ClockGettime(clock, &now) != nil {
		return 0
	}
	return max(deadline.Sub(time.Unix(now.Unix())), 0)
}

// sharesOurClocks reports whether a thread is in this process's time namespace, or the kernel has no such namespaces.
func (t task) sharesOurClocks() bool {
	ours, _ := os.Readlink("/proc/self/ns/time")
	theirs, _ := os.Readlink("/proc/" + strconv.Itoa(t.id) + "/ns/time")
	return ours == theirs
}
