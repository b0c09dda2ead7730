package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"runtime"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/relay"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// maxSteps is how many steps an agent serves before it makes way for a new one. That keeps the socket to its guard
// from filling up, and bounds whatever a C library leaks.
const maxSteps = 100

// A relayRequest ends a job that has not begun, because the launcher wants a relay in its place.
type relayRequest wire.Relay

func (relayRequest) Error() string { return "the launcher asked for a relay" }

// serveAsRelay lets the launcher's jobs share this login, each on an agent of its own.
func (a *agent) serveAsRelay(conn *wire.AgentEnd, request relayRequest) error {
	// A process that a job leaves running goes to the guard, which reaps all its children. The relay reaps only agents.
	proctree.StopAdopting()
	runtime.GOMAXPROCS(1) // it only passes bytes on, and waking a second thread takes longer than that
	r := relay.New(conn)
	a.relay.Store(r)
	a.job.Store(nil)
	keepAlive(conn, request.HeartbeatTimeout, a.quit)
	go func() {
		r.Serve()
		a.quit(errClosed)
	}()
	<-a.ctx.Done()
	conn.Send(wire.AgentFailure{Reason: context.Cause(a.ctx).Error()})
	r.Close()
	flush(conn)
	return errKept // each agent has ended what it was to end
}

// serveRelayedJobs serves the jobs that a relay brings, one after another.
func (a *agent) serveRelayedJobs() error {
	a.watchSignals()
	a.isRelayed = true
	var errJob error
	err := relay.ServeJobs(a.ctx, func(conn io.ReadWriter) (fit bool) {
		a.useOneThread()
		j := a.newJob(wire.NewAgentEnd(conn, conn))
		defer j.conn.Close()
		j.receiveUntilEnd()
		errJob = j.finish()
		a.job.Store(nil)
		return errJob == nil && j.release() && a.steps.Load() < maxSteps
	})
	return cmp.Or(errJob, err)
}

// useOneThread makes a relayed agent run one goroutine at a time. Its jobs are many and short, and waking a second thread for
// each message takes longer than handling the message.
func (a *agent) useOneThread() {
	if a.isRelayed {
		runtime.GOMAXPROCS(1)
	}
}

// useAllThreads undoes useOneThread. A fork needs that, because it holds up its thread's other goroutines, the heartbeats
// among them, until a file server has supplied the program.
func (a *agent) useAllThreads() {
	if a.isRelayed {
		runtime.GOMAXPROCS(min(a.quota, maxThreads))
	}
}

// needsNoStop reports, once a step's ranks have exited, whether the attempt can end at once. That spares a short task a
// round trip. It can if the ranks were all on this host, have succeeded and have left no process, as every Stop then does the same.
//
// An MPI program may have asked for a spawn that has yet to start. Under Slurm, a rank may have exited for a signal that the agent has
// yet to report, and the launcher must hear of that before the attempt ends.
func (s *step) needsNoStop() bool {
	return s.job.agent.isRelayed && len(s.layout.Hosts) == 1 && s.attempt.failedAt.Load() == nil &&
		!s.job.usedMPI.Load() && !underSlurm() && !proctree.HasChildren()
}

// release frees what a finished job holds in this process, and reports whether nothing is left of it. If anything might
// be, the agent must exit, which frees everything.
func (j *job) release() bool {
	a := j.agent
	if !errors.Is(context.Cause(j.ctx), errClosed) || a.suspension.isActive() || !j.awaitTasks() {
		return false
	}
	j.share.Release()
	j.probes.Close()
	j.recording.Load().Close()
	if h := j.host.Load(); h != nil && h.resolver.Staged != nil {
		h.resolver.Staged.Release()
	}
	a.hardware.releaseCardsSoon()
	a.scratch.Remove()
	hasChildren := proctree.Reap(func(int, syscall.WaitStatus) {})
	// The agent has loaded the libpmix that suits this job's MPI. It cannot unload it, and the next job may need another.
	return !hasChildren && !j.usedMPI.Load()
}

// awaitTasks reports whether the job's goroutines end soon. One may be stuck in a driver, or wait for a file that will not come.
func (j *job) awaitTasks() bool {
	done := make(chan struct{})
	go func() {
		j.tasks.Wait()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-time.After(time.Second):
		return false
	}
}
