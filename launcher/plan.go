package launcher

import (
	"errors"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

// makePlan learns what it must of the hosts, and places the ranks.
func (s *session) makePlan() error {
	if s.job.Topology != nil && !s.job.Offline && s.job.Method != MethodLocal {
		return errors.New("--topology stands in for discovery, so it needs --offline or --launcher local")
	}
	var err error
	if s.job.Offline {
		s.plan, err = mapping.PlaceOffline(s.job.Placement, s.job.Topology)
	} else {
		s.plan, err = s.placeLive()
	}
	if err != nil {
		return err
	}
	for _, note := range s.plan.Notes {
		s.out.Notef("%s", note)
	}
	return nil
}

func (s *session) placeLive() (*mapping.Plan, error) {
	contacts, err := s.job.Placement.Contacts()
	if err != nil {
		return nil, err
	}
	if err := s.connect(contacts); err != nil {
		return nil, err
	}
	nodes := make([]mapping.Node, len(s.hosts))
	for i, h := range s.hosts {
		nodes[i] = s.node(h)
	}
	return mapping.Place(s.job.Placement, nodes)
}

// node returns what the planner is told of a host.
func (s *session) node(h *host) mapping.Node {
	trusted := s.job.Method == MethodLocal
	if s.job.Topology != nil {
		return mapping.Node{Machine: s.job.Topology, Described: true, Trusted: trusted}
	}
	return mapping.Node{ID: h.ready.Kernel, Machine: h.machine, Env: h.ready.Visibility, Trusted: trusted}
}

// checkPrograms fails unless each program can run on the hosts that have its ranks.
func (s *session) checkPrograms() error {
	problems := map[*host]wire.Problem{}
	var warnings findings
	for i, h := range s.hosts {
		ranks := s.plan.Hosts[i].Ranks
		for _, rank := range ranks {
			if problem := h.ready.Programs[s.plan.Ranks[rank].Program]; problem.Status != 0 {
				problems[h] = problem
			}
		}
		if len(ranks) > 0 && h.ready.Warning != "" {
			warnings.add(h, h.ready.Warning)
		}
	}
	for _, line := range warnings.lines() {
		s.out.Notef("%s", line)
	}
	return s.refusal(func(h *host) wire.Problem { return problems[h] })
}

// releaseIdleHosts numbers the hosts that have ranks, and lets the others go.
func (s *session) releaseIdleHosts() {
	for i, h := range s.hosts {
		if h.index = s.plan.Hosts[i].NodeRank; h.index < 0 {
			h.release()
		}
	}
}
