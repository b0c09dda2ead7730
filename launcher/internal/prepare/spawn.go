package prepare

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

// Spawn places the ranks that a running rank has asked for, and returns what their agents are to be sent.
func (p *Preparer) Spawn(spawn supervisor.Spawn) (supervisor.Prepared, error) {
	placed, err := p.placeSpawn(spawn)
	for errors.Is(err, hostset.ErrLost) { // the spawn may fit without that host
		placed, err = p.placeSpawn(spawn)
	}
	if err != nil {
		return supervisor.Prepared{}, err
	}
	p.reportSpawn(spawn, placed.plan)
	p.warnOfMPICH(spawn, placed)
	job := p.placer.job
	job.Placement.Policy.Torch, job.JAX, job.Stdin = false, false, nil // these apply only to the first ranks
	builder := p.newStartBuilder(&job, placed, spawn.Attempt)
	builder.position, builder.running = spawn.Position, spawn.Running
	hosts := spawn.Hosts
	for _, h := range builder.active {
		if !slices.Contains(hosts, h.Number) {
			hosts = append(hosts, h.Number)
		}
		builder.position.Places = append(builder.position.Places, slices.Index(hosts, h.Number))
	}
	return builder.build()
}

func (p *Preparer) placeSpawn(spawn supervisor.Spawn) (placement, error) {
	placer := p.placer
	var programs []mapping.Program
	for _, command := range spawn.Request.Commands {
		hosts, err := p.namedHosts(command.Hosts, placer.Hosts.Pool.Hosts()[spawn.Parent])
		if err != nil {
			return placement{}, fmt.Errorf("the host key of its MPI_Info: %w", err)
		}
		programs = append(programs, mapping.Program{Ranks: command.Ranks, Hosts: hosts, GPUEnv: mapping.GPUVariables(command.Env)})
	}
	placer.Hosts.Pool.Forget(p.released)
	p.released = nil
	request := placer.job.Placement.Joining(spawn.Running, programs)
	hosts, err := placer.connect(&request)
	if err != nil {
		return placement{}, err
	}
	// A spawn never waits, as two jobs that wait with GPUs in hand could wait for each other.
	request.Policy.AutoWaits = false
	if request.Policy.GPUBusy == mapping.GPUBusyWait {
		request.Policy.GPUBusy = mapping.GPUBusyRefuse
	}
	loop := &claimLoop{placer: placer, request: request, hosts: hosts, holding: true}
	if err := loop.refreshUsage(); err != nil {
		return placement{}, err
	}
	placed, err := loop.run()
	if err != nil {
		return placement{}, err
	}
	return placed, placer.Programs.AdmitSpawn(placed.assignments(), spawn.Request.Commands)
}

// namedHosts reads a list in which a host may also go by the name that MPI_Get_processor_name gives it.
func (p *Preparer) namedHosts(list string, parent *pool.Host) ([]hostfile.Host, error) {
	if list == "" {
		return nil, nil
	}
	hosts, err := hostfile.ParseList(list)
	short := func(name string) string { return strings.Split(name, ".")[0] }
	for i, given := range hosts {
		known := p.placer.Hosts.Pool.Hosts()
		if slices.ContainsFunc(known, func(h *pool.Host) bool { return h.Name == given.Name }) {
			continue
		}
		described := slices.IndexFunc(known, func(h *pool.Host) bool {
			return h.Description() != nil && short(h.Description().Machine.Name) == short(given.Name)
		})
		if given.Name == "localhost" {
			hosts[i] = parent.Host
		} else if described >= 0 {
			hosts[i] = known[described].Host
		}
	}
	return hosts, err
}

// reportSpawn passes on the plan's new notes, and adds the new ranks to the job's plan if that was shown.
func (p *Preparer) reportSpawn(spawn supervisor.Spawn, plan *mapping.Plan) {
	for _, note := range plan.Notes {
		if !slices.Contains(p.latest.plan.Notes, note) {
			p.emitOnce(event.PlannerNote{Note: note})
		}
	}
	for _, key := range spawn.Request.Ignored {
		p.emitOnce(event.SpawnKeyIgnored{Key: key})
	}
	if show := p.placer.job.Show; show != option.ShowRanks && (show != option.ShowSummary || !plan.HasGPUs()) {
		return
	}
	for i, r := range plan.Ranks {
		program := spawn.Request.Commands[r.Program].Args[0]
		rank := event.Rank{Number: spawn.Position.FirstRank + i, Host: plan.Hosts[r.Host].String(), Program: program, GPUs: r.GPUs}
		p.placer.emit(event.RankSpawned{Rank: rank, CPUs: r.CPUs})
	}
}

// warnOfMPICH warns of a hang that is a fault in MPICH. Only a request by PMI-1, which MPICH uses, has Values.
func (p *Preparer) warnOfMPICH(spawn supervisor.Spawn, placed placement) {
	const workaround = "MPIR_CVAR_CH4_NETMOD=ofi"
	applied := slices.Contains(p.placer.Hosts.Setup.Env, workaround) || slices.Contains(spawn.Request.Commands[0].Env, workaround)
	if len(spawn.Request.Values) > 0 && placed.active[0].Number != spawn.Parent && !applied {
		p.emitOnce(event.SpawnMayHang{Setting: workaround})
	}
}
