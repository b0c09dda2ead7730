package exchange

import (
	"cmp"
	"fmt"
	"slices"
)

// A Hub completes gathers and passes messages between hosts. It serves one goroutine.
type Hub struct {
	hosts     int
	send      func(host int, message []byte)
	rounds    map[roundKey]*round
	finished  uint64
	protocols map[string]message // each job's first declaration
}

type roundKey struct{ job, name string }

// A round is a gather that still waits for some hosts.
type round struct {
	arrived []int
	data    []byte
}

// NewHub returns a Hub that reaches hosts through send, which must not change the message.
func NewHub(hosts int, send func(host int, message []byte)) *Hub {
	return &Hub{hosts: hosts, send: send, rounds: map[roundKey]*round{}, protocols: map[string]message{}}
}

// Deliver acts on a message from a host's Port.
func (h *Hub) Deliver(host int, encoded []byte) error {
	m, err := decode(encoded)
	if err != nil {
		return err
	}
	if m.Peer < 0 || m.Peer >= h.hosts {
		return fmt.Errorf("MPI wire-up message for host %d of %d", m.Peer, h.hosts)
	}
	switch m.Kind {
	case gather:
		h.gather(host, m)
	case ask, answer:
		to := m.Peer
		m.Peer = host
		h.send(to, m.encode())
	case declare:
		if first, ok := h.protocols[m.Job]; !ok {
			h.protocols[m.Job] = m
		} else if first.Name != m.Name {
			h.send(host, first.encode())
		}
	default:
		return fmt.Errorf("MPI wire-up message of unknown kind %q", m.Kind)
	}
	return nil
}

func (h *Hub) gather(host int, m message) {
	key := roundKey{m.Job, m.Name}
	r := h.rounds[key]
	if r == nil {
		r = new(round)
		h.rounds[key] = r
	}
	r.arrived = append(r.arrived, host)
	r.data = append(r.data, m.data...)
	if len(r.arrived) < cmp.Or(len(m.Hosts), h.hosts) {
		return
	}
	delete(h.rounds, key)
	h.finished++
	result := message{Kind: gather, Job: m.Job, Name: m.Name, Serial: h.finished, data: r.data}.encode()
	for _, member := range slices.Sorted(slices.Values(r.arrived)) {
		h.send(member, result)
	}
}
