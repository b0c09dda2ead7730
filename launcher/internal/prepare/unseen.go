package prepare

import (
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// takesBusyGPUs reports whether a job may be given GPUs that others use.
func takesBusyGPUs(policy mapping.Policy) bool {
	return policy.GPUBusy == mapping.GPUBusyAvoid || policy.GPUBusy == mapping.GPUBusyIgnore
}

// UnseenUse returns a problem if the job may not have some GPUs of a host, because gorun cannot see other programs' work
// on them. That does not matter for cards that a scheduler or an outer gorun has given to the job.
func (p *Placer) UnseenUse(h *pool.Host, gpus []int) wire.Problem {
	found := h.Description()
	machine := found.Machine
	if machine.UseUnknown == "" || takesBusyGPUs(p.job.Placement.Policy) {
		return wire.Problem{}
	}
	granted := p.Hosts.Granted.HasGPUsOn(found.Visibility, machine, h.Name) || inSchedulersJob() && found.Visibility["CUDA_VISIBLE_DEVICES"] != ""
	outer := outerRankOn(machine)
	mayBeOthers := func(index int) bool {
		return machine.GPUs[index].Vendor == topology.NVIDIA && !slices.Contains(outer.gpus, index)
	}
	if granted || !slices.ContainsFunc(gpus, mayBeOthers) {
		return wire.Problem{}
	}
	return wire.Problem{Status: wire.StatusUsage, Text: machine.UseUnknown + "; --gpu-busy avoid or ignore takes them even so"}
}

// refuseUnseenUse fails if a plan gives out a GPU for which UnseenUse has a problem. hosts is parallel to the plan's.
func (p *Placer) refuseUnseenUse(plan *mapping.Plan, hosts []*pool.Host) error {
	problems := map[*pool.Host]wire.Problem{}
	for i, h := range hosts {
		if problem := p.UnseenUse(h, plan.Hosts[i].Claim().GPUs); problem.Status != 0 {
			problems[h] = problem
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return hostset.Refusal(hosts, func(h *pool.Host) wire.Problem { return problems[h] })
}
