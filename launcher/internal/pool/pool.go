// Package pool keeps an agent on each of a job's hosts. It deals with logging in, heartbeats, questions, staged files and
// output credit, and passes every other message on as an Update. It passes on the number of the step that a message is
// about, but keeps no state for steps. Start reading at Host.run.
package pool

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/transfer"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Stream leads to an agent. One goroutine may read while another writes; any may close it.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
	// Diagnostics returns what the agent, or whatever led to it, last wrote to standard error.
	Diagnostics() string
}

// Options configure a Pool.
type Options struct {
	// Dial starts an agent. inherits says that it has this process's environment.
	Dial func(ctx context.Context, host hostfile.Host) (stream Stream, inherits bool, err error)
	// Setup is the first message to every agent. It must not change once a host has been added, except under DelaySetup.
	// Its DropInherited applies only to agents that have this process's environment.
	Setup *wire.Setup
	// ConnectTimeout is how long an agent may take to describe its host.
	ConnectTimeout time.Duration
	// Suspended reports whether a scheduler has stopped the hosts at any moment of the last period of the given length.
	// If it has, a silent host is not taken for lost.
	Suspended func(within time.Duration) bool
	// Show takes ranks' output without blocking. It calls done when it has finished with the bytes, which returns their credit.
	Show func(step int, output wire.Output, done func())
}

// A Pool is safe for concurrent use.
type Pool struct {
	suspender
	options   Options
	longLines *semaphore.Weighted // the bytes of longLineBudget, which all hosts share
	updates   chan Update
	closing   chan struct{}
	files     atomic.Pointer[transfer.Source] // nil if the job stages nothing
	delays    sync.WaitGroup                  // the calls of DelaySetup that have not ended

	mu        sync.Mutex
	hosts     []*Host // only grows
	byAddress map[address]*Host
}

type address struct {
	name string
	port int
}

func addressOf(host hostfile.Host) address { return address{host.Name, host.Port} }

// An Update is a message from a host that is ready. If Loss is set, it says that the host will send no more.
type Update struct {
	Host *Host
	At   time.Time // on the job clock
	wire.Envelope[wire.ToLauncher]
	Loss *Loss
}

// A Loss says how a host's stream ended.
type Loss struct {
	Reason string
	// Silence is how long the host had been silent, if that is why the launcher hung up.
	Silence time.Duration
	// Clean says that no process of the job is left there.
	Clean bool
}

// New returns a Pool with no hosts.
func New(options Options) *Pool {
	return &Pool{
		suspender: suspender{open: map[*connection]bool{}},
		options:   options,
		longLines: semaphore.NewWeighted(longLineBudget),
		updates:   make(chan Update, 256),
		closing:   make(chan struct{}),
		byAddress: map[address]*Host{},
	}
}

// Add starts an agent on each host, in the background.
func (p *Pool) Add(contacts []hostfile.Host) {
	p.mu.Lock()
	defer p.mu.Unlock()
	window := outputWindow(len(p.hosts) + len(contacts))
	for _, contact := range contacts {
		ctx, release := context.WithCancel(context.Background())
		h := &Host{
			Host:      contact,
			Number:    len(p.hosts),
			pool:      p,
			window:    window,
			release:   release,
			settled:   make(chan struct{}),
			failed:    make(chan struct{}),
			ended:     make(chan struct{}),
			questions: map[int]chan wire.ToLauncher{},
		}
		h.markSettled = sync.OnceFunc(func() { close(h.settled) })
		p.hosts = append(p.hosts, h)
		p.byAddress[addressOf(contact)] = h
		go h.run(ctx)
	}
}

// Find returns the host of that name and port, or nil if none has been added.
func (p *Pool) Find(contact hostfile.Host) *Host {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byAddress[addressOf(contact)]
}

// Forget makes Find skip hosts that have been released, so that they can be added again.
func (p *Pool) Forget(hosts []*Host) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h := range hosts {
		if key := addressOf(h.Host); p.byAddress[key] == h {
			delete(p.byAddress, key)
		}
	}
}

// Hosts returns all that have been added, by Number.
func (p *Pool) Hosts() []*Host {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.hosts[:len(p.hosts):len(p.hosts)]
}

// Updates yields the messages that the pool does not deal with itself. While nobody takes them, the hosts are not read.
func (p *Pool) Updates() <-chan Update { return p.updates }

func (p *Pool) post(update Update) {
	update.At = jobclock.Now()
	select {
	case p.updates <- update:
	case <-p.closing:
	}
}

// Broadcast sends a message to every agent that has been reached.
func (p *Pool) Broadcast(message wire.ToAgent) {
	for _, h := range p.Hosts() {
		h.Send(0, message)
	}
}

// Close tells every agent to exit, and waits until they have.
func (p *Pool) Close() {
	close(p.closing)
	for _, h := range p.Hosts() {
		h.Release()
	}
	for _, h := range p.Hosts() {
		<-h.ended
	}
}
