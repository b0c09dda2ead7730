package mapping

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A GPUFilter limits a job to some kinds of GPU. The others count as excluded. The zero value admits all.
type GPUFilter struct {
	// Memory is the least that a GPU must have in all, in bytes.
	Memory int64
	// Model must be part of a GPU's name, in either case.
	Model string
}

// SetMemory reads a value of --gpu-memory. G and GB are decimal, because every card has at least as many of those as its
// maker advertises, while a "24 GB" card may report only 22.5 GiB.
func (f *GPUFilter) SetMemory(value string) error {
	parts := regexp.MustCompile(`^(\d{1,7}(?:\.\d+)?) ?([MGT]I?)B?$`).FindStringSubmatch(strings.ToUpper(strings.TrimSpace(value)))
	if parts == nil {
		return errors.New("want a size with its unit, such as 40G, 24GiB or 8000M")
	}
	units := map[string]float64{"M": 1e6, "G": 1e9, "T": 1e12, "MI": 1 << 20, "GI": 1 << 30, "TI": 1 << 40}
	number, _ := strconv.ParseFloat(parts[1], 64) // the pattern admits only numbers
	f.Memory = int64(min(number*units[parts[2]], 1<<60))
	return nil
}

// admits reports whether a GPU passes. A card that gorun shows as "80 GiB" passes for that size, although it may have 79.6.
func (f GPUFilter) admits(g topology.GPU) bool {
	largeEnough := g.Memory >= f.Memory || text.Size(g.Memory) == text.Size(f.Memory)
	return largeEnough && strings.Contains(strings.ToLower(g.Name), strings.ToLower(f.Model))
}

// flags names the flags that made the filter, for a message.
func (f GPUFilter) flags() string {
	var flags []string
	if f.Model != "" {
		flags = append(flags, fmt.Sprintf("--gpu-model %q", f.Model))
	}
	if f.Memory > 0 {
		flags = append(flags, "--gpu-memory of "+text.Size(f.Memory))
	}
	return strings.Join(flags, " and ")
}

// FiltersGPUs reports whether ranks are limited to some kinds of GPU. Any host may then turn out to be of no use.
func (p Policy) FiltersGPUs() bool { return p.GPUFilter != GPUFilter{} && !p.NoGPU }

// checkFilter returns an error that lists the kinds of GPU that the hosts have, if none of those passes the filter.
func (s *surveyor) checkFilter() error {
	filter := s.job.policy.GPUFilter
	var kinds []string
	for _, h := range s.contacts {
		if len(h.usable.gpus) > 0 {
			return nil
		}
		if h.Machine == nil {
			continue
		}
		for _, g := range h.Machine.GPUs {
			if g.Fault != "" && g.Name == "" { // a lost card cannot say what it is
				continue
			}
			if filter.admits(g) {
				return nil // it is kept from the job for another reason, which a later step gives
			}
			if kind := fmt.Sprintf("%q with %s", g.Name, text.Size(g.Memory)); !slices.Contains(kinds, kind) {
				kinds = append(kinds, kind)
			}
		}
	}
	if kinds == nil {
		return fmt.Errorf("no GPU matches %s, as the job's hosts have none", filter.flags())
	}
	return fmt.Errorf("no GPU matches %s; the job's hosts have %s", filter.flags(), text.List(kinds))
}
