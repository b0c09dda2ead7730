package pool

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/remote"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A Host is the launcher's end of one agent. Any goroutine may use it.
type Host struct {
	hostfile.Host
	// Number is its place in the pool.
	Number int

	pool        *Pool
	loggedIn    atomic.Bool
	unknownKey  atomic.Pointer[remote.UnknownKeyError]
	conn        atomic.Pointer[connection] // nil until the agent has started
	description atomic.Pointer[Description]
	overdue     atomic.Pointer[jobclock.Timer] // expires if the latest discovery of the hardware takes too long
	slowGPUs    atomic.Bool                    // the agent has said that its GPUs are slow to answer

	window       int          // the output credit that the agent starts with
	owed         atomic.Int64 // credit that has not been returned yet
	freeLongLine func()       // returns the room of the latest LongCredit; only run's goroutine uses it

	release     func()
	markSettled func()
	settled     chan struct{} // closed once the host is ready or has a problem
	failed      chan struct{} // closed when problem is set
	ended       chan struct{} // closed when the stream has ended

	mu        sync.Mutex
	problem   wire.Problem
	asked     int                          // the number of the latest question
	questions map[int]chan wire.ToLauncher // those that have no answer yet
}

// A Description is what an agent found on its host. It never changes.
type Description struct {
	wire.Ready
	Machine *topology.Machine
}

// Description returns nil until the agent has sent one.
func (h *Host) Description() *Description { return h.description.Load() }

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
func (h *Host) Reached() bool { return h.conn.Load() != nil }

// Send queues a message about a step, or about the host if step is 0.
func (h *Host) Send(step int, message wire.ToAgent) {
	if conn := h.conn.Load(); conn != nil {
		conn.Post(wire.Envelope[wire.ToAgent]{Step: step, Message: message})
	}
}

// Release tells the agent to exit.
func (h *Host) Release() { h.release() }

// Reject gives the host a problem, unless it has one.
func (h *Host) Reject(reason string) { h.Fail(wire.Problem{Status: wire.StatusHost, Text: reason}) }

// Fail is like Reject, for a problem with a status of its own.
func (h *Host) Fail(problem wire.Problem) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.problem.Status == 0 {
		h.problem = problem
		close(h.failed)
	}
	h.markSettled()
}

// LoginCommand returns what the user can type before the host's name to accept its key, or "" unless that is unknown.
func (h *Host) LoginCommand() string {
	if unknown := h.unknownKey.Load(); unknown != nil {
		return unknown.Command
	}
	return ""
}

// run logs in, and serves the host's connection until it ends. When ctx ends, the agent is told to exit.
func (h *Host) run(ctx context.Context) {
	defer close(h.ended)
	defer h.release() // ends the transfers that are under way to a lost host
	options := &h.pool.options
	stream, inherits, err := options.Dial(ctx, h.Host)
	h.loggedIn.Store(err == nil || errors.Is(err, remote.ErrAgent))
	if unknown, ok := errors.AsType[*remote.UnknownKeyError](err); ok {
		h.unknownKey.Store(unknown)
	}
	if errors.Is(err, syscall.EMFILE) {
		err = errors.New("gorun has run out of descriptors; raise the hard limit (ulimit -Hn) above three for each host")
	}
	if errors.Is(err, remote.ErrGrantLost) {
		h.Fail(wire.Problem{Status: wire.StatusUsage, Text: err.Error()})
		return
	}
	if err != nil {
		h.Reject(err.Error())
		return
	}
	h.pool.delays.Wait()
	c := newConnection(stream)
	defer c.close()
	h.pool.add(c, h.setup(inherits))
	defer h.pool.remove(c)
	h.conn.Store(c) // only now may other goroutines send messages
	c.watch(ctx, options.Setup.HeartbeatTimeout, options.Suspended)
	overdue := jobclock.AfterFunc(options.ConnectTimeout, func() {
		if h.Description() == nil && h.staging() == nil {
			c.hangUp(fmt.Sprintf("its agent has not described the host after %v; a GPU driver or a file server may be stuck there "+
				"(try nvidia-smi on it, or raise --connect-timeout)", options.ConnectTimeout))
		}
	})
	defer overdue.Stop()
	h.overdue.Store(overdue)

	loss := c.receive(func(envelope wire.Envelope[wire.ToLauncher]) { h.handle(ctx, envelope) })
	h.Reject(loss.Reason)
	h.pool.post(Update{Host: h, Loss: loss})
}

// setup returns the agent's first message.
func (h *Host) setup(inherits bool) wire.Setup {
	setup := *h.pool.options.Setup
	setup.DropInherited = setup.DropInherited && inherits
	setup.OutputWindow, setup.Staging = h.window, h.staging()
	if len(setup.Programs) > wire.MaxSetupPrograms {
		setup.Programs = nil
	}
	return setup
}

func (h *Host) handle(ctx context.Context, envelope wire.Envelope[wire.ToLauncher]) {
	if envelope.Question != 0 {
		h.deliverAnswer(envelope)
		return
	}
	switch m := envelope.Message.(type) {
	case wire.Output:
		h.show(envelope.Step, m)
	case wire.RequestLongCredit:
		h.grantLongCredit(ctx, m.Cost)
	case wire.WantBlobs, wire.JoinChain, wire.StagingProgress:
		h.serveFiles(ctx, m)
	case wire.GPUsStarting:
		h.slowGPUs.Store(true)
		h.overdue.Load().Reset(m.Limit + h.pool.options.ConnectTimeout)
	case wire.Resuming:
		h.Send(0, wire.Continue(m))
	case wire.Ready:
		h.noteStaging(m)
		h.describe(m)
	case wire.AgentFailure:
		h.Reject(m.Reason)
		h.pool.post(Update{Host: h, Envelope: envelope})
	default:
		h.pool.post(Update{Host: h, Envelope: envelope})
	}
}

func (h *Host) describe(ready wire.Ready) {
	found := &Description{Ready: ready}
	found.Ready.Machine = nil
	if ready.Problem.Status != 0 {
		h.Fail(ready.Problem)
	} else if machine, err := decodeMachine(addressOf(h.Host), ready.Machine); err != nil {
		h.Reject("its agent's description of it is unreadable: " + err.Error())
	} else {
		found.Machine = machine
	}
	h.description.Store(found)
	h.markSettled()
}

// AwaitsGPUs reports whether the agent is running, and has yet to describe the host because its GPU driver is slow or stuck.
func (h *Host) AwaitsGPUs() bool {
	return h.slowGPUs.Load() && h.Description() == nil && h.Problem().Status == 0
}
