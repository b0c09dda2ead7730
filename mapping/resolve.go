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
	sites    []*site
	programs []program
	pins     []*pin // indexed by rank, up to the last that is pinned; see pinOf
	fileName string
	implicit bool // no hosts were given
}

type program struct {
	ranks int
	seats []seat
}

// seat is a program's right to a site.
type seat struct {
	*site
	limit int // the slots that the program's own list gives it; 0 means all the site's
}

// site is a host while a job is being planned.
type site struct {
	*hostfile.Host            // may be the caller's, so copy it before a change
	listed         int        // the sum of the slots in programs' own lists
	entry          *hostEntry // the sum of the mapping file's entries for it, or nil
	pinned         int

	capacity int // slots, settled; 0 keeps the site out of the job
	quota    int // ranks that PerUnit puts here
	used     int

	*contact // nil until surveyed
}

func (s *site) host() hostfile.Host {
	h := *s.Host
	if h.Slots != 0 && s.listed > 0 {
		h.Slots = max(h.Slots, s.listed)
	}
	return h
}

func (s *site) gpuOrder() []gpuRef {
	if s.entry == nil {
		return nil
	}
	return s.entry.gpuOrder
}

// directory finds sites by name. Few names have more than one port.
type directory map[string][]*site

func newDirectory(sites []*site) directory {
	d := make(directory, len(sites))
	for i, s := range sites {
		if others, ok := d[s.Name]; ok {
			d[s.Name] = append(others, s)
		} else {
			d[s.Name] = sites[i : i+1 : i+1]
		}
	}
	return d
}

func (d directory) exact(name string, port int) *site {
	for _, s := range d[name] {
		if s.Port == port {
			return s
		}
	}
	return nil
}

// match also lets a missing port, on either side, stand for the only one there is.
func (d directory) match(name string, port int) *site {
	if named := d[name]; len(named) == 1 && (port == 0 || named[0].Port == 0) {
		return named[0]
	}
	return d.exact(name, port)
}

func newSites(hosts []hostfile.Host) []*site {
	storage, sites := make([]site, len(hosts)), make([]*site, len(hosts))
	for i := range hosts {
		storage[i].Host, sites[i] = &hosts[i], &storage[i]
	}
	return sites
}

func (r Request) resolve() (*job, error) {
	file := r.File
	if file == nil {
		file = &File{}
	}
	j := &job{policy: r.Policy.over(file.policy), fileName: file.name}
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
		j.seatByLists(programs, base)
	} else {
		if len(base) == 0 {
			base = file.pinnedHosts()
		}
		if j.implicit = len(base) == 0; j.implicit {
			base = newSites([]hostfile.Host{{Name: cmp.Or(r.ThisHost, "localhost")}})
		}
		j.sites = base
		seats := openSeats(base)
		for _, p := range programs {
			j.programs = append(j.programs, program{p.Ranks, seats})
		}
	}
	return j, j.resolvePins(file, r.Policy)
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

func openSeats(sites []*site) []seat {
	seats := make([]seat, len(sites))
	for i, s := range sites {
		seats[i].site = s
	}
	return seats
}

// seatByLists handles programs that have hosts of their own. The others use base or, without one, all the lists.
func (j *job) seatByLists(programs []Program, base []*site) {
	known, inJob := newDirectory(base), directory{}
	enter := func(s *site) *site {
		if same := inJob.exact(s.Name, s.Port); same != nil {
			if s.Slots != hostfile.None {
				same.Slots = s.Slots
			}
			return same
		}
		inJob[s.Name], j.sites = append(inJob[s.Name], s), append(j.sites, s)
		return s
	}
	var baseSeats []seat
	for _, p := range programs {
		var seats []seat
		for _, h := range p.Hosts {
			if h.Slots != hostfile.None {
				s := enter(listedSite(h, known.match(h.Name, h.Port)))
				s.listed += h.Slots
				seats = append(seats, seat{s, h.Slots})
			}
		}
		if len(p.Hosts) == 0 && baseSeats == nil {
			for _, s := range base {
				own := *s
				own.Host = new(*s.Host)
				baseSeats = append(baseSeats, seat{site: enter(&own)})
			}
		}
		j.programs = append(j.programs, program{p.Ranks, seats})
	}
	if len(base) == 0 {
		baseSeats = openSeats(j.sites)
	}
	for i, p := range programs {
		if len(p.Hosts) == 0 {
			j.programs[i].seats = baseSeats
		}
	}
}

// listedSite makes the site for an item of a program's list, with the settings that the files give that host.
func listedSite(h hostfile.Host, inFile *site) *site {
	s := &site{Host: &h}
	if h.Slots != 0 {
		s.Slots = hostfile.None // they are counted in listed
	}
	if inFile != nil {
		h, s.entry = overlay(h, *inFile.Host), inFile.entry
	}
	return s
}

// overlay returns top, with those of under's settings, other than slots, that top lacks.
func overlay(top, under hostfile.Host) hostfile.Host {
	top.User = cmp.Or(top.User, under.User)
	top.Port = cmp.Or(top.Port, under.Port)
	top.MaxSlots = cmp.Or(top.MaxSlots, under.MaxSlots)
	top.GPUs = cmp.Or(top.GPUs, under.GPUs)
	return top
}

// declaredGPUs is a site's GPUs field, as the policy overrides it.
func (j *job) declaredGPUs(s *site) int {
	if s.GPUs == hostfile.None {
		return s.GPUs
	}
	return cmp.Or(j.policy.GPUsPerNode, s.GPUs)
}

// sized reports whether every program has a number of ranks.
func (j *job) sized() bool {
	return !slices.ContainsFunc(j.programs, func(p program) bool { return p.ranks == 0 })
}
