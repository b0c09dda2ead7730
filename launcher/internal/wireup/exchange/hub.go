package exchange

import (
	"fmt"
	"slices"
)

// A Hub completes gathers, keeps published names, and passes messages between the hosts of one attempt.
// The supervisor owns it, and it is not safe for concurrent use.
type Hub struct {
	hosts     int // how many there are
	send      func(host int, message []byte)
	rounds    map[roundKey]*round
	finished  uint64               // counts the completed gathers
	published map[string]message   // by key, the request that published it
	lookups   map[string][]message // by key, those that wait for it, oldest first
	protocols map[string]message   // by job, the first message that declared which protocol its ranks use
}

type roundKey struct{ job, name string }

// A round is a gather that still waits for some hosts.
type round struct {
	arrived []int  // the hosts that have sent their parts
	data    []byte // those parts, in order of arrival
}

// NewHub returns a Hub that reaches hosts through send, which must not change the message.
func NewHub(hosts int, send func(host int, message []byte)) *Hub {
	return &Hub{
		hosts:     hosts,
		send:      send,
		rounds:    map[roundKey]*round{},
		published: map[string]message{},
		lookups:   map[string][]message{},
		protocols: map[string]message{},
	}
}

// AddHost adds a host, which takes the next number.
func (h *Hub) AddHost() { h.hosts++ }

// Deliver acts on a message from a host's Port.
func (h *Hub) Deliver(host int, encoded []byte) error {
	m, err := decode(encoded)
	if err != nil {
		return err
	}
	if m.Peer < 0 || m.Peer >= h.hosts {
		return fmt.Errorf("MPI wire-up message for host %d of %d", m.Peer, h.hosts)
	}
	to := m.Peer
	m.Peer = host // from here on, Peer is the sender
	switch m.Kind {
	case gather:
		h.gather(host, m)
	case ask, answer:
		h.send(to, m.encode())
	case publish:
		h.publish(m)
	case unpublish:
		h.unpublish(m)
	case lookup:
		h.lookUp(m)
	case withdraw:
		h.withdraw(m)
	case declare:
		if first, ok := h.protocols[m.Job]; !ok {
			h.protocols[m.Job] = m
		} else if first.Name != m.Name {
			h.send(host, first.encode()) // tells the host of the conflict
		}
	default:
		return fmt.Errorf("MPI wire-up message of unknown kind %q", m.Kind)
	}
	return nil
}

// gather adds a host's part to its round. After the last part, it sends all of them to each host that took part.
func (h *Hub) gather(host int, m message) {
	key := roundKey{m.Job, m.Name}
	r := h.rounds[key]
	if r == nil {
		r = new(round)
		h.rounds[key] = r
	}
	r.arrived = append(r.arrived, host)
	r.data = append(r.data, m.data...)
	if len(r.arrived) < m.Hosts {
		return
	}
	delete(h.rounds, key)
	h.finished++
	result := message{Kind: gather, Job: m.Job, Name: m.Name, Serial: h.finished, data: r.data}.encode()
	for _, member := range slices.Sorted(slices.Values(r.arrived)) {
		h.send(member, result)
	}
}
