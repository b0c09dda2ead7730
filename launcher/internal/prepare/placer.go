package prepare

import (
	"context"
	"errors"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/codecheck"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

// A Placer places one job's ranks on a set of hosts. It is not safe for concurrent use.
type Placer struct {
	Hosts    *hostset.Set
	Programs *codecheck.Checker
	// Amend, if set, may change the description of a host before it is planned on.
	Amend func(*mapping.Node)
	// Files, if set, is shared with other jobs.
	Files *Files
	// CodeMayChange lets a job that waits for GPUs run whatever its code has become by then.
	CodeMayChange bool

	ctx     context.Context // the job's
	job     Job
	emit    event.Sink
	dryRun  bool                // it plans, but claims nothing and waits for no GPU
	leftOut map[*pool.Host]bool // hosts whose problems the user has been told of
	queue   queuePlace
	// codeBeforeWait is nil unless the job has waited for its first GPUs, and must run the code that it was given.
	codeBeforeWait *codecheck.Snapshot
}

// NewPlacer returns a Placer for a job that has its defaults. When ctx ends, so does whatever it is waiting for.
func NewPlacer(ctx context.Context, job Job, hosts *hostset.Set, events event.Sink) *Placer {
	programs := codecheck.New(ctx, hosts, codecheck.Options{
		AllowDifferent: job.AllowDifferentPrograms, Timeout: job.ConnectTimeout, ThisHost: job.Placement.ThisHost, Events: events,
	})
	return &Placer{Hosts: hosts, Programs: programs, ctx: ctx, job: job, emit: events, leftOut: map[*pool.Host]bool{}}
}

// A placement is a plan, and the agent on each of its hosts.
type placement struct {
	plan   *mapping.Plan
	hosts  []*pool.Host // parallel to the plan's; nil offline
	active []*pool.Host // those that have ranks, by node rank
}

func newPlacement(plan *mapping.Plan, hosts []*pool.Host) placement {
	active, n := make([]*pool.Host, len(hosts)), 0
	for i, planned := range plan.Hosts {
		if planned.NodeRank >= 0 {
			active[planned.NodeRank] = hosts[i]
			n++
		}
	}
	return placement{plan: plan, hosts: hosts, active: active[:n]}
}

func (p placement) activeSet() map[*pool.Host]bool {
	active := map[*pool.Host]bool{}
	for _, h := range p.active {
		active[h] = true
	}
	return active
}

// assignments returns the hosts that have ranks, each with its ranks' programs.
func (p placement) assignments() (assigned []codecheck.Assignment) {
	for i, h := range p.hosts {
		var programs []int
		for _, rank := range p.plan.Hosts[i].Ranks {
			programs = append(programs, p.plan.Ranks[rank].Program)
		}
		slices.Sort(programs)
		if programs != nil {
			assigned = append(assigned, codecheck.Assignment{Host: h, Programs: slices.Compact(programs)})
		}
	}
	return assigned
}

// DryRun returns the plan that the job would start with. It claims nothing.
func (p *Placer) DryRun() (*mapping.Plan, error) {
	p.Hosts.Setup.Programs, p.dryRun = nil, true
	placed, err := p.placeJob()
	return placed.plan, err
}

// placeJob makes the job's first plan, and reports its notes.
func (p *Placer) placeJob() (placed placement, err error) {
	switch {
	case p.job.Offline:
		request := p.job.Placement
		placed.plan, err = mapping.PlaceOffline(request, p.job.Topology)
		if mayFitOtherHosts(request, err) {
			request.ContactAll = true
			placed.plan, err = mapping.PlaceOffline(request, p.job.Topology)
		}
	case p.job.Topology != nil && p.job.Method != option.MethodLocal:
		err = errors.New("--topology stands in for discovery, so it needs --offline or --launcher local")
	default:
		placed, err = p.place(p.job.Placement)
	}
	if err != nil {
		return placement{}, err
	}
	for _, note := range placed.plan.Notes {
		p.emit(event.PlannerNote{Note: note})
	}
	return placed, nil
}

// place plans a request on live hosts, and claims what the plan gives out.
func (p *Placer) place(request mapping.Request) (placement, error) {
	request.ContactAll = contactsAll(request)
	hosts, err := p.connect(&request)
	if err != nil {
		return placement{}, err
	}
	return (&claimLoop{placer: p, request: request, hosts: hosts}).run()
}

// contactsAll reports whether every host is asked. Any of them may have the GPUs of a job that does not need them all.
func contactsAll(request mapping.Request) bool {
	return request.ContactAll || request.Policy.FiltersGPUs() && !fillsAllHosts(request)
}

// beginLogins starts the logins that placeJob will wait for. It leaves any error for placeJob to find again and report.
func (p *Placer) beginLogins() {
	if p.job.Offline || p.job.Topology != nil {
		return
	}
	request := p.job.Placement
	request.ContactAll = contactsAll(request)
	if contacts, err := request.Contacts(); err == nil {
		_, _ = p.Hosts.Add(p.ctx, contacts)
	}
}

// connect returns the agents of the request's contacts, and starts those that the pool lacks. If the request asks for
// more hosts than it needs, it is given an exclusion for each that is down or late. Any other request fails on such a host.
func (p *Placer) connect(request *mapping.Request) ([]*pool.Host, error) {
	contacts, err := request.Contacts()
	if err != nil {
		return nil, err
	}
	if !request.ContactAll && !hasSpares(*request) && request.Previous == nil {
		return p.Hosts.Connect(p.ctx, contacts)
	}
	hosts, err := p.Hosts.TryConnect(p.ctx, contacts, func(hosts []*pool.Host) bool { return p.fitsAlready(*request, hosts) })
	if err != nil {
		return nil, err
	}
	if p.job.SkipHostsLackingProgram {
		if err := p.rejectLacking(hosts); err != nil {
			return nil, err
		}
	}
	usable, unusable := hostset.Partition(hosts)
	if len(usable) == 0 {
		return nil, hostset.Refusal(hosts, (*pool.Host).Problem)
	}
	p.reportLeftOut(unusable)
	request.Exclude = excluding(request.Exclude, unusable)
	return usable, nil
}

// rejectLacking gives a problem to each usable host that cannot run the job's programs.
func (p *Placer) rejectLacking(hosts []*pool.Host) error {
	usable, _ := hostset.Partition(hosts)
	problems, err := p.Programs.Problems(nil, usable)
	for h, problem := range problems {
		h.Fail(problem)
	}
	return err
}

// excluding returns a longer list, and leaves the given one as it is.
func excluding(list []mapping.Exclusion, hosts []*pool.Host) []mapping.Exclusion {
	list = slices.Clip(list)
	for _, h := range hosts {
		list = append(list, mapping.Exclusion{Host: h.Name, Port: h.Port})
	}
	return list
}

// mayFitOtherHosts reports whether planning has failed on a host that is too small for its share of a PyTorch job.
func mayFitOtherHosts(request mapping.Request, err error) bool {
	_, isShortage := errors.AsType[*mapping.ShortageError](err)
	return isShortage && request.Policy.Torch
}

func fillsAllHosts(request mapping.Request) bool {
	unsized := func(program mapping.Program) bool { return program.Ranks == 0 }
	return len(request.Programs) == 0 || slices.ContainsFunc(request.Programs, unsized)
}

// fitsAlready reports whether the job can have its full size on the hosts that are ready.
func (p *Placer) fitsAlready(request mapping.Request, hosts []*pool.Host) bool {
	if fillsAllHosts(request) && request.Previous == nil {
		return false
	}
	usable, unusable := hostset.Partition(hosts)
	request.Exclude, request.Spares, request.MinRanks = excluding(request.Exclude, unusable), hasSpares(request), 0
	_, err := mapping.Place(request, p.nodes(usable))
	return err == nil
}

// reportLeftOut names the hosts that the job does without. It reports each host's problem only once.
func (p *Placer) reportLeftOut(hosts []*pool.Host) {
	var groups hostset.Groups[string]
	for _, h := range hosts {
		switch problem := h.Problem(); {
		case p.leftOut[h]:
		case problem.Status == 0:
			groups.Add("not ready yet; it is a spare once it is", h)
		default:
			p.leftOut[h] = true
			groups.Add(problem.Text, h)
		}
	}
	for problem, names := range groups.All {
		p.emit(event.HostsLeftOut{Hosts: names, Problem: problem})
	}
}

func (p *Placer) nodes(hosts []*pool.Host) []mapping.Node {
	nodes := make([]mapping.Node, len(hosts))
	for i, h := range hosts {
		nodes[i] = p.Node(h)
	}
	return nodes
}

// Node describes a host to the planner: its hardware, and what others are doing on it.
func (p *Placer) Node(h *pool.Host) mapping.Node {
	trusted := p.job.Method == option.MethodLocal
	if p.job.Topology != nil {
		return mapping.Node{Machine: p.job.Topology, Described: true, Trusted: trusted}
	}
	found := h.Description()
	node := mapping.Node{ID: found.BootID, Machine: found.Machine, Env: hostGPUEnv(h, p.Hosts.Granted), Trusted: trusted}
	node.GPUsGranted = p.Hosts.Granted.HasGPUsOn(found.Visibility, found.Machine, h.Name)
	node.GPUsOptional = p.job.runsOnlyHostTools()
	node = p.queue.ticket.withReservations(withUsage(node, found.Usage), found.Usage)
	if p.Amend != nil {
		p.Amend(&node)
	}
	return node
}
