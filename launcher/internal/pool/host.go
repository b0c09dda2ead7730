package pool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/remote"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// exitPatience is how long an agent with nothing to clean up gets to exit.
const exitPatience = 2 * time.Second

// A Host is the launcher's end of one agent. Any goroutine may use it.
type Host struct {
	hostfile.Host
	// Number is its place in the pool.
	Number int

	pool     *Pool
	window   int
	loggedIn atomic.Bool
	link     atomic.Pointer[wire.LauncherEnd]
	found    atomic.Pointer[Description]
	silent   atomic.Pointer[string] // why the launcher hung up
	owed     atomic.Int64           // credit not yet returned
	repay    func()                 // ends the latest loan; it belongs to attend
	settle   func()
	release  func()
	settled  chan struct{}
	failed   chan struct{} // closed when problem is set
	ended    chan struct{} // closed when the stream has ended

	mu        sync.Mutex
	problem   wire.Problem
	asked     int
	questions map[int]chan wire.ToLauncher

	overdue atomic.Pointer[jobclock.Timer] // runs out if the latest look at the hardware takes too long
}

// A Description is what an agent found on its host. It never changes.
type Description struct {
	wire.Ready
	Machine *topology.Machine
}

// Description returns nil until the agent has sent one.
func (h *Host) Description() *Description { return h.found.Load() }

// Problem returns the first reason why the host cannot be used. Its Status is 0 while there is none.
func (h *Host) Problem() wire.Problem {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.problem
}

// Usable reports whether the host is ready, and nothing has gone wrong with it since.
func (h *Host) Usable() bool { return h.Description() != nil && h.Problem().Status == 0 }

// Settled is closed once the host is ready or has a problem.
func (h *Host) Settled() <-chan struct{} { return h.settled }

// LoggedIn reports whether a command could be run there, even if the agent could not.
func (h *Host) LoggedIn() bool { return h.loggedIn.Load() }

// Reached reports whether the agent has started.
func (h *Host) Reached() bool { return h.link.Load() != nil }

// Send queues a message about a step, or about the host if step is 0.
func (h *Host) Send(step int, message wire.ToAgent) {
	if link := h.link.Load(); link != nil {
		link.Post(wire.Envelope[wire.ToAgent]{Step: step, Message: message})
	}
}

// Release lets the agent go.
func (h *Host) Release() { h.release() }

// Reject gives the host a problem, unless it has one.
func (h *Host) Reject(reason string) { h.fail(wire.Problem{Status: wire.StatusHost, Text: reason}) }

func (h *Host) fail(problem wire.Problem) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.problem.Status == 0 {
		h.problem = problem
		close(h.failed)
	}
	h.settle()
}

// attend runs the host's connection until it ends or ctx does.
func (h *Host) attend(ctx context.Context) {
	defer close(h.ended)
	defer h.release() // which ends what is under way for a lost host
	options := &h.pool.options
	stream, inherits, err := options.Dial(ctx, h.Host)
	h.loggedIn.Store(err == nil || errors.Is(err, remote.ErrAgent))
	if errors.Is(err, syscall.EMFILE) {
		err = errors.New("gorun has run out of descriptors; raise the hard limit (ulimit -Hn) above three for each host")
	}
	if errors.Is(err, remote.ErrGrantLost) {
		h.fail(wire.Problem{Status: wire.StatusUsage, Text: err.Error()})
		return
	}
	if err != nil {
		h.Reject(err.Error())
		return
	}
	link := wire.NewLauncherEnd(stream, stream)
	defer link.Close()
	setup := *options.Setup
	setup.DropInherited, setup.OutputWindow = setup.DropInherited && inherits, h.window
	h.pool.suspension.RLock()
	if len(setup.Programs) > wire.MaxSetupPrograms {
		setup.Programs = nil
	}
	link.Send(setup)
	h.link.Store(link)
	h.pool.suspension.RUnlock()
	h.keepAlive(stream, link)
	// Waiting for the agent to close its end means that it, too, is gone when gorun exits.
	defer context.AfterFunc(ctx, func() {
		go func() { _ = stream.CloseWrite() }()
		select {
		case <-h.ended:
		case <-jobclock.After(exitPatience):
			_ = stream.Close()
		}
	})()
	overdue := jobclock.AfterFunc(options.ConnectTimeout, func() {
		if h.Description() == nil && len(options.Setup.Files) == 0 {
			h.hangUp(stream, fmt.Sprintf("its agent has not described the host after %v; a GPU driver or a file server may be stuck there (try nvidia-smi on it, or raise --connect-timeout)", options.ConnectTimeout))
		}
	})
	defer overdue.Stop()
	h.overdue.Store(overdue)

	for {
		envelope, err := link.Receive()
		if err != nil {
			h.lose(stream, err)
			return
		}
		if h.silent.Load() == nil { // a frozen agent wakes when we hang up, and only tells us so
			h.handle(ctx, envelope)
		}
	}
}

func (h *Host) keepAlive(stream Stream, link *wire.LauncherEnd) {
	timeout := h.pool.options.Setup.HeartbeatTimeout
	link.KeepAlive(timeout, func() {
		if h.pool.options.Suspended(timeout) {
			h.keepAlive(stream, link)
			return
		}
		h.hangUp(stream, fmt.Sprintf("nothing was heard from it for %v; it is down, frozen or cut off (if it is only slow, raise --heartbeat-timeout)", timeout))
	})
}

func (h *Host) hangUp(stream Stream, reason string) {
	h.silent.CompareAndSwap(nil, &reason)
	_ = stream.Close()
}

func (h *Host) handle(ctx context.Context, envelope wire.Envelope[wire.ToLauncher]) {
	if envelope.Question != 0 {
		h.answered(envelope)
		return
	}
	switch m := envelope.Message.(type) {
	case wire.Output:
		h.show(envelope.Step, m)
	case wire.RequestLongCredit:
		h.lend(ctx, m.Cost)
	case wire.MissingFiles:
		go h.sendFiles(ctx, m.Files)
	case wire.GPUsStarting:
		h.overdue.Load().Reset(m.Limit + h.pool.options.ConnectTimeout)
	case wire.Resuming:
		h.Send(0, wire.Continue(m))
	case wire.Ready:
		h.describe(m)
	case wire.AgentFailure:
		h.Reject(m.Reason)
		h.pool.post(Update{Host: h, Envelope: envelope})
	default:
		h.pool.post(Update{Host: h, Envelope: envelope})
	}
}

func (h *Host) answered(envelope wire.Envelope[wire.ToLauncher]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if answers := h.questions[envelope.Question]; answers != nil {
		delete(h.questions, envelope.Question)
		answers <- envelope.Message
	}
}

func (h *Host) describe(ready wire.Ready) {
	found := &Description{Ready: ready}
	found.Ready.Machine = nil
	if ready.Problem.Status != 0 {
		h.fail(ready.Problem)
	} else if err := json.Unmarshal(ready.Machine, &found.Machine); err != nil {
		h.Reject("its agent's description of it is unreadable: " + err.Error())
	}
	h.found.Store(found)
	h.settle()
}

// RefreshUsage brings the hosts' descriptions up to date with what others are doing there, and returns the error of each.
// An agent checks a claim against its latest answer, so every later plan must start from that.
func RefreshUsage(ctx context.Context, hosts []*Host) []error {
	answers, errs := AskAll[wire.Usage](ctx, hosts, func(int) wire.ToAgent { return wire.QueryUsage{} })
	for i, h := range hosts {
		if errs[i] == nil {
			found := *h.Description()
			found.Usage = answers[i]
			h.found.Store(&found)
		}
	}
	return errs
}

// Rediscover has hosts look at their hardware again, and rejects those that cannot.
func Rediscover(ctx context.Context, hosts []*Host) {
	var surveys sync.WaitGroup
	for _, h := range hosts {
		surveys.Go(func() { h.survey(ctx) })
	}
	surveys.Wait()
}

func (h *Host) survey(ctx context.Context) {
	patience := h.pool.options.ConnectTimeout
	limited, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	overdue := jobclock.AfterFunc(patience, func() { cancel(errors.New("its agent does not answer; a GPU driver may be stuck there")) })
	defer overdue.Stop()
	h.overdue.Store(overdue)
	answer, err := Ask[wire.Rediscovered](limited, h, wire.Rediscover{})
	if err == nil && answer.Problem != "" {
		err = errors.New(answer.Problem)
	}
	found := *h.Description()
	found.Machine, found.Usage = nil, answer.Usage
	if err == nil {
		err = json.Unmarshal(answer.Machine, &found.Machine)
	}
	if err == nil {
		h.found.Store(&found)
	} else if ctx.Err() == nil {
		h.Reject("cannot read the hardware again: " + err.Error())
	}
}

func (h *Host) lose(stream Stream, cause error) {
	_ = stream.Close()
	loss := &Loss{Reason: "the connection ended; look in the host's logs for a reboot, or for sshd or gorun being killed"}
	if silent := h.silent.Load(); silent != nil {
		loss.Reason, loss.Silence = *silent, h.pool.options.Setup.HeartbeatTimeout
	} else if errors.Is(cause, wire.ErrVersion) {
		loss.Reason = "its agent is another version of gorun; update the file that --agent names, or leave that flag out"
	} else if said := stream.Diagnostics(); said != "" {
		if said, _, loss.Clean = strings.Cut(said, wire.CleanedUp); loss.Clean { // how the guard then exited adds nothing
			said += wire.CleanedUp
		}
		loss.Reason = "the connection ended: " + said
	}
	h.Reject(loss.Reason)
	h.pool.post(Update{Host: h, Loss: loss})
}
