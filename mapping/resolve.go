package mapping

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
)

// A job is a request whose sources (flags, mapping file, hostfile) have been merged. Every step of planning reads it.
type job struct {
	policy   Policy // with its defaults filled in
	hosts    []*jobHost
	programs []program
	implicit bool // no hosts were given, so the job runs on this machine
	notes    notes

	pins         pinTable
	fileName     string // of the mapping file or rankfile
	fromRankfile bool   // the pins come from a rankfile

	// These are the request's fields, with what one implies for another applied.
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

// hostSlots is the share of one host's slots that a program may use.
type hostSlots struct {
	*jobHost
	limit int // the slots that the program's own list gives it; 0 means all the host's
}

// resolve merges the request's sources into a job, and checks all that can be checked without the hosts.
func (r Request) resolve() (*job, error) {
	file := r.File
	if file == nil {
		file = &File{}
	}
	j := &job{policy: r.Policy.over(file.policy), fileName: file.parsed.Name, minRanks: max(r.MinRanks, 0), previous: r.Previous}
	j.notes.hosts = map[string]*text.HostList{}
	j.spares = r.Spares || r.MinRanks > 0 || r.Previous != nil
	j.contactAll = r.ContactAll || j.spares || j.policy.FiltersGPUs()
	if err := j.policy.check(); err != nil {
		return nil, err
	}
	programs, err := r.sizedPrograms(file.parsed.Size)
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
		j.implicit = len(base) == 0
		if j.implicit {
			base = newJobHosts([]hostfile.Host{{Name: cmp.Or(r.ThisHost, "localhost")}})
		}
		j.hosts = base
		candidates := allSlotsOf(base)
		for _, p := range programs {
			j.programs = append(j.programs, program{ranks: p.Ranks, hosts: candidates})
		}
	}
	selections := newSelections(r.GPUEnv)
	selections.attach(j.programs, programs)
	if err := j.resolvePins(&file.parsed, r.Policy); err != nil {
		return nil, err
	}
	if err := j.join(r.joining, selections); err != nil {
		return nil, err
	}
	return j, j.exclude(r.Exclude, r.MaxHosts, r.ThisHost)
}

// sizedPrograms returns the programs. If a mapping file sets the job's size, the last program that has no number of
// ranks gets those that the others leave.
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
		total += p.Ranks
		if p.Ranks == 0 {
			open = i
		}
	}
	if open >= 0 && size > 0 {
		if size <= total {
			return nil, fmt.Errorf("%s: size = %d leaves no rank for program %d; give it -n", r.File.parsed.Name, size, open+1)
		}
		programs[open].Ranks = size - total
	}
	return programs, nil
}

func allSlotsOf(hosts []*jobHost) []hostSlots {
	candidates := make([]hostSlots, len(hosts))
	for i, h := range hosts {
		candidates[i].jobHost = h
	}
	return candidates
}

// useOwnLists sets the hosts and programs of a job in which some programs have host lists of their own.
// The other programs use the base hosts or, if there are none, the hosts of all the lists.
func (j *job) useOwnLists(programs []Program, base []*jobHost) {
	known, inJob := newHostIndex(base), hostIndex{}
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
		var candidates []hostSlots
		for _, given := range p.Hosts {
			if given.Slots != hostfile.None {
				h := enter(listedHost(given, known.match(given.Name, given.Port)))
				h.listed += given.Slots
				candidates = append(candidates, hostSlots{h, given.Slots})
			}
		}
		if len(p.Hosts) == 0 && baseHosts == nil {
			for _, h := range base {
				own := *h
				own.Host = new(*h.Host)
				baseHosts = append(baseHosts, hostSlots{jobHost: enter(&own)})
			}
		}
		j.programs = append(j.programs, program{ranks: p.Ranks, hosts: candidates})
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

// overlay returns top with its unset fields taken from under, except for Slots.
func overlay(top, under hostfile.Host) hostfile.Host {
	top.User = cmp.Or(top.User, under.User)
	top.Port = cmp.Or(top.Port, under.Port)
	top.MaxSlots = cmp.Or(top.MaxSlots, under.MaxSlots)
	top.GPUs = cmp.Or(top.GPUs, under.GPUs)
	return top
}

// declaredGPUs returns a host's GPUs field, or the policy's GPUsPerNode if that overrides it.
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

// askedRanks returns the sum of the programs' numbers of ranks, which is the job's size if it is sized.
func (j *job) askedRanks() (total int) {
	for _, p := range j.programs {
		total += p.ranks
	}
	return total
}

// oversubscribes reports whether a host may get more ranks than it has slots.
func (j *job) oversubscribes() bool { return j.policy.Oversubscribe || j.implicit }
