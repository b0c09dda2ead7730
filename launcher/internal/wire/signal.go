package wire

import (
	"slices"
	"syscall"
)

// A Signal is for each rank's program.
type Signal struct{ Number syscall.Signal }

// IsEnding reports whether a signal asks a job to end.
func IsEnding(signal syscall.Signal) bool {
	return slices.Contains([]syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT}, signal)
}

// Signalled says that the host's ranks are getting a signal. One for which [IsEnding] is true has come from Slurm.
type Signalled struct{ Signal syscall.Signal }

// Suspend stops the job's processes. No heartbeat is expected until Resume.
type Suspend struct{}

// Resume starts the heartbeats again, and is answered by Resuming. The processes stay stopped until Continue, because
// a Resume may reach a host that was cut off long after the job has restarted without that host.
type Resume struct{}

// Resuming asks whether the launcher still wants the processes that were stopped in the suspension of this number.
type Resuming struct{ Suspension int }

// Continue answers Resuming, and lets the job's processes go on.
type Continue struct{ Suspension int }

// A RankSuspended reports a rank's first stop by a signal that gorun did not send.
type RankSuspended struct {
	Rank, PID int
	Signal    syscall.Signal
}
