package mapping

import (
	"encoding/binary"
	"fmt"
	"iter"
	"slices"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/internal/corelist"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A binder gives ranks their CPUs and NICs, once they have their GPUs.
type binder struct {
	job      *job
	hosts    []*jobHost // those that have ranks
	ranks    []Rank     // the plan's
	plan     *Plan      // in whose Hosts the binder records the CPUs that the job claims
	domains  *domainCache
	warnings map[*jobHost]string // each host's latest warning, which an identical host gets too
}

// bind binds the ranks, one pool of CPUs at a time.
func (b *binder) bind() error {
	mode := b.bindMode()
	type layout struct {
		machine *topology.Machine
		ranks   string
	}
	bound := map[layout]*jobHost{} // a dry run can have a million ranks, so identical hosts are bound once
	var pattern []byte
	for pool := range b.cpuPools() {
		h := pool[0]
		if len(pool) == 1 && b.job.pins == nil && (h.Described || h.Machine == nil) {
			pattern = b.appendGPUPattern(pattern[:0], h)
			if same := bound[layout{h.Machine, string(pattern)}]; same != nil {
				b.copyBinding(h, same)
				continue
			}
			bound[layout{h.Machine, string(pattern)}] = h
		}
		if err := b.bindPool(pool, mode); err != nil {
			return err
		}
		for _, h := range pool {
			b.assignNICs(h)
		}
	}
	b.confine()
	return nil
}

// bindMode returns the binding that the policy comes to for this job.
func (b *binder) bindMode() BindTo {
	switch policy := b.job.policy; {
	case policy.BindTo == BindNone:
		return BindNone
	case policy.CPUsPerRank > 0 && policy.countsThreads():
		return BindHWThread
	case policy.CPUsPerRank > 0:
		return BindCore
	case policy.BindTo != BindAuto || b.plan.HasGPUs():
		return policy.BindTo
	case policy.withinHost(), policy.MapBy == MapByHWThread:
		return BindTo(policy.MapBy)
	}
	return BindNone
}

// cpuPools groups the hosts that are the same machine and are allowed the same CPUs. Their ranks divide those CPUs.
func (b *binder) cpuPools() iter.Seq[[]*jobHost] {
	live := func(h *jobHost) bool { return h.ID != "" && !h.Described && h.Machine != nil }
	key := func(h *jobHost) [2]string { return [2]string{h.ID, h.Machine.CPUs.String()} }
	pools := map[[2]string][]*jobHost{}
	for _, h := range b.hosts {
		if live(h) {
			pools[key(h)] = append(pools[key(h)], h)
		}
	}
	return func(yield func([]*jobHost) bool) {
		for i, h := range b.hosts {
			pool := b.hosts[i : i+1]
			if live(h) {
				pool = pools[key(h)]
			}
			if pool[0] == h && !yield(pool) {
				return
			}
		}
	}
}

// appendGPUPattern appends bytes that are equal for two hosts if their ranks have the same GPUs.
func (b *binder) appendGPUPattern(pattern []byte, h *jobHost) []byte {
	for _, rank := range h.ranks {
		for _, g := range b.ranks[rank].GPUs {
			pattern = binary.AppendUvarint(pattern, uint64(g.Index)+1)
		}
		pattern = append(pattern, 0)
		if b.job.policy.RankBy != "" {
			pattern = binary.AppendUvarint(pattern, uint64(b.ranks[rank].Program))
		}
	}
	return pattern
}

func (b *binder) copyBinding(to, from *jobHost) {
	for local, rank := range to.ranks {
		r, model := &b.ranks[rank], &b.ranks[from.ranks[local]]
		r.CPUs, r.NUMA, r.NIC = model.CPUs, model.NUMA, model.NIC
	}
	if warning := b.warnings[from]; warning != "" {
		b.warn([]*jobHost{to}, warning)
	}
}

// A bindRequest is a rank that is to be bound, and the CPUs that are near it. If near is empty, any CPU will do.
type bindRequest struct {
	rank *Rank
	near topology.CPUSet
}

func (b *binder) bindPool(pool []*jobHost, mode BindTo) error {
	m := pool[0].Machine
	if mode == BindNone && b.job.pins == nil {
		return nil
	}
	requests, pinned, err := b.bindPinned(pool)
	if err != nil {
		return err
	}
	switch {
	case mode == BindNone || len(requests) == 0:
	case m == nil || len(m.Cores) == 0:
		if mode != BindAuto {
			b.noteUnknownCPUs(pool...)
		}
	case isDomain(string(mode)):
		if err := b.domains.check(pool[0], string(mode)); err != nil {
			return err
		}
		bindToDomains(requests, b.domains.of(m, string(mode)), cacheLevel(string(mode)) > 0)
	default:
		err = b.bindToCores(pool, requests, pinned, mode)
	}
	for _, h := range pool {
		if m != nil && !h.Described {
			b.claimCPUs(h, mode, !b.claimedCPUs(pool).IsEmpty())
		}
		for _, rank := range h.ranks {
			if r := &b.ranks[rank]; m != nil && !r.CPUs.IsEmpty() {
				r.NUMA = m.NUMANodesOf(r.CPUs)
			}
		}
	}
	return err
}

func (b *binder) noteUnknownCPUs(pool ...*jobHost) {
	b.warn(pool, "ranks are shown unbound, as the CPUs are unknown")
}

func (b *binder) warn(pool []*jobHost, warning string) {
	for _, h := range pool {
		if b.warnings[h] != warning {
			b.warnings[h] = warning
			b.job.notes.add(h, warning)
		}
	}
}

// bindPinned binds the ranks whose CPUs are pinned. It returns requests for the other ranks, and all the pinned CPUs.
func (b *binder) bindPinned(pool []*jobHost) (requests []bindRequest, pinned topology.CPUSet, err error) {
	for _, h := range pool {
		if err := b.domains.check(h, string(b.job.policy.MapBy)); err != nil {
			return nil, pinned, err
		}
		domains := b.domains.mapped(h)
		domainOf := b.domains.ofRanks(h, b.ranks, len(domains))
		for local, rank := range h.ranks {
			r, pin := &b.ranks[rank], b.job.pins.of(rank)
			if !pin.bindsCPUs() {
				var domain topology.CPUSet
				if len(domains) > 0 {
					domain = domains[domainOf[local]]
				}
				requests = append(requests, bindRequest{r, b.near(h, r, domain)})
				continue
			}
			r.CPUs, err = b.pinnedCPUs(h, pin)
			if err != nil {
				return nil, pinned, err
			}
			pinned = pinned.Union(r.CPUs)
		}
	}
	return requests, pinned, nil
}

func (b *binder) pinnedCPUs(h *jobHost, pin *pin) (cpus topology.CPUSet, err error) {
	m := h.Machine
	unknown := m == nil || m.CPUs.IsEmpty()
	switch {
	case pin.CPUs != nil && !unknown && !pin.CPUs.SubsetOf(m.CPUs):
		return cpus, pin.errorf("cpus %q: %s allows only CPUs %s", pin.CPUs, h.Host, m.CPUs)
	case pin.CPUs != nil:
		return *pin.CPUs, nil
	case unknown:
		b.noteUnknownCPUs(h)
		return cpus, nil
	}
	cores, err := corelist.Pick(m, pin.Cores, b.job.policy.countsThreads())
	if err != nil {
		return cpus, pin.errorf("%s %w", h.Host, err)
	}
	return corelist.CPUs(cores), nil
}

// near returns the CPUs that are near a rank's GPUs, or those of the domain that the policy maps it to.
func (b *binder) near(h *jobHost, r *Rank, domain topology.CPUSet) topology.CPUSet {
	var near topology.CPUSet
	if !h.usable.declaredOnly {
		for _, g := range r.GPUs {
			near = near.Union(h.Machine.GPUs[g.Index].CPUs)
		}
	}
	switch {
	case domain.IsEmpty():
		return near
	case near.Overlaps(domain):
		return near.Intersect(domain)
	case b.job.policy.PerUnit > 0 || near.IsEmpty():
		return domain
	}
	return near
}

// bindToDomains binds each rank that has GPUs to the sockets or NUMA nodes that those are near. Any other rank gets one
// of the domains that it is near, and such ranks are spread over those in even blocks. With caches, every rank gets just one.
func bindToDomains(requests []bindRequest, domains []topology.CPUSet, caches bool) {
	sharers := map[string][]*Rank{} // by the CPUs of the domains that they choose among
	choices := map[string][]topology.CPUSet{}
	for _, w := range requests {
		touched := slices.DeleteFunc(slices.Clone(domains), func(d topology.CPUSet) bool { return !d.Overlaps(w.near) })
		gpus := len(w.rank.GPUs)
		takesAll := !caches && len(touched) > 0 && (gpus > 1 || gpus == 1 && len(touched) < len(domains))
		if len(touched) == 0 {
			touched = domains
		}
		for _, domain := range touched {
			w.rank.CPUs = w.rank.CPUs.Union(domain)
		}
		if !takesAll {
			key := w.rank.CPUs.String()
			sharers[key], choices[key] = append(sharers[key], w.rank), touched
		}
	}
	for key, ranks := range sharers {
		for i, r := range ranks {
			r.CPUs = choices[key][i*len(choices[key])/len(ranks)]
		}
	}
}

// bindToCores binds ranks to whole cores or hardware threads. It avoids the cores of other jobs if enough are left.
func (b *binder) bindToCores(pool []*jobHost, requests []bindRequest, pinned topology.CPUSet, mode BindTo) error {
	m, each := pool[0].Machine, max(b.job.policy.CPUsPerRank, 1)
	cores := coresOutside(corelist.All(m, mode == BindHWThread), pinned)
	free, sockets := coresOutside(cores, b.claimedCPUs(pool)), b.domains.of(m, string(BindSocket))
	if len(requests)*each <= len(free) {
		cores = free
	} else if mode != BindAuto && len(free) < len(cores) {
		b.job.notes.add(pool[0], "ranks share cores with other jobs, which leave only "+text.Plural(len(free), "core")+" free")
	}
	// If the machine has several names and the ranks of each would fit, mpirun runs the job, so that is no error here either.
	fitsEach := len(pool) > 1 && !slices.ContainsFunc(pool, func(h *jobHost) bool { return len(h.ranks)*each > len(cores) })
	switch {
	case len(requests)*each <= len(cores):
		divideCores(cores, sockets, requests, each, mode == BindAuto)
		return nil
	case mode == BindAuto:
		return nil
	case b.job.policy.Overload && each <= len(cores),
		mode == BindCore && b.job.policy.HWThreads && len(cores) > 0 && len(requests) <= m.CPUs.Len():
	case fitsEach, b.job.policy.Oversubscribe && each <= len(cores):
		b.warn(pool, "ranks share cores, as the machine has too few; --bind-to none leaves them unbound")
	default:
		remedy := "share them with --bind-to core:overload-allowed"
		if each > len(cores) && each > 1 { // sharing cannot give one rank more cores than there are
			remedy = "lower --cpus-per-rank"
		}
		return fmt.Errorf("%s needs %s to bind %s, but has %d free; use --bind-to none, or %s",
			pool[0].Host, text.Plural(len(requests)*each, corelist.Noun(mode == BindHWThread)),
			text.Plural(len(requests), "rank"), len(cores), remedy)
	}
	for batch := range slices.Chunk(requests, len(cores)/each) {
		divideCores(cores, sockets, batch, each, false)
	}
	return nil
}

func coresOutside(cores []topology.Core, cpus topology.CPUSet) []topology.Core {
	return slices.DeleteFunc(slices.Clone(cores), func(c topology.Core) bool { return c.CPUs.Overlaps(cpus) })
}

// confine binds the ranks that are still unbound to all the cores of the policy's CoreList, if it has one.
func (b *binder) confine() {
	if b.job.policy.CoreList == "" {
		return
	}
	for _, h := range b.hosts {
		if h.Machine == nil || len(h.Machine.Cores) == 0 {
			b.noteUnknownCPUs(h)
			continue
		}
		for _, rank := range h.ranks {
			if r := &b.ranks[rank]; r.CPUs.IsEmpty() {
				r.CPUs, r.NUMA = h.Machine.CPUs, h.Machine.NUMANodesOf(h.Machine.CPUs)
			}
		}
	}
}

// assignNICs gives each rank the least used of the NICs that are nearest to its first GPU.
func (b *binder) assignNICs(h *jobHost) {
	users := map[string]int{}
	for _, rank := range h.ranks {
		if pin := b.job.pins.of(rank); pin != nil && pin.NIC != "" {
			b.ranks[rank].NIC = pin.NIC
			users[pin.NIC]++
		}
	}
	if h.Machine == nil || len(h.Machine.NICs) == 0 || h.usable.declaredOnly {
		return
	}
	nearest := map[int][]topology.NIC{}
	for _, rank := range h.ranks {
		r := &b.ranks[rank]
		if r.NIC != "" || len(r.GPUs) == 0 {
			continue
		}
		gpu := r.GPUs[0].Index
		if nearest[gpu] == nil {
			nearest[gpu] = h.Machine.NearestNICs(gpu)
		}
		r.NIC = slices.MinFunc(nearest[gpu], func(a, b topology.NIC) int { return users[a.Name()] - users[b.Name()] }).Name()
		users[r.NIC]++
	}
}
