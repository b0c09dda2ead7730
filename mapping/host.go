package mapping

import (
	"cmp"
	"slices"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/internal/mapfile"
)

// A jobHost is a host while a job is being planned. Its fields are grouped by the step that sets them.
type jobHost struct {
	// Set when the request is resolved.
	*hostfile.Host                    // may belong to the caller, so copy it before a change
	entry          *mapfile.HostEntry // the mapping file's entries for it, merged, or nil
	listed         int                // the sum of the slots that programs' own lists give it
	pinned         int                // the number of ranks that are pinned to it
	excludedGPUs   []int
	selections     []*selection // those of the programs that may run here, once each
	excluded       bool

	// Set by newReplanner. In a joining request, formerGPUs are those of the running ranks.
	hadRanks   bool  // in the previous plan
	formerGPUs []int // the indexes of the GPUs that the previous plan gave out

	// Set by the surveyor. Before that, chooseContacts sets capacity and quota to estimates.
	*hostSurvey     // nil for a host that is not contacted
	capacity    int // its slots; 0 keeps the host out of the job
	quota       int // the number of ranks that the policy's PerUnit puts here

	// Set by the distributor or the replanner.
	used int // the number of ranks that it has been given
}

// settings returns the host as the caller of the package sees it.
func (h *jobHost) settings() hostfile.Host {
	given := *h.Host
	if given.Slots != 0 && h.listed > 0 {
		given.Slots = max(given.Slots, h.listed)
	}
	return given
}

func (h *jobHost) gpuOrder() []mapfile.GPURef {
	if h.entry == nil {
		return nil
	}
	return h.entry.GPUOrder
}

func (h *jobHost) setCapacity(slots int) {
	h.capacity = min(max(slots, h.listed), h.maxRanks())
}

// maxRanks returns the most ranks that the host takes when it is oversubscribed.
func (h *jobHost) maxRanks() int { return cmp.Or(h.MaxSlots, MaxRanks) }

func newJobHosts(given []hostfile.Host) []*jobHost {
	storage, hosts := make([]jobHost, len(given)), make([]*jobHost, len(given))
	for i := range given {
		storage[i].Host, hosts[i] = &given[i], &storage[i]
	}
	return hosts
}

// without returns the hosts for which drop is false. It copies the list only if it drops some.
func without(hosts []*jobHost, drop func(*jobHost) bool) []*jobHost {
	if !slices.ContainsFunc(hosts, drop) {
		return hosts
	}
	return slices.DeleteFunc(slices.Clone(hosts), drop)
}

// A hostIndex finds hosts by name. Hosts that share a name differ in their ports.
type hostIndex map[string][]*jobHost

func newHostIndex(hosts []*jobHost) hostIndex {
	d := make(hostIndex, len(hosts))
	for i, h := range hosts {
		if others, ok := d[h.Name]; ok {
			d[h.Name] = append(others, h)
		} else {
			d[h.Name] = hosts[i : i+1 : i+1]
		}
	}
	return d
}

func (d hostIndex) exact(name string, port int) *jobHost {
	for _, h := range d[name] {
		if h.Port == port {
			return h
		}
	}
	return nil
}

// match is like exact, but if only one host has the name, then a port that is missing on either side matches.
func (d hostIndex) match(name string, port int) *jobHost {
	if named := d[name]; len(named) == 1 && (port == 0 || named[0].Port == 0) {
		return named[0]
	}
	return d.exact(name, port)
}
