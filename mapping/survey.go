package mapping

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/internal/corelist"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A surveyor works out which GPUs and how many slots each contacted host offers the job.
type surveyor struct {
	job          *job
	contacts     []*jobHost
	domains      *domainCache
	acceptedLoad gpuLoad // the highest load at which a GPU still counts as idle
	wantsGPUs    bool    // the job runs on GPUs: some host has them, or the previous plan used them
}

// A hostSurvey is what the surveyor found out about one host.
type hostSurvey struct {
	*Node
	index    int // in Plan.Hosts
	usable   *hostGPUs
	gpuSlots int   // the most ranks to which the host can give GPUs
	ranks    []int // set by newPlan

	load         map[int]gpuLoad // by GPU index
	acceptedLoad gpuLoad         // as in surveyor
	shortOfGPUs  bool            // its capacity was lowered because GPUs are excluded or lost
}

// attachNodes gives each contact its node, and takes the other hosts out of the job.
func (s *surveyor) attachNodes(node func(contact int) *Node) error {
	for _, h := range s.job.hosts {
		h.capacity = 0
	}
	surveys := make([]hostSurvey, len(s.contacts))
	for i, h := range s.contacts {
		surveys[i] = hostSurvey{Node: node(i), index: i, acceptedLoad: s.acceptedLoad}
		h.hostSurvey = &surveys[i]
	}
	return s.keepListedCores()
}

// keepListedCores restricts each host's machine to the cores of the policy's CoreList.
func (s *surveyor) keepListedCores() error {
	if s.job.policy.CoreList == "" {
		return nil
	}
	list, _ := corelist.Parse(s.job.policy.CoreList) // the policy has been checked
	narrowed := map[*topology.Machine]*topology.Machine{}
	for _, h := range s.contacts {
		if h.Machine == nil || len(h.Machine.Cores) == 0 {
			continue
		}
		if narrowed[h.Machine] == nil {
			cores, err := corelist.Pick(h.Machine, list, s.job.policy.countsThreads())
			if err != nil {
				return fmt.Errorf("--cpu-set %.60s: %s %w", s.job.policy.CoreList, h.Host, err)
			}
			narrowed[h.Machine] = corelist.Restrict(*h.Machine, cores)
		}
		h.Node = new(*h.Node)
		h.Machine = narrowed[h.Machine]
	}
	return nil
}

// survey sets each contact's usable GPUs, capacity and quota.
func (s *surveyor) survey() error {
	s.findGPUs()
	if s.job.policy.FiltersGPUs() {
		if err := s.checkFilter(); err != nil {
			return err
		}
	}
	for _, h := range s.contacts {
		s.addNamedDisplayCards(h)
		slots, err := s.slots(h)
		if err != nil {
			return err
		}
		h.setCapacity(slots)
		h.gpuSlots = s.gpuSlots(h)
		if s.job.spares || len(h.usable.excluded) > 0 || s.job.policy.FiltersGPUs() {
			s.fitSlotsToGPUs(h)
		}
		h.quota = s.job.policy.PerUnit
		if h.quota > 0 && s.job.policy.withinHost() {
			units := len(s.domains.mapped(h))
			if err := s.domains.check(h, string(s.job.policy.MapBy)); err != nil {
				return err
			}
			if units == 0 {
				return fmt.Errorf("%s: ppr:%d:%s needs to know its CPUs; give --topology FILE, or ask the host",
					h.Host, h.quota, s.job.policy.MapBy)
			}
			h.quota *= units
		}
	}
	if s.job.policy.Torch {
		s.passOverSmallHosts()
	}
	return nil
}

// passOverSmallHosts takes the hosts that have too few GPUs for their quota out of a job that fits on the others.
func (s *surveyor) passOverSmallHosts() {
	if s.job.policy.PerUnit == 0 || !s.job.sized() || s.job.pins != nil || s.job.previous != nil {
		return
	}
	lacking := s.job.askedRanks()
	small := without(s.contacts, func(h *jobHost) bool { return h.gpuSlots >= h.quota })
	for _, h := range s.contacts {
		if h.capacity > 0 && h.gpuSlots >= h.quota {
			lacking -= h.quota
		}
	}
	if lacking > 0 {
		return
	}
	for _, h := range small {
		h.capacity, h.shortOfGPUs = 0, true
	}
}

// findGPUs decides which GPUs of each host the job may use.
func (s *surveyor) findGPUs() {
	cache, excluded := gpuCache{}, s.excludedUUIDs()
	filter, filters := s.job.policy.GPUFilter, s.job.policy.FiltersGPUs()
	s.wantsGPUs = filters
	for _, h := range s.contacts {
		s.measureLoad(h)
		declared := s.job.declaredGPUs(h)
		switch {
		case s.job.policy.NoGPU:
			h.usable = cache.of(Node{}, 0)
		case len(h.Env)+len(h.excludedGPUs)+len(excluded)+len(h.load)+len(h.formerGPUs) == 0 && !h.hasSelection() && !filters:
			h.usable = cache.of(*h.Node, declared)
		default:
			h.usable = h.selectedGPUs(declared)
			h.usable.exclude(func(g GPU) bool { return excluded[g.UUID] || slices.Contains(h.excludedGPUs, g.Index) }, "is excluded")
			if filters && !h.usable.declaredOnly { // GPUs that were only declared are taken on trust
				h.usable.exclude(func(g GPU) bool { return !filter.admits(h.Machine.GPUs[g.Index]) }, "does not match "+filter.flags())
			}
			if s.job.pins == nil && len(h.gpuOrder()) == 0 { // pins and gpu_order refer to the first GPUs, so the order must stay
				h.usable.sortForDeclaredCount(declared, h.comparePreference)
			}
			h.usable.limitToDeclaredCount(declared)
		}
		if h.GPUsOptional && h.usable.problem != "" {
			s.doWithoutGPUs(h)
		}
		s.wantsGPUs = s.wantsGPUs || len(h.usable.gpus)+len(h.usable.excluded) > 0
	}
	s.wantsGPUs = !s.job.policy.NoGPU && (s.wantsGPUs || s.job.previous != nil && s.job.previous.HasGPUs())
}

// doWithoutGPUs treats a host as if it said gpus=0. It keeps its declared slots, and the warnings about its GPUs.
func (s *surveyor) doWithoutGPUs(h *jobHost) {
	host := *h.Host
	if host.Slots == 0 {
		host.Slots, _ = s.job.declaredSlots(h)
	}
	host.GPUs = hostfile.None
	h.Host, h.usable = &host, &hostGPUs{notes: h.usable.notes}
}

// comparePreference sorts idle GPUs first and, among them, those that the job had before.
func (h *jobHost) comparePreference(a, b GPU) int {
	isNew := func(g GPU) int {
		if slices.Contains(h.formerGPUs, g.Index) {
			return 0
		}
		return 1
	}
	return cmp.Or(h.compareLoad(a, b), isNew(a)-isNew(b))
}

// slots returns the number of slots of a host: as declared, or else one for each GPU, or else one for each core.
func (s *surveyor) slots(h *jobHost) (int, error) {
	if slots, known := s.job.declaredSlots(h); known {
		return slots, nil
	}
	switch {
	case len(h.usable.gpus) > 0:
		return max(len(h.usable.gpus)/s.job.policy.gpusPerRank(), 1), nil
	case h.MaxSlots > 0: // as in Open MPI
		return h.MaxSlots, nil
	case h.Machine != nil && len(h.Machine.Cores) > 0:
		return max(len(corelist.All(h.Machine, s.job.policy.countsThreads()))/max(s.job.policy.CPUsPerRank, 1), 1), nil
	case s.job.declaredGPUs(h) > 0:
		return s.job.declaredGPUs(h), nil
	case s.job.implicit && (s.job.sized() || s.job.policy.PerUnit > 0):
		return 1, nil
	case h.Machine != nil:
		return 0, fmt.Errorf("%s: the number of slots is unknown, as its description has no cores or GPUs; give -n or slots=N", h.Host)
	case s.job.implicit:
		return 0, fmt.Errorf("%s: the number of slots is unknown without asking it; give -n, --gpus-per-node or --topology FILE",
			h.Host)
	}
	return 0, fmt.Errorf("%s: the number of slots is unknown without asking it; give slots=N, gpus=N, --gpus-per-node or --topology FILE",
		h.Host)
}

// gpuSlots returns the most ranks to which a host can give GPUs.
func (s *surveyor) gpuSlots(h *jobHost) int {
	gpus := len(h.usable.gpus)
	if len(h.gpuOrder()) > 0 {
		if order, err := h.orderedGPUs(s.job.spares); err == nil {
			gpus = len(order)
		}
	}
	if !s.wantsGPUs || h.GPUs == hostfile.None || (s.job.policy.GPUShare && gpus >= s.job.policy.gpusPerRank()) {
		return MaxRanks
	}
	return gpus / s.job.policy.gpusPerRank()
}

// fitSlotsToGPUs lowers a host's capacity by the slots whose GPUs are excluded or lost.
func (s *surveyor) fitSlotsToGPUs(h *jobHost) {
	if h.gpuSlots >= h.capacity {
		return
	}
	h.capacity, h.shortOfGPUs = h.gpuSlots, true
	if len(h.usable.excluded) == 0 && !s.job.policy.FiltersGPUs() {
		s.job.notes.add(h, "it has only "+s.job.describeSlots(h))
	}
}
