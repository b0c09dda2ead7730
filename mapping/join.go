package mapping

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/mapping/internal/mapfile"
)

// joining holds what a request needs in order to add ranks to a running job.
type joining struct {
	running  *Plan
	programs []Program
}

// Joining returns the request for programs that are to start beside the running ranks of r's job. They take the slots and
// GPUs that those leave free. Each needs a number of ranks, and may list some of the job's hosts.
//
// Its plan has only the new ranks, numbered from 0, but its claims are the whole job's.
// Only the Hosts and Ranks of running matter, and a host may be there more than once.
func (r Request) Joining(running *Plan, programs []Program) Request {
	r.joining, r.Previous = &joining{running, programs}, nil
	return r
}

// Slots returns how many ranks r's job could have without oversubscribing, and at least as many as its plan has.
// A host that is not in the plan counts for one, unless its slots or GPUs are declared.
func (r Request) Slots(plan *Plan) int {
	j, err := r.resolve()
	if err != nil {
		return len(plan.Ranks)
	}
	hosts, total := newHostIndex(j.hosts), 0
	for _, h := range j.hosts {
		slots, known := j.declaredSlots(h)
		if !known {
			slots = 1
		}
		h.setCapacity(slots)
	}
	for _, planned := range plan.Hosts {
		if h := hosts.exact(planned.Name, planned.Port); h != nil {
			h.capacity = planned.Slots
		}
	}
	for _, h := range j.hosts {
		if !h.excluded {
			total += h.capacity
		}
	}
	return max(min(total, MaxRanks), len(plan.Ranks))
}

// join turns the running ranks into a first program whose ranks are pinned where they are, so that the new programs
// get what is left. It does nothing if request is nil.
func (j *job) join(request *joining, selections *selections) error {
	if request == nil {
		return nil
	}
	j.joining = request
	j.minRanks, j.policy.PerUnit, j.policy.Torch, j.policy.RankBy = 0, 0, false, ""
	hosts, all := newHostIndex(j.hosts), allSlotsOf(j.hosts)
	if err := j.pinRunning(hosts); err != nil {
		return err
	}
	j.programs = []program{{ranks: len(j.pins), hosts: all}}
	for _, p := range request.programs {
		if p.Ranks < 1 || p.Ranks > MaxRanks {
			return fmt.Errorf("%d ranks: the limit is from 1 to %d", p.Ranks, MaxRanks)
		}
		var candidates []hostSlots
		for _, given := range p.Hosts {
			h := hosts.match(given.Name, given.Port)
			if h == nil {
				return fmt.Errorf("%s is not one of the job's hosts; list it when you start the job", given)
			}
			candidates = append(candidates, hostSlots{jobHost: h})
		}
		if candidates == nil {
			candidates = all
		}
		j.programs = append(j.programs, program{ranks: p.Ranks, hosts: candidates})
	}
	selections.attach(j.programs[1:], request.programs)
	return nil
}

func (j *job) pinRunning(hosts hostIndex) error {
	for _, h := range j.hosts {
		h.pinned = 0
	}
	// Under BindAuto the running ranks borrow cores beyond their share. Their CPUs are then not pinned, so that the new
	// ranks can have some of those cores.
	ownsCPUs := j.pins != nil || j.policy.BindTo != BindAuto || j.policy.CPUsPerRank > 0
	running := j.joining.running
	j.pins = make([]*pin, len(running.Ranks))
	for i, r := range running.Ranks {
		planned := running.Hosts[r.Host].Host
		p := &pin{Pin: mapfile.Pin{Rank: i, Origin: "the running job", GPUs: new([]mapfile.GPURef)}}
		p.host = hosts.exact(planned.Name, planned.Port)
		if p.host == nil {
			return p.errorf("%s is not one of its hosts", planned)
		}
		for _, g := range r.GPUs {
			*p.GPUs = append(*p.GPUs, mapfile.GPURef(cmp.Or(g.UUID, g.indexText())))
		}
		if ownsCPUs && !r.CPUs.IsEmpty() {
			p.CPUs = &r.CPUs
		}
		p.host.pinned++
		p.host.formerGPUs = append(p.host.formerGPUs, gpuIndexes(r.GPUs)...) // they are busy with the job's own work
		j.pins[i] = p
	}
	return nil
}

// dropRunning removes the first ranks, which already run, and numbers the joining ranks from 0.
func (p *Plan) dropRunning(running int) {
	p.Ranks = slices.Clone(p.Ranks[running:])
	for i := range p.Hosts {
		p.Hosts[i].Ranks, p.Hosts[i].NodeRank = nil, -1
	}
	nodes := 0
	for rank := range p.Ranks {
		r := &p.Ranks[rank]
		h := &p.Hosts[r.Host]
		if h.NodeRank < 0 {
			h.NodeRank, nodes = nodes, nodes+1
		}
		r.Program, r.LocalRank = r.Program-1, len(h.Ranks)
		h.Ranks = append(h.Ranks, rank)
	}
	for i := range p.Hosts {
		if p.Hosts[i].Ranks == nil {
			p.Hosts[i].VisibleGPUs = nil
		}
	}
}
