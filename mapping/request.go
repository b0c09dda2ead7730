package mapping

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/internal/mapfile"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// MaxRanks is the size of the largest job.
const MaxRanks = mapfile.MaxRanks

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
	// MaxHosts, if positive, also leaves out all but that many of the first hosts that remain.
	MaxHosts int
	// GPUEnv holds the user's [GPUVariables]. On every host, ranks keep to the GPUs
	// that these name, within those that the host's Node.Env allows.
	GPUEnv map[string]string
	// ContactAll makes Contacts return every host, so that ranks can go to later hosts if the first ones are busy.
	ContactAll bool

	// Spares implies ContactAll, and gives a host no more slots than it has healthy GPUs for.
	Spares bool
	// MinRanks, if positive, implies Spares, and lets a job that does not fit shrink to that size.
	MinRanks int
	// Previous, if set, implies Spares. Its ranks keep their hosts and GPUs where they can, and the others go
	// first to hosts that had none. A program with no size of its own keeps the one that it had there.
	Previous *Plan

	joining *joining // set by Joining
}

// A Program is the part of a job that runs one command.
type Program struct {
	// Ranks is the number of its ranks. 0 fills every free slot.
	Ranks int
	// Hosts, if any, replace the request's hosts and slots for this program. Other settings are kept.
	Hosts []hostfile.Host
	// GPUEnv overrides variables of the request's GPUEnv for this program's ranks.
	GPUEnv map[string]string
}

// A Node is what the caller found on one host.
type Node struct {
	// ID names the running kernel. Nodes with the same ID draw on one pool of CPUs; GPUs are pooled by UUID.
	ID string
	// Machine is nil if nothing is known.
	Machine *topology.Machine
	// Env holds the host's own [GPUVariables].
	Env map[string]string
	// Trusted says that a declared number of GPUs is to be believed, without checking it against Machine.
	Trusted bool
	// Described says that Machine came from a file. Its GPUs then have no UUID, and it shares nothing with other nodes.
	Described bool
	// GPUsGranted says that a scheduler has given the job GPUs on the host, so that finding none there is an error.
	GPUsGranted bool
	// GPUsOptional says that the job needs no GPU, so that the host still runs its ranks if none of its GPUs works.
	GPUsOptional bool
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
// It returns an error if the request is wrong no matter what those hosts turn out to have.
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
	plan, err := p.plan(node, loadIdle)
	if !errors.Is(err, ErrGPUsBusy) || p.job.policy.GPUBusy != GPUBusyAuto || !slices.ContainsFunc(nodes, Node.hasLightUse) {
		return plan, err
	}
	// The idle GPUs are too few, so plan again with those that are nearly idle.
	p, err = r.newPlanner()
	if err != nil {
		return nil, err
	}
	return p.plan(node, loadLight)
}

// PlaceOffline plans the job without asking its hosts, and takes declared GPUs on trust.
// machine, if it is not nil, describes every host.
func PlaceOffline(r Request, machine *topology.Machine) (*Plan, error) {
	p, err := r.newPlanner()
	if err != nil {
		return nil, err
	}
	node := &Node{Machine: machine, Described: machine != nil, Trusted: true}
	return p.plan(func(int) *Node { return node }, loadIdle)
}
