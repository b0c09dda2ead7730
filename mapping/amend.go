package mapping

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/hostfile"
)

// amend returns the sites for hosts, with the file's [[host]] entries laid over them.
// With no hosts, the entries are the hosts.
func (f *File) amend(hosts []hostfile.Host) ([]*site, error) {
	sites := newSites(hosts)
	if len(f.hosts) == 0 {
		return sites, nil
	}
	known := newDirectory(sites)
	if len(hosts) == 0 {
		known = make(directory, f.hostNames)
	}
	for i := range f.hosts {
		entry := &f.hosts[i]
		matched := false
		for _, name := range entry.names {
			targets := known[name]
			if len(hosts) == 0 {
				s := known.exact(name, entry.Port)
				if s == nil {
					s = &site{Host: &hostfile.Host{Name: name, Port: entry.Port, Origin: entry.Origin}}
					known[name], sites = append(known[name], s), append(sites, s)
				}
				targets = []*site{s}
			} else if entry.Port != 0 && len(targets) > 1 {
				targets = slices.DeleteFunc(slices.Clone(targets), func(s *site) bool { return s.Port != entry.Port })
			}
			for _, s := range targets {
				matched = true
				if err := entry.applyTo(s); err != nil {
					return nil, err
				}
			}
		}
		if !matched {
			return nil, fmt.Errorf("%s: %q is not among the hosts that it is to amend", entry.Origin, entry.Name)
		}
	}
	for _, s := range sites {
		if s.entry != nil && s.MaxSlots != 0 && s.Slots > s.MaxSlots && s.entry.Slots != 0 {
			return nil, fmt.Errorf("%s: %s has slots = %d, more than max_slots = %d", s.entry.Origin, s.Host, s.Slots, s.MaxSlots)
		}
	}
	return sites, nil
}

// applyTo lays the entry over a site.
func (e *hostEntry) applyTo(s *site) error {
	if earlier := s.entry; earlier != nil {
		if clash(e.Slots, earlier.Slots) || clash(e.MaxSlots, earlier.MaxSlots) || clash(e.GPUs, earlier.GPUs) ||
			clash(e.User, earlier.User) || (e.gpuOrder != nil && earlier.gpuOrder != nil) {
			return fmt.Errorf("%s gives %s another value for a key that %s sets; keep one", e.Origin, s.Host, earlier.Origin)
		}
		e = new(*e)
		e.Host, e.Slots = overlay(e.Host, earlier.Host), cmp.Or(e.Slots, earlier.Slots)
		if e.gpuOrder == nil {
			e.gpuOrder = earlier.gpuOrder
		}
	}
	merged := overlay(e.Host, *s.Host)
	merged.Name, merged.Origin, merged.Slots = s.Name, s.Origin, cmp.Or(e.Slots, s.Slots)
	s.Host, s.entry = &merged, e
	return nil
}

func clash[T comparable](a, b T) bool {
	var unset T
	return a != unset && b != unset && a != b
}

// pinnedHosts returns the hosts of a file that names them only in its pins. Each has a slot for each pin.
func (f *File) pinnedHosts() []*site {
	var sites []*site
	known := directory{}
	for _, p := range f.pins {
		if p.hostName == "" {
			continue
		}
		s := known.exact(p.hostName, p.port)
		if s == nil {
			s = &site{Host: &hostfile.Host{Name: p.hostName, Port: p.port, Origin: f.name}}
			known[s.Name], sites = append(known[s.Name], s), append(sites, s)
		}
		s.Slots++
	}
	return sites
}
