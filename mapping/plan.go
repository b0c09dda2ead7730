package mapping

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/internal/mapfile"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A Plan says where every rank of a job runs. Its slices may share storage, so treat it as read-only.
type Plan struct {
	// Hosts[i] is the i-th of the request's Contacts. It may have no ranks.
	Hosts []Host
	Ranks []Rank
	// Visibility says which GPUs a rank sees.
	Visibility Visibility
	// GPUIDs says how they are named to it.
	GPUIDs GPUIDs
	// Notes are warnings for the user, such as a GPU that is lost or taken on trust.
	Notes []string
	// Scattered says that GPUs in use have left the job with unlike GPUs, or with more hosts than it would otherwise need.
	// With ContactAll, the request may get a better plan.
	Scattered bool
}

// A Host is one host's part of a plan. Its Slots field is the number of slots that it turned out to have.
type Host struct {
	hostfile.Host
	Ranks       []int        // ascending, so Ranks[i] has local rank i
	NodeRank    int          // the host's number, in the order of the hosts' first ranks; -1 if it has no ranks
	VisibleGPUs *VisibleGPUs // nil if it has no ranks

	sharing       *hostSharing // nil if nothing is claimed or in use
	gpusToDeclare int
}

// GPUsToDeclare returns the gpus = N with which a mapping file reproduces the plan, or 0 if it has to declare none.
func (h *Host) GPUsToDeclare() int { return h.gpusToDeclare }

// A Rank is one process.
type Rank struct {
	Host      int // index into Plan.Hosts
	LocalRank int
	Program   int // index into Request.Programs

	GPUs   []GPU
	Device int             // the number of GPUs[0] among the GPUs that the rank sees; -1 with none
	CPUs   topology.CPUSet // empty if unbound
	NUMA   []int           // the memory that is local to CPUs
	NIC    string          // the nearest to its GPU; empty if unknown
}

// A GPU is a card, or a MIG slice, that a rank is given.
type GPU struct {
	Index int    // among all the host's GPUs, in PCI order
	UUID  string // empty if it was taken on trust
	PCI   string // empty if it was only declared

	ordinal int // as in topology.GPU
}

func (g GPU) indexText() string { return strconv.Itoa(g.Index) }

func (g GPU) hasUUID() bool {
	return strings.HasPrefix(g.UUID, "GPU-") || strings.HasPrefix(g.UUID, "MIG-")
}

func (g GPU) isNamedBy(ref mapfile.GPURef) bool {
	return string(ref) == g.indexText() || hasUUIDPrefix(g.UUID, string(ref))
}

// namedBy returns a function that reports whether ref names a GPU.
func namedBy(ref mapfile.GPURef) func(GPU) bool {
	return func(g GPU) bool { return g.isNamedBy(ref) }
}

// HasGPUs reports whether any rank has a GPU.
func (p *Plan) HasGPUs() bool {
	return slices.ContainsFunc(p.Ranks, func(r Rank) bool { return len(r.GPUs) > 0 })
}

// GPUIndexes returns the indexes of the GPUs of a host's ranks, in the order of the ranks. A shared GPU is repeated.
func (p *Plan) GPUIndexes(h *Host) []int {
	var indexes []int
	for _, rank := range h.Ranks {
		indexes = append(indexes, gpuIndexes(p.Ranks[rank].GPUs)...)
	}
	return indexes
}

func gpuIndexes(gpus []GPU) []int {
	indexes := make([]int, len(gpus))
	for i, g := range gpus {
		indexes[i] = g.Index
	}
	return indexes
}
