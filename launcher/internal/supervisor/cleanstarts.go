package supervisor

import (
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// cleanStarts judges the ranks that have started a program without their variables. Such a program may be meant to run
// alone, so the ranks are left to finish, unless it is certain to be all that one of them does.
type cleanStarts struct {
	job     *Supervisor
	attempt *attempt

	hasWarned  bool
	containers map[string]bool // the command lines that have been reported
	failure    *blame.Failure  // what the attempt ends with if nothing else goes wrong
}

func (c *cleanStarts) add(rank blame.Rank, start wire.CleanStart) {
	if start.Container != "" && !c.containers[start.Container] {
		c.containers[start.Container] = true
		return
	}
	f := blame.RankFailed(c.job.now, rank, event.Exit, wire.StatusFailed, start.Text)
	f.Final, f.Independent = true, true
	switch {
	case start.State == wire.CannotJoin:
		c.attempt.fail(f)
	case start.State == wire.ExitedAlone && c.failure == nil:
		c.failure = &f
	case start.State == wire.MayYetJoin && !c.hasWarned:
		c.hasWarned = true
		c.job.emit(event.CleanStartSeen{Rank: rank.Rank, Words: start.Text})
	}
}

// afterLastExit keeps the attempt from counting as a success.
func (c *cleanStarts) afterLastExit() {
	if c.failure != nil && c.attempt.failures.Empty() {
		c.attempt.failures.Add(*c.failure)
	}
}
