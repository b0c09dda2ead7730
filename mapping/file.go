package mapping

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/textfile"
	"github.com/gorun-hpc/gorun/mapping/internal/mapfile"
)

// A File is a mapping file or a rankfile: settings, hosts and pinned ranks. planfmt.WriteTOML writes a mapping file.
type File struct {
	parsed mapfile.File
	policy Policy
}

// ParseFile reads a mapping file of up to hostfile.MaxFileSize bytes. name is used in messages.
func ParseFile(r io.Reader, name string) (*File, error) {
	text, err := textfile.Read(r, name)
	if err != nil {
		return nil, err
	}
	parsed, err := mapfile.Parse(text, name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	policy, err := policyOf(parsed)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &File{*parsed, policy}, nil
}

// ParseRankfile reads one of Open MPI's rankfiles, whose lines are like "rank 0=node1 slot=1:0-2". name is used in messages.
func ParseRankfile(r io.Reader, name string) (*File, error) {
	parsed, err := mapfile.ParseRankfile(r, name)
	if err != nil {
		return nil, err
	}
	return &File{parsed: *parsed}, nil
}

func policyOf(file *mapfile.File) (Policy, error) {
	s := file.Settings
	p := Policy{
		Oversubscribe: s.Oversubscribe, NoGPU: s.NoGPU, GPUShare: s.GPUShare,
		Visibility: Visibility(s.GPUVisibility), GPUIDs: GPUIDs(s.GPUIDs),
		GPUsPerRank: file.GPUsPerRank, CPUsPerRank: file.CPUsPerRank,
	}
	if s.MapBy != "" {
		if err := p.SetMapBy(s.MapBy); err != nil {
			return p, fmt.Errorf("map_by = %.60q: %w", s.MapBy, err)
		}
	}
	if s.BindTo != "" {
		if err := p.SetBindTo(s.BindTo); err != nil {
			return p, fmt.Errorf("bind_to = %.60q: %w", s.BindTo, err)
		}
	}
	return p, Policy{}.over(p).check()
}

// Decides reports whether the file decides a flag's setting, directly or through its hosts and pins.
// key is the flag's name as a TOML key, such as "bind_to".
func (f *File) Decides(key string) bool {
	hosts, pins := f.parsed.Hosts, f.parsed.Pins
	switch {
	case slices.Contains(f.parsed.Keys, key):
		return true
	case key == "np":
		return f.parsed.Size > 0
	case key == "hostfile", key == "host":
		return len(hosts) > 0 || slices.ContainsFunc(pins, mapfile.Pin.NamesHost)
	case key == "ntasks_per_node", key == "ppn", key == "npersocket":
		return f.policy.MapBy != ""
	case key == "rank_by":
		return len(pins) > 0
	case key == "bind_to", key == "cpu_set":
		return slices.ContainsFunc(pins, mapfile.Pin.BindsCPUs)
	case key == "no_gpu":
		return f.policy.GPUsPerRank > 0 || slices.ContainsFunc(pins, func(p mapfile.Pin) bool { return p.GPUs != nil })
	case key == "gpus_per_node":
		return slices.ContainsFunc(hosts, func(h mapfile.HostEntry) bool { return h.GPUs != 0 })
	}
	return false
}

// amend returns the given hosts with the file's [[host]] entries applied to them.
// If no hosts are given, the entries define the hosts.
func (f *File) amend(given []hostfile.Host) ([]*jobHost, error) {
	hosts := newJobHosts(given)
	if len(f.parsed.Hosts) == 0 {
		return hosts, nil
	}
	known := newHostIndex(hosts)
	if len(given) == 0 {
		known = make(hostIndex, f.parsed.HostCount)
	}
	for i := range f.parsed.Hosts {
		entry := &f.parsed.Hosts[i]
		matched := false
		for _, name := range entry.Names {
			targets := known[name]
			if len(given) == 0 {
				h := known.exact(name, entry.Port)
				if h == nil {
					h = &jobHost{Host: &hostfile.Host{Name: name, Port: entry.Port, Origin: entry.Origin}}
					known[name], hosts = append(known[name], h), append(hosts, h)
				}
				targets = []*jobHost{h}
			} else if entry.Port != 0 && len(targets) > 1 {
				targets = slices.DeleteFunc(slices.Clone(targets), func(h *jobHost) bool { return h.Port != entry.Port })
			}
			for _, h := range targets {
				matched = true
				if err := h.applyEntry(entry); err != nil {
					return nil, err
				}
			}
		}
		if !matched {
			return nil, fmt.Errorf("%s: %q is not among the hosts that it is to amend", entry.Origin, entry.Name)
		}
	}
	for _, h := range hosts {
		if h.entry != nil && h.MaxSlots != 0 && h.Slots > h.MaxSlots && h.entry.Slots != 0 {
			return nil, fmt.Errorf("%s: %s has slots = %d, more than max_slots = %d", h.entry.Origin, h.Host, h.Slots, h.MaxSlots)
		}
	}
	return hosts, nil
}

// applyEntry overrides the host's settings with those of a [[host]] entry. Two entries for one host must not conflict.
func (h *jobHost) applyEntry(e *mapfile.HostEntry) error {
	if earlier := h.entry; earlier != nil {
		if clash(e.Slots, earlier.Slots) || clash(e.MaxSlots, earlier.MaxSlots) || clash(e.GPUs, earlier.GPUs) ||
			clash(e.User, earlier.User) || (e.GPUOrder != nil && earlier.GPUOrder != nil) {
			return fmt.Errorf("%s gives %s another value for a key that %s sets; keep one", e.Origin, h.Host, earlier.Origin)
		}
		e = new(*e)
		e.Host, e.Slots = overlay(e.Host, earlier.Host), cmp.Or(e.Slots, earlier.Slots)
		if e.GPUOrder == nil {
			e.GPUOrder = earlier.GPUOrder
		}
	}
	merged, top := *h.Host, overlay(e.Host, *h.Host)
	merged.User, merged.Port, merged.MaxSlots, merged.GPUs = top.User, top.Port, top.MaxSlots, top.GPUs
	merged.Slots = cmp.Or(e.Slots, h.Slots)
	h.Host, h.entry = &merged, e
	return nil
}

func clash[T comparable](a, b T) bool {
	var unset T
	return a != unset && b != unset && a != b
}

// pinnedHosts returns the hosts of a file that names them only in its pins. Each has a slot for each pin.
func (f *File) pinnedHosts() []*jobHost {
	var hosts []*jobHost
	known := hostIndex{}
	for _, p := range f.parsed.Pins {
		if !p.NamesHost() {
			continue
		}
		h := known.exact(p.HostName, p.Port)
		if h == nil {
			h = &jobHost{Host: &hostfile.Host{Name: p.HostName, Port: p.Port, Origin: f.parsed.Name}}
			known[h.Name], hosts = append(known[h.Name], h), append(hosts, h)
		}
		h.Slots++
	}
	return hosts
}
