package wire

import (
	"cmp"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// ShellStatus returns the status that a shell reports for a process that ended so.
func ShellStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// DescribeExit says how a process ended, as in "exited with status 3".
func DescribeExit(status syscall.WaitStatus) string {
	if !status.Signaled() {
		return fmt.Sprintf("exited with status %d", status.ExitStatus())
	}
	signal := status.Signal()
	text := fmt.Sprintf("was killed by %s (signal %d, %v)", cmp.Or(unix.SignalName(signal), "a signal"), int(signal), signal)
	if status.CoreDump() {
		text += " and dumped core"
	}
	return text
}
