// Package mapping decides which host, GPUs, CPUs and NIC each rank of a job gets.
//
// It does no I/O, so a dry run is exact: [Request.Contacts] says which hosts to look at,
// and [Place] turns what was found on them into a [Plan].
package mapping

import (
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// MaxRanks is the size of the largest job.
const MaxRanks = 1_000_000

// A Request is what a user asks for. The zero value, with ThisHost set, fills this machine.
type Request struct {
	// Hosts come from a hostfile or a scheduler.
	Hosts []hostfile.Host
	// File, if set, amends Hosts, or supplies them, and pins ranks.
	File *File
	// Programs take consecutive ranks. None is the same as one with no settings.
	Programs []Program
	// Policy overrides the settings of File.
	Policy Policy
	// ThisHost names the machine that runs the job when no hosts are given.
	ThisHost string
	// Exclude leaves out hosts and GPUs.
	Exclude []Exclusion
	// GPUEnv holds the user's [GPUVariables]. On every host, ranks keep to the GPUs
	// that these name, within those that the host's Node.Env allows.
	GPUEnv map[string]string
	// ContactAll makes every host a contact, so that ranks can go to later ones where the first are busy.
	ContactAll bool

	// Spares implies ContactAll, and gives a host no more slots than it has healthy GPUs for.
	Spares bool
	// MinRanks, if positive, implies Spares, and lets a job that does not fit shrink to that size.
	MinRanks int
	// Previous, if set, implies Spares. Its ranks keep their hosts and GPUs where they can, and the others go
	// first to hosts that had none. A program with no size of its own keeps the one that it had there.
	Previous *Plan

	joining *joining
}

// A Program is the part of a job that runs one command.
type Program struct {
	// Ranks is how many it has. 0 fills every free slot.
	Ranks int
	// Hosts, if any, replace the request's hosts and slots for this program. Other settings are kept.
	Hosts []hostfile.Host
	// GPUEnv is laid over the request's, for this program's ranks.
	GPUEnv map[string]string
}

// A Node is what was learnt of one host.
type Node struct {
	// ID names the running kernel. Nodes with the same ID draw on one pool of CPUs; GPUs are pooled by UUID.
	ID string
	// Machine is nil if nothing is known.
	Machine *topology.Machine
	// Env holds the host's own [GPUVariables].
	Env map[string]string
	// Trusted takes a declared number of GPUs on trust, without looking for them.
	Trusted bool
	// Described says that Machine came from a file. Its GPUs then have no UUID, and it is in no pool.
	Described bool
	// Use is what each of Machine's GPUs is doing. It may be empty.
	Use []topology.Use
	// Claims are what other jobs hold.
	Claims []Claim
}

// AssignsGPUs reports whether ranks may be given GPUs. If not, [Place] need not be told of any.
func (r Request) AssignsGPUs() bool {
	var base Policy
	if r.File != nil {
		base = r.File.policy
	}
	return !r.Policy.over(base).NoGPU
}

// AllHosts returns every host of the request that is not excluded, whether or not it would get a rank.
func (r Request) AllHosts() ([]hostfile.Host, error) {
	j, err := r.resolve()
	if err != nil {
		return nil, err
	}
	return hostsOf(without(j.hosts, func(h *jobHost) bool { return h.excluded })), nil
}

// Contacts returns the hosts that [Place] needs to know about, which leaves out those that certainly get no rank.
// It fails on what is wrong whatever those hosts turn out to have.
func (r Request) Contacts() ([]hostfile.Host, error) {
	p, err := r.newPlanner()
	if err != nil {
		return nil, err
	}
	return hostsOf(p.contacts), nil
}

func hostsOf(hosts []*jobHost) []hostfile.Host {
	list := make([]hostfile.Host, len(hosts))
	for i, h := range hosts {
		list[i] = h.settings()
	}
	return list
}

// Place plans the job. nodes[i] describes the i-th of r.Contacts().
func Place(r Request, nodes []Node) (*Plan, error) {
	p, err := r.newPlanner()
	if err != nil {
		return nil, err
	}
	if len(nodes) != len(p.contacts) {
		return nil, fmt.Errorf("the request has %d hosts to contact, but %d nodes were given", len(p.contacts), len(nodes))
	}
	node := func(i int) *Node { return &nodes[i] }
	plan, err := p.place(node)
	if !errors.Is(err, ErrGPUsBusy) || p.policy.GPUBusy != GPUBusyAuto || !p.hasLightUse() {
		return plan, err
	}
	// The idle GPUs are too few, so plan again with those that are nearly idle.
	if p, err = r.newPlanner(); err != nil {
		return nil, err
	}
	p.acceptLight = true
	return p.place(node)
}

// PlaceOffline plans the job without asking its hosts, and takes declared GPUs on trust.
// machine, if it is not nil, describes every host.
func PlaceOffline(r Request, machine *topology.Machine) (*Plan, error) {
	p, err := r.newPlanner()
	if err != nil {
		return nil, err
	}
	node := &Node{Machine: machine, Described: machine != nil, Trusted: true}
	return p.place(func(int) *Node { return node })
}

func (r Request) newPlanner() (*planner, error) {
	j, err := r.resolve()
	if err != nil {
		return nil, err
	}
	p := &planner{job: j, unbound: map[*jobHost]string{}}
	p.contacts, p.places, err = j.contacts()
	return p, err
}

func (p *planner) place(node func(contact int) *Node) (*Plan, error) {
	p.plan = &Plan{Hosts: make([]Host, len(p.contacts))}
	if err := p.survey(node); err != nil {
		return nil, err
	}
	for _, step := range []func() error{p.numberRanks, p.assignGPUs, p.showGPUs, p.bind, p.confine, p.claimGPUs, p.dropRunning} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	p.plan.Notes = append(p.notes.lines(), p.jobNotes...)
	return p.plan, nil
}
