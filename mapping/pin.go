package mapping

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/internal/mapfile"
)

// A pin fixes the host, GPUs, CPUs or NIC of one rank. What it leaves unset is chosen as for any other rank.
type pin struct {
	mapfile.Pin
	host *jobHost // the host that HostName names, or nil
}

func (p *pin) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: rank %d: %w", p.Origin, p.Rank, fmt.Errorf(format, args...))
}

// beyond returns the error for a pin whose rank a job of the given size does not have.
func (p *pin) beyond(size int) error {
	return p.errorf("pinned beyond the job's size of %s, numbered from 0", text.Plural(size, "rank"))
}

// bindsCPUs may be called on nil.
func (p *pin) bindsCPUs() bool { return p != nil && p.BindsCPUs() }

// A pinTable is indexed by rank, up to the last rank that is pinned. Ranks that are not pinned have nil.
type pinTable []*pin

// of returns a rank's pin, or nil.
func (t pinTable) of(rank int) *pin {
	if rank < len(t) {
		return t[rank]
	}
	return nil
}

func (t pinTable) hasGPUs(rank int) bool { return t.of(rank) != nil && t.of(rank).GPUs != nil }

// hostOf returns the host that a rank is pinned to, or nil.
func (t pinTable) hostOf(rank int) *jobHost {
	if p := t.of(rank); p != nil {
		return p.host
	}
	return nil
}

// resolvePins copies the file's pins, without the settings that flags override, and finds their hosts.
func (j *job) resolvePins(file *mapfile.File, flags Policy) error {
	if len(file.Pins) == 0 {
		return nil
	}
	if j.policy.RankBy != "" {
		return fmt.Errorf("%s pins ranks by their numbers, which --rank-by would change; leave one out", file.Name)
	}
	hosts := newHostIndex(j.hosts)
	pins, size := make([]pin, len(file.Pins)), j.askedRanks()
	for i, p := range file.Pins {
		pins[i].Pin = p
	}
	j.fromRankfile = file.IsRankfile
	if file.IsRankfile && j.sized() { // mpirun leaves the later lines unused
		pins = slices.DeleteFunc(pins, func(p pin) bool { return p.Rank >= size })
		if len(pins) == 0 {
			return nil
		}
	}
	j.pins = make([]*pin, pins[len(pins)-1].Rank+1)
	for i := range pins {
		p := &pins[i]
		if j.policy.NoGPU {
			p.GPUs = nil
		}
		if flags.BindTo == BindNone {
			p.CPUs, p.Cores = nil, nil
		}
		if p.Relative {
			index, _ := strconv.Atoi(p.HostName[len("+n"):])
			if index >= len(j.hosts) {
				return p.errorf("%s: the job has only %s, numbered from 0", p.HostName, text.Plural(len(j.hosts), "host"))
			}
			p.HostName, p.Port = j.hosts[index].Name, j.hosts[index].Port
		}
		if p.HostName != "" {
			p.host = hosts.match(p.HostName, p.Port)
			switch {
			case p.host == nil && len(hosts[p.HostName]) > 0:
				return p.errorf("say with port = N which of the job's hosts named %s is meant", p.HostName)
			case p.host == nil:
				return p.errorf("%q is not one of the job's hosts", p.HostName)
			}
			p.host.pinned++
		}
		j.pins[p.Rank] = p
	}
	if !j.sized() {
		return nil
	}
	if last := j.pins[len(j.pins)-1]; last.Rank >= size {
		return last.beyond(size)
	}
	return nil
}

// pinSource names the kind of file that the pins come from, for messages.
func (j *job) pinSource() string {
	if j.fromRankfile {
		return "the rankfile"
	}
	return "the mapping file"
}
