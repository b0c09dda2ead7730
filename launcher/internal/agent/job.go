package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/goranks"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/netprobe"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/sharing"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/stdio"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/storage"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/transfer"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// errClosed is the ordinary reason for a job's end.
var errClosed = errors.New("the connection to gorun was closed")

// A job is all that the agent holds for one connection to a launcher.
type job struct {
	agent *agent
	conn  *wire.AgentEnd
	ctx   context.Context // ends with the job, with the reason as its cause
	end   context.CancelCauseFunc

	tasks          sync.WaitGroup // the goroutines that act on the launcher's messages
	share          sharing.Share
	probes         netprobe.Listener
	rendezvousPort netprobe.Reservation
	recentSignals  recentSignals
	recording      atomic.Pointer[goranks.Recording] // that of the latest attempt, with --profile
	keepsLeftovers atomic.Bool
	usedMPI        atomic.Bool

	// These are set before Ready is sent, and read only after it.
	setup  *wire.Setup
	output *stdio.Sender
	files  *transfer.Receiver // nil if the job stages nothing
	host   atomic.Pointer[host]

	mu        sync.Mutex
	attempt   *attempt // the latest; only the goroutine that receives messages writes it
	finishing bool     // no further step may start
}

// newJob makes a connection the agent's current job.
func (a *agent) newJob(conn *wire.AgentEnd) *job {
	j := &job{agent: a, conn: conn}
	j.ctx, j.end = context.WithCancelCause(a.ctx)
	a.job.Store(j)
	a.conn.Store(conn)
	return j
}

// receiveUntilEnd acts on the launcher's messages, and returns when the job is to end.
func (j *job) receiveUntilEnd() {
	go func() {
		for {
			envelope, err := j.conn.Receive()
			if errors.Is(err, wire.ErrVersion) { // the launcher could not read a message that said so
				fmt.Fprintln(os.Stderr, "this agent is another version of gorun; update the file that --agent names, or leave that flag out")
			}
			if err != nil {
				j.end(errClosed)
				return
			}
			if request, ok := envelope.Message.(wire.Relay); ok {
				j.end(relayRequest(request))
				return
			}
			j.handle(envelope)
		}
	}()
	<-j.ctx.Done()
}

// handle acts on a message from the launcher. Whatever may take long gets a goroutine.
func (j *job) handle(envelope wire.Envelope[wire.ToAgent]) {
	suspension := &j.agent.suspension
	switch m := envelope.Message.(type) {
	case wire.Setup:
		j.setup, j.output = &m, stdio.NewSender(j.conn, m.OutputWindow)
		keepAlive(j.conn, m.HeartbeatTimeout, j.end)
		if m.Staging != nil {
			j.files = transfer.NewReceiver(j.ctx, j.setup, j.conn)
		}
		j.tasks.Go(j.prepare)
	case wire.FilePart, wire.Upstream:
		j.files.Deliver(m)
	case wire.OpenProbePort:
		j.files.StopListening()
		j.conn.Answer(envelope, j.probes.Open(j.setup.Ports))
	case wire.CloseProbePort:
		j.probes.Close()
	case wire.QueryAlive:
		j.conn.Answer(envelope, anyAlive(m.Processes))
	case wire.ReadClock:
		j.conn.Answer(envelope, wire.Clock{Now: profile.Now()})
	case wire.FindPort, wire.Probe, wire.MeasureBandwidth, wire.Rediscover, wire.QueryCode, wire.QueryModules, wire.ReadHash,
		wire.FindWrittenFiles, wire.ListResults, wire.ReadResult,
		wire.QueryUsage, wire.Claim, wire.CheckHealth, wire.ReadProfile:
		j.tasks.Go(func() { j.conn.Answer(envelope, j.answer(m)) })
	case wire.ReleaseClaim:
		j.share.Release()
	case wire.Wait:
		await := j.share.Wait(m) // here, so that it cannot take effect after a later LeaveQueue
		j.tasks.Go(func() { j.conn.Answer(envelope, await(j.ctx)) })
	case wire.LeaveQueue:
		j.share.LeaveQueue()
	case wire.Start:
		j.files.StopListening()
		j.start(envelope.Step, m)
		j.agent.hardware.releaseCardsSoon()
	case wire.Credit:
		j.output.AddCredit(m.Bytes)
	case wire.LongCredit:
		j.output.AddLongCredit()
	case wire.Signal:
		j.agent.handleSignal(m.Number, fromLauncher)
	case wire.Suspend:
		j.conn.Pause(true)
		suspension.begin()
		j.share.Suspend()
	case wire.Resume:
		j.conn.Pause(false)
		j.share.Resume()
		j.conn.Send(wire.Resuming{Suspension: suspension.number()})
	case wire.Continue:
		if m.Suspension == suspension.number() {
			suspension.end()
		}
	default:
		if j.attempt != nil {
			j.attempt.handle(envelope)
		}
	}
}

// answer answers the questions that may take long.
func (j *job) answer(question wire.ToAgent) wire.ToLauncher {
	switch m := question.(type) {
	case wire.FindPort:
		j.files.StopListening()
		return j.findPort()
	case wire.Probe:
		return netprobe.Probe(m)
	case wire.MeasureBandwidth:
		return netprobe.MeasureBandwidth(m)
	case wire.Rediscover:
		return j.rediscover()
	case wire.CheckHealth:
		return wire.HealthChecked{Problem: j.checkHealth(m)}
	case wire.QueryCode:
		return j.host.Load().resolver.Examine(m.Programs, m.WithModules)
	case wire.QueryModules:
		dir, _ := j.host.Load().resolver.DefaultDir()
		return code.ExamineModules(m.Names, dir)
	case wire.ReadHash:
		return wire.FileHash{Hash: code.Hash(context.Background(), m.File)}
	case wire.FindWrittenFiles:
		staged := j.host.Load().resolver.Staged
		return wire.WrittenFiles{Found: staged != nil && staged.HasResults(m.Except)}
	case wire.ListResults:
		return j.listResults(m)
	case wire.ReadResult:
		return storage.ReadResult(m)
	case wire.QueryUsage:
		return j.share.Usage()
	case wire.Claim:
		return j.share.Claim(m)
	case wire.ReadProfile:
		if recording := j.recording.Load(); recording != nil && recording.Step == m.Step {
			return recording.Read()
		}
		return wire.Profile{}
	}
	panic(fmt.Sprintf("agent: %T is not a question", question))
}

// start starts a step, in the attempt that is under way or else in a new one.
func (j *job) start(id int, start wire.Start) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.finishing {
		return
	}
	if j.attempt == nil || isClosed(j.attempt.gone) {
		j.attempt = newAttempt(j)
		j.tasks.Go(j.attempt.run)
	}
	if err := j.attempt.addStep(id, start); err != nil {
		j.end(err)
	}
}

// finish ends the job's processes, as the launcher cannot be relied on to have asked for that. It returns errKept if
// the launcher has told it to leave some.
func (j *job) finish() error {
	reason := context.Cause(j.ctx).Error()
	j.mu.Lock()
	j.finishing = true
	latest := j.attempt
	j.mu.Unlock()
	if endedWell := errors.Is(context.Cause(j.ctx), errClosed) && latest != nil && isClosed(latest.gone); !endedWell {
		j.conn.Send(wire.AgentFailure{Reason: reason})
	}
	if latest != nil {
		j.output.Abandon()
		// A suspended agent has no heartbeats to tell it how long it has been cut off. Other ranks may have
		// replaced these long ago, so they must not wake up and save an old state.
		latest.requestStop(wire.Stop{Reason: reason, Now: j.agent.suspension.isActive()})
		// The launcher counts on this limit before it starts ranks elsewhere.
		defer time.AfterFunc(j.setup.Grace, latest.stop.hurry).Stop()
		<-latest.gone
	}
	// The end of the process would do both, but would not tell the next job in line.
	j.share.LeaveQueue()
	j.share.Release()
	j.rendezvousPort.Release()
	flush(j.conn)
	if j.keepsLeftovers.Load() {
		return errKept
	}
	return nil
}

// keepAlive sends heartbeats, and calls end if the launcher is silent for timeout.
func keepAlive(conn *wire.AgentEnd, timeout time.Duration, end context.CancelCauseFunc) {
	conn.KeepAlive(timeout, func() { end(fmt.Errorf("no word from gorun for %v", timeout)) })
}

// flush gives the last messages a moment to leave.
func flush(conn *wire.AgentEnd) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn.Flush(ctx)
}
