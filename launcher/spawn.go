package launcher

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

// answerSpawn plans the step that a rank has asked for.
func (p *preparer) answerSpawn(spawn supervisor.Spawn) supervisor.Input {
	s := p.session
	placed, err := p.placeSpawn(spawn)
	for errors.Is(err, errLost) { // the spawn may fit without that host
		placed, err = p.placeSpawn(spawn)
	}
	if err != nil {
		return supervisor.Refused{Failure: failureOf(err, event.NotStarted)}
	}
	p.showSpawn(spawn, placed.plan)
	p.warnOfMPICH(spawn, placed)
	job := s.job
	job.Placement.Policy.Torch, job.JAX, job.Stdin = false, false, nil // these are the first ranks'
	launch := p.launch(&job, placed, spawn.Attempt)
	launch.lineage, launch.beside = spawn.Position, spawn.Running
	hosts := spawn.Hosts
	for _, h := range launch.active {
		if !slices.Contains(hosts, h.Number) {
			hosts = append(hosts, h.Number)
		}
		launch.lineage.Places = append(launch.lineage.Places, slices.Index(hosts, h.Number))
	}
	step, err := launch.step()
	if err != nil {
		return supervisor.Refused{Failure: failureOf(err, event.NotStarted)}
	}
	return step
}

func (p *preparer) placeSpawn(spawn supervisor.Spawn) (placement, error) {
	s := p.session
	var programs []mapping.Program
	for _, command := range spawn.Request.Commands {
		hosts, err := p.namedHosts(command.Hosts, s.pool.Hosts()[spawn.Parent])
		if err != nil {
			return placement{}, fmt.Errorf("the host key of its MPI_Info: %w", err)
		}
		programs = append(programs, mapping.Program{Ranks: command.Ranks, Hosts: hosts, GPUEnv: mapping.GPUVariables(command.Env)})
	}
	s.pool.Forget(p.released)
	p.released = nil
	request := s.job.Placement.Joining(spawn.Running, programs)
	hosts, err := s.reach(&request)
	if err != nil {
		return placement{}, err
	}
	if request.Policy.GPUBusy == mapping.GPUBusyWait { // two jobs that wait with GPUs in hand could wait for each other
		request.Policy.GPUBusy = mapping.GPUBusyRefuse
	}
	n := &negotiation{session: s, request: request, hosts: hosts, holding: true}
	if err := n.lookAgain(); err != nil {
		return placement{}, err
	}
	placed, err := n.run()
	if err != nil {
		return placement{}, err
	}
	return placed, s.programs.admitSpawn(placed, spawn.Request.Commands)
}

// namedHosts reads a list in which a host may also go by the name that MPI_Get_processor_name gives it.
func (p *preparer) namedHosts(list string, parent *pool.Host) ([]hostfile.Host, error) {
	if list == "" {
		return nil, nil
	}
	hosts, err := hostfile.ParseList(list)
	short := func(name string) string { return strings.Split(name, ".")[0] }
	for i, given := range hosts {
		known := p.session.pool.Hosts()
		if slices.ContainsFunc(known, func(h *pool.Host) bool { return h.Name == given.Name }) {
			continue
		}
		if given.Name == "localhost" {
			hosts[i] = parent.Host
		} else if j := slices.IndexFunc(known, func(h *pool.Host) bool {
			return h.Description() != nil && short(h.Description().Machine.Name) == short(given.Name)
		}); j >= 0 {
			hosts[i] = known[j].Host
		}
	}
	return hosts, err
}

// showSpawn adds to the map, if that was shown.
func (p *preparer) showSpawn(spawn supervisor.Spawn, plan *mapping.Plan) {
	s := p.session
	for _, note := range plan.Notes {
		p.noteOnce(note)
	}
	for _, key := range spawn.Request.Ignored {
		p.noteOnce(fmt.Sprintf("MPI_Comm_spawn: ignoring the MPI_Info key %q; gorun follows host, wdir and path", key))
	}
	if s.job.Show != option.ShowRanks && (s.job.Show != option.ShowSummary || !plan.HasGPUs()) {
		return
	}
	var text bytes.Buffer
	for i, r := range plan.Ranks {
		rank := event.Rank{Number: spawn.Position.FirstRank + i, Host: plan.Hosts[r.Host].String(), Program: spawn.Request.Commands[r.Program].Args[0], GPUs: r.GPUs}
		fmt.Fprintf(&text, "gorun: spawning %v", rank)
		if !r.CPUs.IsEmpty() {
			fmt.Fprintf(&text, ", on CPUs %v", r.CPUs)
		}
		text.WriteByte('\n')
	}
	s.out.Print(text.Bytes())
}

// warnOfMPICH speaks up before a hang that is the library's. Only a request by PMI-1 has Values.
func (p *preparer) warnOfMPICH(spawn supervisor.Spawn, placed placement) {
	const cure = "MPIR_CVAR_CH4_NETMOD=ofi"
	cured := slices.Contains(p.session.setup.Env, cure) || slices.Contains(spawn.Request.Commands[0].Env, cure)
	if len(spawn.Request.Values) > 0 && placed.active()[0].Number != spawn.Parent && !cured {
		p.noteOnce("MPI_Comm_spawn: the first new rank is not on its parent's host, which makes MPICH 5.0 hang if it uses UCX; if the job stands still, add -x " + cure)
	}
}

func (p *preparer) noteOnce(note string) {
	if !slices.Contains(p.latest.plan.Notes, note) && !slices.Contains(p.noted, note) {
		p.noted = append(p.noted, note)
		p.session.out.Notef("%s", note)
	}
}
