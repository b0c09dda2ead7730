package launcher

import (
	"errors"

	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/mapping"
)

// A placement is a plan, and the agent on each of its hosts.
type placement struct {
	plan  *mapping.Plan
	hosts []*pool.Host // parallel to the plan's; nil offline
}

// active returns the hosts that have ranks, by node rank.
func (p placement) active() []*pool.Host {
	active, n := make([]*pool.Host, len(p.hosts)), 0
	for i, planned := range p.plan.Hosts {
		if planned.NodeRank >= 0 {
			active[planned.NodeRank] = p.hosts[i]
			n++
		}
	}
	return active[:n]
}

// makePlan learns what it must of the hosts, and places the ranks.
func (s *session) makePlan() (placed placement, err error) {
	if s.job.Topology != nil && !s.job.Offline && s.job.Method != MethodLocal {
		return placed, errors.New("--topology stands in for discovery, so it needs --offline or --launcher local")
	}
	if s.job.Offline {
		placed.plan, err = mapping.PlaceOffline(s.job.Placement, s.job.Topology)
	} else {
		placed, err = s.place(s.job.Placement)
	}
	if err != nil {
		return placement{}, err
	}
	for _, note := range placed.plan.Notes {
		s.out.Notef("%s", note)
	}
	return placed, nil
}

// place plans a request on live hosts, and claims what the plan gives out.
func (s *session) place(request mapping.Request) (placement, error) {
	hosts, err := s.reach(&request)
	if err != nil {
		return placement{}, err
	}
	return s.negotiate(request, hosts)
}

// node returns what the planner is told of a host.
func (s *session) node(h *pool.Host) mapping.Node {
	return withUsage(s.hardware(h), h.Description().Usage)
}

func (s *session) hardware(h *pool.Host) mapping.Node {
	trusted := s.job.Method == MethodLocal
	if s.job.Topology != nil {
		return mapping.Node{Machine: s.job.Topology, Described: true, Trusted: trusted}
	}
	found := h.Description()
	return mapping.Node{ID: found.BootID, Machine: found.Machine, Env: s.hostGPUEnv(h), Trusted: trusted}
}
