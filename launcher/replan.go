package launcher

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// planAgain looks at the hardware, and moves the ranks that cannot stay where they were.
func (p *preparer) planAgain(blamed []*supervisor.Hardware) error {
	s, spares := p.session, hasSpares(p.session.job.Placement)
	hosts := p.latest.active()
	if spares {
		hosts, _ = sortOut(s.pool.Hosts())
	}
	p.survey(hosts)
	if s.ctx.Err() != nil {
		return s.interruption()
	}
	if !spares {
		if err := refusal(hosts, (*pool.Host).Problem); err != nil {
			return err
		}
		if !p.hasLostGPU() {
			return s.programs.admit(p.latest)
		}
	}
	var suspects []suspect
	if spares {
		hosts, _ = sortOut(hosts)
		suspects = p.findSuspects(hosts, blamed)
	}
	request, err := p.healthy(spares)
	if err != nil {
		return err
	}
	placed, err := p.placeAvoiding(request, suspects)
	if err != nil && !spares {
		return fmt.Errorf("a GPU has been lost, and only --spares lets ranks move to other hosts: %w", err)
	}
	if err != nil {
		return err
	}
	p.showChanges(placed.plan)
	p.latest = placed
	return s.programs.admit(placed)
}

// survey refreshes the hosts' descriptions, and remembers the GPUs that are faulty or gone. One may seem well again later.
func (p *preparer) survey(hosts []*pool.Host) {
	before := make([]*topology.Machine, len(hosts))
	for i, h := range hosts {
		before[i] = h.Description().Machine
	}
	pool.Rediscover(p.session.ctx, hosts)
	for i, h := range hosts {
		for _, gpu := range before[i].GPUs {
			well := func(now topology.GPU) bool { return now.UUID == gpu.UUID && now.Fault == "" }
			if gpu.UUID != "" && (gpu.Fault != "" || !slices.ContainsFunc(h.Description().Machine.GPUs, well)) {
				p.lostGPUs[gpu.UUID] = true
			}
		}
	}
}

func (p *preparer) hasLostGPU() bool {
	return slices.ContainsFunc(p.latest.plan.Ranks, func(rank mapping.Rank) bool {
		return slices.ContainsFunc(rank.GPUs, func(gpu mapping.GPU) bool { return p.lostGPUs[gpu.UUID] })
	})
}

// healthy returns the job's request, less the GPUs that have been lost and the hosts that a restart may not turn to.
func (p *preparer) healthy(spares bool) (mapping.Request, error) {
	request := p.session.job.Placement
	request.Previous, request.Exclude = p.latest.plan, slices.Clip(request.Exclude)
	var unfit hostProblems
	listed, err := request.AllHosts()
	if err == nil && spares {
		unfit, err = p.unfitHosts()
	}
	active := p.activeHosts()
	for _, contact := range listed {
		h := p.session.pool.Find(contact)
		switch {
		case !active[h] && !spares || unfit[h].Status != 0:
			request.Exclude = append(request.Exclude, mapping.Exclusion{Host: contact.Name, Port: contact.Port})
		case h.Usable():
			if lost := p.recovered(h); lost != nil {
				request.Exclude = append(request.Exclude, mapping.Exclusion{Host: h.Name, Port: h.Port, GPUs: lost})
			}
		}
	}
	return request, err
}

// unfitHosts finds and names the hosts that lack a program or have another version of it.
func (p *preparer) unfitHosts() (hostProblems, error) {
	checker, active := p.session.programs, p.activeHosts()
	usable, _ := sortOut(p.session.pool.Hosts())
	uses := slices.DeleteFunc(placedUses(p.latest, checker.jobUse), func(use programUse) bool { return !use.host.Usable() })
	uses = append(uses, checker.anyUse(slices.DeleteFunc(usable, func(h *pool.Host) bool { return active[h] }))...)
	problems, err := checker.problems(uses)
	var news findings
	for _, use := range uses {
		if problem := problems[use.host]; problem.Status != 0 {
			news.add(use.host, problem.Text)
		}
	}
	for _, line := range news.lines() {
		p.noteOnce("going on without " + line)
	}
	return problems, err
}

// recovered returns the indexes of a host's GPUs that were lost, and show no fault at present.
func (p *preparer) recovered(h *pool.Host) (indexes []int) {
	for _, gpu := range h.Description().Machine.GPUs {
		if p.lostGPUs[gpu.UUID] && gpu.Fault == "" {
			indexes = append(indexes, gpu.Index)
		}
	}
	return indexes
}

// placeAvoiding does without as many suspects as the job can, the latest first. The fault may well be the program's.
func (p *preparer) placeAvoiding(request mapping.Request, suspects []suspect) (placement, error) {
	s := p.session
	for ; len(suspects) > 0 && s.ctx.Err() == nil; suspects = suspects[1:] {
		wary := request
		// A mere suspicion is no reason to take another job's card, or to wait for it.
		if wary.Policy.GPUBusy != mapping.GPUBusyIgnore {
			wary.Policy.GPUBusy = mapping.GPUBusyRefuse
		}
		var notes []string
		for _, suspect := range suspects {
			if exclusion, present := p.exclusionOf(suspect.Hardware); present {
				wary.Exclude, notes = append(slices.Clip(wary.Exclude), exclusion), append(notes, nameOf(exclusion)+", "+suspect.reason)
			}
		}
		if placed, err := s.place(wary); err == nil || errors.Is(err, errLost) {
			if err == nil && notes != nil {
				s.out.Notef("avoiding %s", strings.Join(notes, "; and "))
			}
			return placed, err
		}
	}
	return s.place(request)
}

// exclusionOf finds a suspect's GPUs by UUID, as indexes shift when a card leaves the bus.
func (p *preparer) exclusionOf(suspect supervisor.Hardware) (_ mapping.Exclusion, present bool) {
	h := p.session.pool.Hosts()[suspect.Host]
	exclusion := mapping.Exclusion{Host: h.Name, Port: h.Port}
	for _, gpu := range suspect.GPUs {
		index := gpu.Index
		if gpu.UUID != "" {
			index = slices.IndexFunc(h.Description().Machine.GPUs, func(now topology.GPU) bool { return now.UUID == gpu.UUID })
		}
		if index >= 0 {
			exclusion.GPUs = append(exclusion.GPUs, index)
		}
	}
	return exclusion, h.Usable() && (len(suspect.GPUs) == 0 || exclusion.GPUs != nil)
}

// nameOf spells an exclusion as --exclude takes it.
func nameOf(exclusion mapping.Exclusion) string {
	if len(exclusion.GPUs) == 0 {
		return exclusion.Host
	}
	var names []string
	for _, index := range exclusion.GPUs {
		names = append(names, exclusion.Host+":gpu"+strconv.Itoa(index))
	}
	return strings.Join(names, ", ")
}

func (p *preparer) showChanges(plan *mapping.Plan) {
	out, previous := p.session.out, p.latest.plan
	for _, note := range plan.Notes {
		if !slices.Contains(previous.Notes, note) {
			out.Notef("%s", note)
		}
	}
	if changes := plan.Changes(previous); len(changes) > 0 {
		out.Notef("the mapping has changed:\n  %s", strings.Join(changes, "\n  "))
	}
}
