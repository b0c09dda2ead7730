package prepare

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/codecheck"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/planfmt"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// TestLinks returns the hosts that are cut off from the others after an attempt, the worst last.
func (p *Preparer) TestLinks() []blame.BrokenLink {
	hosts, _ := hostset.Partition(p.candidates())
	return p.health.testLinks(p.placer.ctx, hosts)
}

// candidates returns the hosts that a restart may use.
func (p *Preparer) candidates() []*pool.Host {
	if !p.placer.job.HasSpares() {
		return p.latest.active
	}
	usable, _ := hostset.Partition(p.placer.Hosts.Pool.Hosts())
	return usable
}

// planRestart has the hosts describe their hardware again, and moves the ranks that cannot stay where they were.
func (p *Preparer) planRestart(suspects []blame.Suspect) error {
	placer, spares, hosts := p.placer, p.placer.job.HasSpares(), p.candidates()
	defer func() { p.health.linksTested = time.Time{} }()
	p.health.rediscover(placer.ctx, hosts)
	if placer.ctx.Err() != nil {
		return event.Interruption(placer.ctx)
	}
	if spares {
		hosts, _ = hostset.Partition(hosts)
		for _, link := range p.health.testLinks(placer.ctx, hosts) {
			suspects = append(suspects, blame.Suspect{Hardware: blame.Hardware{Host: link.Host}, Reason: "whose network link has failed: " + link.Example})
		}
	} else {
		if err := hostset.Refusal(hosts, (*pool.Host).Problem); err != nil {
			return err
		}
		// Without spares, a rank moves only within its host, and only from a GPU in which something was found.
		suspects = slices.DeleteFunc(slices.Clone(suspects), func(s blame.Suspect) bool { return s.OnTrial || len(s.GPUs) == 0 })
		if len(suspects) == 0 && !p.health.usesLostGPU(p.latest.plan) {
			for i, h := range p.latest.hosts {
				if visible := p.latest.plan.Hosts[i].VisibleGPUs; visible != nil {
					visible.HideTakenGPUs(placer.Node(h))
				}
			}
			return placer.Programs.Admit(p.latest.assignments())
		}
	}
	request, err := p.restartRequest(spares)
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
	p.reportChanges(placed.plan)
	p.latest = placed
	return placer.Programs.Admit(placed.assignments())
}

// restartRequest returns the job's request, less the GPUs that have been lost and the hosts that a restart may not turn to.
func (p *Preparer) restartRequest(spares bool) (mapping.Request, error) {
	request := p.placer.job.Placement
	request.Previous, request.Exclude = p.latest.plan, slices.Clip(request.Exclude)
	var unfit codecheck.Problems
	listed, err := request.AllHosts()
	if err == nil && spares {
		unfit, err = p.unfitHosts()
	}
	active := p.latest.activeSet()
	for _, contact := range listed {
		h := p.placer.Hosts.Pool.Find(contact)
		switch {
		case !active[h] && !spares || unfit[h].Status != 0:
			request.Exclude = append(request.Exclude, mapping.Exclusion{Host: contact.Name, Port: contact.Port})
		case h.Usable():
			if lost := p.health.recovered(h); lost != nil {
				request.Exclude = append(request.Exclude, mapping.Exclusion{Host: h.Name, Port: h.Port, GPUs: lost})
			}
		}
	}
	return request, err
}

// unfitHosts finds and names the hosts that lack a program or have another version of it.
func (p *Preparer) unfitHosts() (codecheck.Problems, error) {
	active := p.latest.activeSet()
	usable, _ := hostset.Partition(p.placer.Hosts.Pool.Hosts())
	spares := slices.DeleteFunc(slices.Clone(usable), func(h *pool.Host) bool { return active[h] })
	assigned := slices.DeleteFunc(p.latest.assignments(), func(a codecheck.Assignment) bool { return !a.Host.Usable() })
	problems, err := p.placer.Programs.Problems(assigned, spares)
	var groups hostset.Groups[string]
	for _, h := range usable {
		if problem := problems[h]; problem.Status != 0 {
			groups.Add(problem.Text, h)
		}
	}
	for problem, names := range groups.All {
		p.emitOnce(event.HostsLeftOut{Hosts: names, Problem: problem})
	}
	return problems, err
}

// placeAvoiding avoids as many suspects as the job can do without, and gives up the weakest suspicions first.
// It does not insist, because the fault may well be the program's.
func (p *Preparer) placeAvoiding(request mapping.Request, suspects []blame.Suspect) (placement, error) {
	placer := p.placer
	for ; len(suspects) > 0 && placer.ctx.Err() == nil; suspects = suspects[1:] {
		avoiding := request
		// A mere suspicion is no reason to take another job's card, or to wait for it.
		if avoiding.Policy.GPUBusy != mapping.GPUBusyIgnore {
			avoiding.Policy.GPUBusy = mapping.GPUBusyRefuse
		}
		var avoided []event.Suspect
		var onTrial []string
		for _, suspect := range suspects {
			exclusion, present := p.exclusionOf(suspect.Hardware)
			isItsHost := func(other blame.Suspect) bool { return other.Host == suspect.Host && len(other.GPUs) == 0 }
			if !present || len(suspect.GPUs) > 0 && slices.ContainsFunc(suspects, isItsHost) {
				continue
			}
			avoiding.Exclude = append(slices.Clip(avoiding.Exclude), exclusion)
			if suspect.OnTrial {
				onTrial = append(onTrial, nameOf(exclusion))
			} else {
				avoided = append(avoided, event.Suspect{Name: nameOf(exclusion), Reason: suspect.Reason})
			}
		}
		placed, err := placer.place(avoiding)
		if err == nil && avoided != nil {
			placer.emit(event.SuspectsAvoided{Suspects: avoided})
		}
		if err == nil && onTrial != nil {
			placer.emit(event.HardwareOnTrial{Names: onTrial})
		}
		if err == nil || errors.Is(err, hostset.ErrLost) {
			return placed, err
		}
	}
	return placer.place(request)
}

// exclusionOf finds a suspect's GPUs by UUID, as indexes shift when a card leaves the bus.
func (p *Preparer) exclusionOf(suspect blame.Hardware) (_ mapping.Exclusion, present bool) {
	h := p.placer.Hosts.Pool.Hosts()[suspect.Host]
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
	nameGPU := func(index int) string { return exclusion.Host + ":gpu" + strconv.Itoa(index) }
	return cmp.Or(text.Join(exclusion.GPUs, ", ", nameGPU), exclusion.Host)
}

func (p *Preparer) reportChanges(plan *mapping.Plan) {
	previous := p.latest.plan
	for _, note := range plan.Notes {
		if !slices.Contains(previous.Notes, note) {
			p.placer.emit(event.PlannerNote{Note: note})
		}
	}
	if changes := planfmt.Changes(plan, previous); len(changes) > 0 {
		p.placer.emit(event.PlanChanged{Changes: changes})
	}
}
