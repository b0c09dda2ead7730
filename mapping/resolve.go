package mapping

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/hostfile"
)

// job is a request whose layers (flags, mapping file, hostfile) have been merged.
type job struct {
	policy   Policy
	hosts    []*jobHost
	programs []program
	pins     []*pin // indexed by rank, up to the last that is pinned; see pinOf
	fileName string
	implicit bool // no hosts were given
	notes    notes

	fromRankfile bool // the pins are

	contactAll, spares bool
	minRanks           int
	previous           *Plan
	joining            *joining
}

type program struct {
	ranks     int
	hosts     []hostSlots // programs without a list of their own share one slice
	selection *selection
}

// hostSlots is the slots that a program may use on one host.
type hostSlots struct {
	*jobHost
	limit int // the slots that the program's own list gives it; 0 means all the host's
}

// jobHost is a host while a job is being planned.
type jobHost struct {
	*hostfile.Host            // may be the caller's, so copy it before a change
	listed         int        // the sum of the slots in programs' own lists
	entry          *hostEntry // the sum of the mapping file's entries for it, or nil
	pinned         int
	excluded       bool
	excludedGPUs   []int
	selections     []*selection // those of the programs that may run here, once each
	hadRanks       bool         // in the previous plan
	formerGPUs     []int        // those that the previous plan gave out

	capacity int // slots, settled; 0 keeps the host out of the job
	quota    int // ranks that PerUnit puts here
	used     int

	*hostSurvey // nil until surveyed
}

func (h *jobHost) settings() hostfile.Host {
	given := *h.Host
	if given.Slots != 0 && h.listed > 0 {
		given.Slots = max(given.Slots, h.listed)
	}
	return given
}

func (h *jobHost) gpuOrder() []gpuRef {
	if h.entry == nil {
		return nil
	}
	return h.entry.gpuOrder
}

// directory finds hosts by name. Few names have more than one port.
type directory map[string][]*jobHost

func newDirectory(hosts []*jobHost) directory {
	d := make(directory, len(hosts))
	for i, h := range hosts {
		if others, ok := d[h.Name]; ok {
			d[h.Name] = append(others, h)
		} else {
			d[h.Name] = hosts[i : i+1 : i+1]
		}
	}
	return d
}

func (d directory) exact(name string, port int) *jobHost {
	for _, h := range d[name] {
		if h.Port == port {
			return h
		}
	}
	return nil
}

// match also lets a missing port, on either side, stand for the only one there is.
func (d directory) match(name string, port int) *jobHost {
	if named := d[name]; len(named) == 1 && (port == 0 || named[0].Port == 0) {
		return named[0]
	}
	return d.exact(name, port)
}

func newJobHosts(given []hostfile.Host) []*jobHost {
	storage, hosts := make([]jobHost, len(given)), make([]*jobHost, len(given))
	for i := range given {
		storage[i].Host, hosts[i] = &given[i], &storage[i]
	}
	return hosts
}

func (r Request) resolve() (*job, error) {
	file := r.File
	if file == nil {
		file = &File{}
	}
	j := &job{policy: r.Policy.over(file.policy), fileName: file.name, minRanks: max(r.MinRanks, 0), previous: r.Previous}
	j.spares = r.Spares || r.MinRanks > 0 || r.Previous != nil
	j.contactAll = r.ContactAll || j.spares
	if err := j.policy.check(); err != nil {
		return nil, err
	}
	programs, err := r.sizedPrograms(file.size)
	if err != nil {
		return nil, err
	}
	base, err := file.amend(r.Hosts)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(programs, func(p Program) bool { return len(p.Hosts) > 0 }) {
		j.useOwnLists(programs, base)
	} else {
		if len(base) == 0 {
			base = file.pinnedHosts()
		}
		if j.implicit = len(base) == 0; j.implicit {
			base = newJobHosts([]hostfile.Host{{Name: cmp.Or(r.ThisHost, "localhost")}})
		}
		j.hosts = base
		offered := allSlotsOf(base)
		for _, p := range programs {
			j.programs = append(j.programs, program{ranks: p.Ranks, hosts: offered})
		}
	}
	selections := newSelections(r.GPUEnv)
	selections.attach(j.programs, programs)
	if err := j.resolvePins(file, r.Policy); err != nil {
		return nil, err
	}
	if err := j.join(r.joining, selections); err != nil {
		return nil, err
	}
	return j, j.exclude(r.Exclude)
}

// sizedPrograms gives what a mapping file's size leaves over to the last program with no count of its own.
func (r Request) sizedPrograms(size int) ([]Program, error) {
	programs := slices.Clone(r.Programs)
	if len(programs) == 0 {
		programs = []Program{{}}
	}
	total, open := 0, -1
	for i, p := range programs {
		if p.Ranks < 0 || p.Ranks > MaxRanks-total {
			return nil, fmt.Errorf("%d ranks: the limit for a job is from 1 to %d", p.Ranks, MaxRanks)
		}
		if total += p.Ranks; p.Ranks == 0 {
			open = i
		}
	}
	if open >= 0 && size > 0 {
		if size <= total {
			return nil, fmt.Errorf("%s: size = %d leaves no rank for program %d; give it -n", r.File.name, size, open+1)
		}
		programs[open].Ranks = size - total
	}
	return programs, nil
}

func allSlotsOf(hosts []*jobHost) []hostSlots {
	offered := make([]hostSlots, len(hosts))
	for i, h := range hosts {
		offered[i].jobHost = h
	}
	return offered
}

// useOwnLists handles programs that have hosts of their own. The others use base or, without one, all the lists.
func (j *job) useOwnLists(programs []Program, base []*jobHost) {
	known, inJob := newDirectory(base), directory{}
	enter := func(h *jobHost) *jobHost {
		if same := inJob.exact(h.Name, h.Port); same != nil {
			if h.Slots != hostfile.None {
				same.Slots = h.Slots
			}
			return same
		}
		inJob[h.Name], j.hosts = append(inJob[h.Name], h), append(j.hosts, h)
		return h
	}
	var baseHosts []hostSlots
	for _, p := range programs {
		var offered []hostSlots
		for _, given := range p.Hosts {
			if given.Slots != hostfile.None {
				h := enter(listedHost(given, known.match(given.Name, given.Port)))
				h.listed += given.Slots
				offered = append(offered, hostSlots{h, given.Slots})
			}
		}
		if len(p.Hosts) == 0 && baseHosts == nil {
			for _, h := range base {
				own := *h
				own.Host = new(*h.Host)
				baseHosts = append(baseHosts, hostSlots{jobHost: enter(&own)})
			}
		}
		j.programs = append(j.programs, program{ranks: p.Ranks, hosts: offered})
	}
	if len(base) == 0 {
		baseHosts = allSlotsOf(j.hosts)
	}
	for i, p := range programs {
		if len(p.Hosts) == 0 {
			j.programs[i].hosts = baseHosts
		}
	}
}

// listedHost makes the host for an item of a program's list, with the settings that the files give that host.
func listedHost(given hostfile.Host, inFile *jobHost) *jobHost {
	h := &jobHost{Host: &given}
	if given.Slots != 0 {
		h.Slots = hostfile.None // they are counted in listed
	}
	if inFile != nil {
		given, h.entry = overlay(given, *inFile.Host), inFile.entry
	}
	return h
}

// overlay returns top, with those of under's settings, other than slots, that top lacks.
func overlay(top, under hostfile.Host) hostfile.Host {
	top.User = cmp.Or(top.User, under.User)
	top.Port = cmp.Or(top.Port, under.Port)
	top.MaxSlots = cmp.Or(top.MaxSlots, under.MaxSlots)
	top.GPUs = cmp.Or(top.GPUs, under.GPUs)
	return top
}

// declaredGPUs is a host's GPUs field, as the policy overrides it.
func (j *job) declaredGPUs(h *jobHost) int {
	if h.GPUs == hostfile.None {
		return h.GPUs
	}
	return cmp.Or(j.policy.GPUsPerNode, h.GPUs)
}

// sized reports whether every program has a number of ranks.
func (j *job) sized() bool {
	return !slices.ContainsFunc(j.programs, func(p program) bool { return p.ranks == 0 })
}
