// Package relay lets many jobs share one login. For each channel that the launcher opens, it finds an idle agent or
// starts a new one, with a guard of its own, and copies bytes between the two. It understands none of them: to the
// launcher and the agent, a channel is an ordinary connection that lasts for one job. Start at Relay.Serve.
//
// An agent's standard input is a socket to the relay. The relay sends each job's connection over it as a descriptor,
// and the agent answers with one byte once nothing is left of that job. An agent that is unfit for another job exits.
package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"github.com/gorun-hpc/gorun/launcher/internal/channel"
	"github.com/gorun-hpc/gorun/launcher/internal/rawio"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// AgentFlag makes a program the guard of an agent that takes its jobs from a relay.
const AgentFlag = "--gorun-relayed-agent"

// A Relay serves one login.
type Relay struct {
	conn     *wire.AgentEnd
	channels *channel.Set
	running  sync.WaitGroup // the agents and the channels

	mu     sync.Mutex
	agents map[*agent]bool // those that have not exited
	idle   []*agent
	closed bool
}

// New returns a Relay for a connection whose first message was wire.Relay.
func New(conn *wire.AgentEnd) *Relay {
	send := func(update wire.ChannelUpdate) { conn.Send(update) }
	return &Relay{conn: conn, channels: channel.NewSet(send), agents: map[*agent]bool{}}
}

// Serve acts on the launcher's messages until the connection ends.
func (r *Relay) Serve() {
	for {
		envelope, err := r.conn.Receive()
		if err != nil {
			return
		}
		switch m := envelope.Message.(type) {
		case wire.ChannelUpdate:
			if m.First {
				r.open(m.ID)
			}
			r.channels.Deliver(m)
		case wire.Suspend:
			r.conn.Pause(true)
		case wire.Resume:
			r.conn.Pause(false)
		}
	}
}

func (r *Relay) open(id int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		c := r.channels.Open(id)
		r.running.Go(func() { c.CloseWith(r.carry(c)) })
	}
}

// carry joins a channel to an agent, and returns once that is idle again or has exited. The launcher therefore sees a
// job's connection end only when nothing is left of the job.
func (r *Relay) carry(c *channel.Channel) (diagnostics string) {
	a, conn, err := r.connect()
	if err != nil {
		return "cannot start an agent: " + err.Error()
	}
	defer conn.Close()
	// If the launcher gives up on the agent, it is not used again. Its guard then wakes it, in case it is stopped.
	keep := context.AfterFunc(c.Context(), func() {
		a.dismiss()
		_ = conn.Close()
	})
	toAgent := rawio.NewStream(conn)
	go func() {
		pass(toAgent, c)
		_ = conn.CloseWrite()
	}()
	pass(c, toAgent)
	if a.awaitIdle() && keep() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.idle = append(r.idle, a)
		return ""
	}
	<-a.exited
	return a.stderr.String()
}

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// pass copies bytes until either side ends.
func pass(to io.Writer, from io.Reader) {
	buffer := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buffer)
	_, _ = io.CopyBuffer(to, from, buffer[:])
}

// connect gives a new connection to an idle agent, or else to a new one.
func (r *Relay) connect() (*agent, *net.UnixConn, error) {
	for {
		a, isNew, err := r.take()
		if err != nil {
			return nil, nil, err
		}
		conn, err := a.connect()
		if err != nil {
			a.dismiss() // it has probably been killed
		}
		if err == nil || isNew {
			return a, conn, err
		}
	}
}

// take returns the agent that became idle last, or else starts one.
func (r *Relay) take() (a *agent, isNew bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, false, errors.New("the login is ending")
	}
	if last := len(r.idle) - 1; last >= 0 {
		a, r.idle = r.idle[last], r.idle[:last]
		return a, false, nil
	}
	if a, err = startAgent(); err != nil {
		return nil, false, err
	}
	r.agents[a] = true
	r.running.Go(func() {
		a.wait()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.agents, a)
	})
	return a, true, nil
}

// Signal sends a signal to every agent's guard.
func (r *Relay) Signal(number syscall.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for a := range r.agents {
		_ = a.guard.Process.Signal(number)
	}
}

// Close ends every job's connection, and waits until all agents have ended their jobs and exited.
func (r *Relay) Close() {
	r.mu.Lock()
	r.closed = true
	for a := range r.agents {
		a.dismiss()
	}
	r.mu.Unlock()
	r.channels.Break("")
	r.running.Wait()
}
