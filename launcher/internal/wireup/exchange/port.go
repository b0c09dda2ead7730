package exchange

import (
	"strconv"
	"sync"
)

// Handlers answer the requests that come from other hosts. Each call has a goroutine of its own.
type Handlers struct {
	// Serve calls reply with a local rank's data once there is some, or with nil if there will be none.
	Serve func(world, rank int, reply func(data []byte))
	// Conflict reports that a protocol declared here differs from the one that some rank declared.
	Conflict func(rank, protocol string)
}

// A Port is one host's way to the Hub. Any goroutine may use it, and each done runs in a new one.
type Port struct {
	job      string
	send     func(message []byte)
	handlers Handlers

	mu      sync.Mutex
	uses    map[string]int // counts the requests under each name, to give each a name of its own
	waiting map[string]func(message)
}

// NewPort returns the Port of one attempt at a job.
func NewPort(job string, send func(message []byte), handlers Handlers) *Port {
	return &Port{job: job, send: send, handlers: handlers, uses: map[string]int{}, waiting: map[string]func(message){}}
}

// Gather waits until the given number of hosts have called it with one name. It gives done their data, joined in
// no fixed order, and a number that they all get and no other gather of the job does.
func (p *Port) Gather(name string, hosts int, data []byte, done func(all []byte, serial uint64)) {
	p.request(message{Kind: gather, Name: name, Hosts: hosts, data: data}, func(m message) { done(m.data, m.Serial) })
}

// Fetch gives done what the Serve handler of host has for a rank of a world, which is empty if it has nothing.
func (p *Port) Fetch(host, world, rank int, done func(data []byte)) {
	p.request(message{Kind: ask, Peer: host, World: world, Rank: rank}, func(m message) { done(m.data) })
}

// Declare says which protocol a rank, given by name, joined by.
func (p *Port) Declare(rank, protocol string) {
	p.post(message{Kind: declare, Name: protocol, data: []byte(rank)})
}

func (p *Port) request(m message, done func(message)) (name string) {
	p.mu.Lock()
	p.uses[m.Name]++
	m.Name += "#" + strconv.Itoa(p.uses[m.Name])
	p.waiting[m.Name] = done
	p.mu.Unlock()
	p.post(m)
	return m.Name
}

func (p *Port) post(m message) {
	m.Job = p.job
	p.send(m.encode())
}

// Deliver acts on a message from the Hub, and never blocks.
func (p *Port) Deliver(encoded []byte) error {
	m, err := decode(encoded)
	if err != nil || m.Job != p.job {
		return err
	}
	switch m.Kind {
	case ask:
		go p.handlers.Serve(m.World, m.Rank, func(data []byte) {
			p.post(message{Kind: answer, Name: m.Name, Peer: m.Peer, data: data})
		})
	case declare:
		go p.handlers.Conflict(string(m.data), m.Name)
	case gather, answer:
		p.mu.Lock()
		defer p.mu.Unlock()
		if done := p.waiting[m.Name]; done != nil {
			delete(p.waiting, m.Name)
			go done(m)
		}
	}
	return nil
}
