package mapping

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/internal/corelist"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A Policy holds the rules for placing ranks. Each zero field means the default.
type Policy struct {
	// MapBy is the order in which ranks take hosts, or the unit that PerUnit counts by.
	MapBy MapBy
	// PerUnit, if positive, puts that many ranks on each node, socket, NUMA node or cache, as MapBy says.
	PerUnit int
	// RankBy numbers the ranks once they have their hosts. By default they are numbered as they were placed.
	RankBy RankBy
	// Oversubscribe allows more ranks than slots, up to each host's MaxSlots.
	Oversubscribe bool

	// NoGPU assigns no GPUs, and leaves their visibility as it is.
	NoGPU bool
	// GPUShare lets ranks share a GPU where there are too few.
	GPUShare bool
	// GPUsPerRank is 1 by default.
	GPUsPerRank int
	// GPUsPerNode declares the number of GPUs of each host that does not say it has none.
	GPUsPerNode int
	// GPUFilter admits every GPU by default.
	GPUFilter GPUFilter
	// GPUBusy is GPUBusyAuto by default.
	GPUBusy GPUBusy
	// AutoWaits makes GPUBusyAuto wait for the GPUs that it would refuse. Unlike GPUBusyWait, it takes nearly idle ones.
	AutoWaits bool
	// Visibility is VisibilityOwn by default.
	Visibility Visibility
	// GPUIDs is GPUIDsAuto by default. GPUIDsIndex refuses a plan in which a number could name the wrong GPU.
	GPUIDs GPUIDs
	// Torch implies VisibilityNode, and refuses a plan in which a rank's device is not its local rank.
	Torch bool
	// VirtualLocalRank says that every rank is told that its local rank is 0, so that Torch can do with VisibilityOwn.
	VirtualLocalRank bool
	// ShowIdleGPUs lists, after the job's GPUs under VisibilityNode, the host's others that the job was allowed to
	// take and that nobody uses or waits for. They are not claimed.
	ShowIdleGPUs bool

	// BindTo is BindAuto by default.
	BindTo BindTo
	// CPUsPerRank, if positive, binds each rank to that many whole cores.
	CPUsPerRank int
	// Overload lets ranks that are bound to cores share them where there are too few.
	Overload bool
	// HWThreads counts hardware threads in place of cores: for slots, CPUsPerRank, CoreList and a rankfile.
	// Mapping or binding by hardware thread implies it.
	HWThreads bool
	// CoreList, as in "0-3,8", confines the job to those of each host's cores, counted in the order of Machine.Cores.
	CoreList string
}

// MapBy is a way to spread ranks.
type MapBy string

// The ways to spread ranks.
const (
	MapBySlot   MapBy = "slot"   // fill each host in turn; the default
	MapByNode   MapBy = "node"   // one rank to each host in turn
	MapBySocket MapBy = "socket" // fill each host in turn, and alternate ranks that have no GPU between its sockets
	MapByNUMA   MapBy = "numa"   // the same with NUMA nodes

	MapByL3Cache  MapBy = "l3cache" // the same with caches
	MapByL2Cache  MapBy = "l2cache"
	MapByL1Cache  MapBy = "l1cache"
	MapByHWThread MapBy = "hwthread" // like MapBySlot, with a hardware thread for each rank
)

// RankBy is a way to number ranks once they have their hosts. Besides the constants, it may be the socket, NUMA node
// or cache that MapBy names. Ranks are then numbered round-robin over one host's units before the next host gets any.
type RankBy string

// The ways to number ranks.
const (
	RankBySlot RankBy = "slot" // host by host, in the order in which they were placed there
	RankByNode RankBy = "node" // round-robin over the hosts
	RankByFill RankBy = "fill" // host by host, and unit by unit within a host
	RankBySpan RankBy = "span" // round-robin over the units of all the hosts
)

// BindTo says which CPUs a rank may run on.
type BindTo string

// The bindings.
const (
	BindAuto   BindTo = "auto" // the cores near each GPU, divided among the ranks there
	BindNone   BindTo = "none"
	BindCore   BindTo = "core"
	BindNUMA   BindTo = "numa"
	BindSocket BindTo = "socket"

	BindL3Cache  BindTo = "l3cache"
	BindL2Cache  BindTo = "l2cache"
	BindL1Cache  BindTo = "l1cache"
	BindHWThread BindTo = "hwthread"
)

// Visibility says which GPUs a rank can see.
type Visibility string

// The choices of visibility.
const (
	VisibilityOwn  Visibility = "own"  // only its own
	VisibilityNode Visibility = "node" // the job's GPUs on its host, in local-rank order
)

// GPUIDs says how the visibility variables name GPUs.
type GPUIDs string

// The ways to name GPUs.
const (
	// GPUIDsAuto is GPUIDsUUID, except under VisibilityNode without Torch, where it gives numbers on each host on which
	// they are safe. MPICH reads the list as numbers, and would take every UUID in it for GPU 0.
	GPUIDsAuto  GPUIDs = "auto"
	GPUIDsUUID  GPUIDs = "uuid"  // by UUID, where a GPU has one
	GPUIDsIndex GPUIDs = "index" // by number, for programs that read the variables themselves
)

// DefaultGPUIDs returns what GPUIDsAuto comes to under this visibility, in a job that is not PyTorch's.
func (v Visibility) DefaultGPUIDs() GPUIDs {
	if v == VisibilityNode {
		return GPUIDsAuto
	}
	return GPUIDsUUID
}

// Waits reports whether a job waits where [Place] returns [ErrGPUsBusy].
func (p Policy) Waits() bool {
	return p.GPUBusy == GPUBusyWait || p.AutoWaits && cmp.Or(p.GPUBusy, GPUBusyAuto) == GPUBusyAuto
}

// GPUBusy says what to do about GPUs that others are using or have claimed.
type GPUBusy string

// The choices. [Place] cannot wait, so to it GPUBusyWait means GPUBusyRefuse.
const (
	// GPUBusyAuto, the default, takes idle GPUs first, and then, with a warning, those that hold only small idle
	// contexts. It refuses any other.
	GPUBusyAuto   GPUBusy = "auto"
	GPUBusyAvoid  GPUBusy = "avoid"  // take idle ones first, and warn of any other
	GPUBusyRefuse GPUBusy = "refuse" // take only idle ones
	GPUBusyWait   GPUBusy = "wait"
	GPUBusyIgnore GPUBusy = "ignore" // plan as on idle hosts
)

// over returns p with each unset field taken from base, or else set to its default.
func (p Policy) over(base Policy) Policy {
	if p.MapBy == "" && p.PerUnit == 0 {
		p.MapBy, p.PerUnit = base.MapBy, base.PerUnit
	}
	if p.PerUnit > 0 && (p.MapBy == "" || p.MapBy == MapBySlot) {
		p.MapBy = MapByNode
	}
	if p.Torch {
		base.Visibility = VisibilityNode
	}
	if p.GPUsPerRank > 0 || p.GPUsPerNode > 0 || p.FiltersGPUs() {
		base.NoGPU = false
	}
	if p.CPUsPerRank > 0 && base.BindTo == BindNone {
		base.BindTo = ""
	}
	p.MapBy = cmp.Or(p.MapBy, MapBySlot)
	p.Oversubscribe = p.Oversubscribe || base.Oversubscribe
	p.NoGPU = p.NoGPU || base.NoGPU
	p.GPUShare = p.GPUShare || base.GPUShare
	p.GPUsPerRank = cmp.Or(p.GPUsPerRank, base.GPUsPerRank)
	p.Visibility = cmp.Or(p.Visibility, base.Visibility, VisibilityOwn)
	p.GPUIDs = cmp.Or(p.GPUIDs, base.GPUIDs, GPUIDsAuto)
	if p.GPUIDs == GPUIDsAuto {
		p.GPUIDs = p.Visibility.DefaultGPUIDs()
		if p.Torch {
			p.GPUIDs = GPUIDsUUID
		}
	}
	p.GPUBusy = cmp.Or(p.GPUBusy, GPUBusyAuto)
	p.BindTo = cmp.Or(p.BindTo, base.BindTo, BindAuto)
	p.CPUsPerRank = cmp.Or(p.CPUsPerRank, base.CPUsPerRank)
	p.Overload = p.Overload || base.Overload
	return p
}

// check returns an error if a field has an invalid value. The defaults must have been filled in by over.
func (p Policy) check() error {
	for _, count := range []struct {
		name        string
		value, most int
	}{
		{"ranks per node", p.PerUnit, MaxRanks},
		{"GPUs per rank", p.GPUsPerRank, hostfile.MaxGPUs},
		{"GPUs per node", p.GPUsPerNode, hostfile.MaxGPUs},
		{"CPUs per rank", p.CPUsPerRank, topology.MaxCPUs},
	} {
		if count.value < 0 || count.value > count.most {
			return fmt.Errorf("%d %s: the limit is from 1 to %d", count.value, count.name, count.most)
		}
	}
	var parsed Policy
	mapErr, bindErr := parsed.SetMapBy(string(p.MapBy)), parsed.SetBindTo(string(p.BindTo))
	rankErr := parsed.SetRankBy(string(p.RankBy))
	_, coresErr := corelist.Parse(p.CoreList)
	switch {
	case mapErr != nil || parsed.MapBy != p.MapBy:
		return fmt.Errorf("cannot map by %q", p.MapBy)
	case bindErr != nil || parsed.BindTo != p.BindTo:
		return fmt.Errorf("cannot bind to %q", p.BindTo)
	case !slices.Contains([]GPUBusy{GPUBusyAuto, GPUBusyAvoid, GPUBusyRefuse, GPUBusyWait, GPUBusyIgnore}, p.GPUBusy):
		return fmt.Errorf("--gpu-busy %q: want auto, avoid, refuse, wait or ignore", p.GPUBusy)
	case p.Visibility != VisibilityOwn && p.Visibility != VisibilityNode:
		return fmt.Errorf("GPU visibility %q: want own or node", p.Visibility)
	case p.GPUIDs != GPUIDsAuto && p.GPUIDs != GPUIDsUUID && p.GPUIDs != GPUIDsIndex:
		return fmt.Errorf("GPU ids %q: want auto, uuid or index", p.GPUIDs)
	case p.CoreList != "" && coresErr != nil:
		return fmt.Errorf("--cpu-set %.60q: %w", p.CoreList, coresErr)
	case p.RankBy != "" && (rankErr != nil || parsed.RankBy != p.RankBy):
		return fmt.Errorf("cannot rank by %q", p.RankBy)
	case isDomain(string(p.RankBy)) && string(p.RankBy) != string(p.MapBy):
		return fmt.Errorf("--rank-by %s needs --map-by %[1]s or ppr:N:%[1]s", p.RankBy)
	}
	return nil
}

func (p Policy) gpusPerRank() int { return max(p.GPUsPerRank, 1) }

// withinHost reports whether MapBy names a part of a host.
func (p Policy) withinHost() bool { return isDomain(string(p.MapBy)) }

func (p Policy) countsThreads() bool {
	return p.HWThreads || p.MapBy == MapByHWThread || p.BindTo == BindHWThread
}
