package pmi1

import (
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/wireup/exchange"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
)

const (
	maxKey   = 64
	maxValue = 1024
	// maxSupplied is the longest value that MPICH 4 survives being given, whatever maxValue says.
	// With no mapping, it compares host names instead.
	maxSupplied = 673
	// maxStored bounds what the ranks of one host may put, counting entryCost beside each entry's bytes.
	maxStored = 64 << 20
	entryCost = 64
)

// A store is this host's copy of the job's keys and values. A barrier brings all copies up to date.
type store struct {
	layout   mpi.Layout
	locals   int // how many ranks this host has
	port     *exchange.Port
	supplied map[string]func() string // the launcher's own keys, worked out when first asked for

	mu       sync.Mutex
	values   map[string]string
	unsent   []byte // "key value\n" for each put since the last barrier
	stored   int
	entered  int
	released chan struct{} // closed when the current barrier ends
}

func newStore(layout mpi.Layout, agent mpi.Agent, port *exchange.Port) *store {
	values := map[string]string{}
	maps.Copy(values, layout.Values)
	return &store{
		layout: layout,
		locals: len(layout.LocalRanks()),
		port:   port,
		supplied: map[string]func() string{
			mappingKey:  sync.OnceValue(func() string { return formatMapping(layout.HostOf) }),
			topologyKey: sync.OnceValue(func() string { return writeTopology(agent) }),
		},
		values:   values,
		released: make(chan struct{}),
	}
}

func (s *store) put(key, value string) error {
	if key == "" || len(key) > maxKey || len(value) > maxValue {
		return fmt.Errorf("put a PMI key of %d bytes with a value of %d; the limits are 1 to %d, and %d", len(key), len(value), maxKey, maxValue)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stored += len(key) + len(value) + entryCost
	if s.stored > maxStored {
		return fmt.Errorf("put more in the PMI store than the %d MiB that one host's ranks may", maxStored>>20)
	}
	s.values[key] = value
	s.unsent = fmt.Appendf(s.unsent, "%s %s\n", key, value)
	return nil
}

func (s *store) get(key string) (string, bool) {
	if supply := s.supplied[key]; supply != nil {
		value := supply()
		return value, value != "" && len(value) <= maxSupplied
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	value, ok := s.values[key]
	return value, ok
}

// barrier enters one local rank. The channel is closed when every rank of the job has entered.
func (s *store) barrier() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	released := s.released
	s.entered++
	if s.entered == s.locals {
		s.port.Gather("barrier "+s.layout.Name(), len(s.layout.Hosts), s.unsent, func(all []byte, _ uint64) {
			s.merge(string(all))
			close(released)
		})
		s.entered, s.unsent, s.released = 0, nil, make(chan struct{})
	}
	return released
}

func (s *store) merge(entries string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for entry := range strings.Lines(entries) {
		key, value, _ := strings.Cut(strings.TrimSuffix(entry, "\n"), " ")
		s.values[key] = value
	}
}
