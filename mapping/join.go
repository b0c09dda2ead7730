package mapping

import (
	"cmp"
	"fmt"
	"slices"
)

// joining is what makes a request one for more ranks in a job that runs.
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
	hosts, total := newDirectory(j.hosts), 0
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

// join makes the running ranks a first program, which is pinned where it is, so that the others flow round it.
func (j *job) join(request *joining, selections *selections) error {
	if request == nil {
		return nil
	}
	j.joining = request
	j.minRanks, j.policy.PerUnit, j.policy.Torch, j.policy.RankBy = 0, 0, false, ""
	hosts, all := newDirectory(j.hosts), allSlotsOf(j.hosts)
	if err := j.pinRunning(hosts); err != nil {
		return err
	}
	j.programs = []program{{ranks: len(j.pins), hosts: all}}
	for _, p := range request.programs {
		if p.Ranks < 1 || p.Ranks > MaxRanks {
			return fmt.Errorf("%d ranks: the limit is from 1 to %d", p.Ranks, MaxRanks)
		}
		var offered []hostSlots
		for _, given := range p.Hosts {
			h := hosts.match(given.Name, given.Port)
			if h == nil {
				return fmt.Errorf("%s is not one of the job's hosts; list it when you start the job", given)
			}
			offered = append(offered, hostSlots{jobHost: h})
		}
		if offered == nil {
			offered = all
		}
		j.programs = append(j.programs, program{ranks: p.Ranks, hosts: offered})
	}
	selections.attach(j.programs[1:], request.programs)
	return nil
}

func (j *job) pinRunning(hosts directory) error {
	for _, h := range j.hosts {
		h.pinned = 0
	}
	// Under BindAuto ranks spread over cores that are not theirs by right, so the new ones get a share of those.
	ownsCPUs := j.pins != nil || j.policy.BindTo != BindAuto || j.policy.CPUsPerRank > 0
	running := j.joining.running
	j.pins = make([]*pin, len(running.Ranks))
	for i, r := range running.Ranks {
		planned := running.Hosts[r.Host].Host
		p := &pin{rank: i, file: "the running job", host: hosts.exact(planned.Name, planned.Port), gpus: new([]gpuRef)}
		if p.host == nil {
			return p.errorf("%s is not one of its hosts", planned)
		}
		for _, g := range r.GPUs {
			*p.gpus = append(*p.gpus, gpuRef(cmp.Or(g.UUID, g.indexText())))
		}
		if ownsCPUs && !r.CPUs.IsEmpty() {
			p.cpus = &r.CPUs
		}
		p.host.pinned++
		p.host.formerGPUs = append(p.host.formerGPUs, gpuIndexes(r.GPUs)...) // they are busy with the job's own work
		j.pins[i] = p
	}
	return nil
}

// dropRunning leaves only the joining ranks in the plan.
func (p *planner) dropRunning() error {
	if p.joining == nil {
		return nil
	}
	plan := p.plan
	plan.Ranks = slices.Clone(plan.Ranks[len(p.pins):])
	for i := range plan.Hosts {
		plan.Hosts[i].Ranks, plan.Hosts[i].NodeRank = nil, -1
	}
	nodes := 0
	for rank := range plan.Ranks {
		r := &plan.Ranks[rank]
		h := &plan.Hosts[r.Host]
		if h.NodeRank < 0 {
			h.NodeRank, nodes = nodes, nodes+1
		}
		r.Program, r.LocalRank = r.Program-1, len(h.Ranks)
		h.Ranks = append(h.Ranks, rank)
	}
	for i := range plan.Hosts {
		if plan.Hosts[i].Ranks == nil {
			plan.Hosts[i].View = nil
		}
	}
	return nil
}
