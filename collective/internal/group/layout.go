package group

import (
	"encoding/json"
	"slices"

	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A Layout says where a communicator's ranks are. It does not change.
type Layout struct {
	Rank, Size int
	Hosts      [][]int // the ranks on each host, ascending; hosts are in the order of their first ranks
	HostOf     []int   // by rank, an index into Hosts
	Local      []int   // Hosts[HostOf[Rank]]
	LocalRank  int     // this rank's place in Local
	// MinPerHost and Most are the extremes of the number of ranks on a host.
	MinPerHost, MaxPerHost int

	member   *bootstrap.Member
	jobRanks []int
	contexts []uint32 // by rank, the first of those that it listens on for this communicator
	inHost   []int    // by local rank, its place among all the job's ranks on this host
	window   int64
}

// NewLayout describes the communicator of the given ranks of member's job, whose ranks on this host are locals.
func NewLayout(member *bootstrap.Member, locals, jobRanks []int, contexts []uint32, window int64) *Layout {
	l := &Layout{Size: len(jobRanks), HostOf: make([]int, len(jobRanks)), member: member, jobRanks: jobRanks, contexts: contexts, window: window}
	index := map[int]int{}
	for rank, jobRank := range jobRanks {
		jobHost := member.HostOf[jobRank]
		host, known := index[jobHost]
		if !known {
			host, index[jobHost], l.Hosts = len(l.Hosts), len(l.Hosts), append(l.Hosts, nil)
		}
		if jobRank == member.Rank {
			l.Rank, l.LocalRank = rank, len(l.Hosts[host])
		}
		l.HostOf[rank], l.Hosts[host] = host, append(l.Hosts[host], rank)
	}
	l.Local, l.MinPerHost = l.Hosts[l.HostOf[l.Rank]], l.Size
	for _, ranks := range l.Hosts {
		l.MinPerHost, l.MaxPerHost = min(l.MinPerHost, len(ranks)), max(l.MaxPerHost, len(ranks))
	}
	for _, rank := range l.Local {
		place, _ := slices.BinarySearch(locals, jobRanks[rank])
		l.inHost = append(l.inHost, place)
	}
	return l
}

// HasWindow reports whether the ranks open one, as all do if any two share a host.
func (l *Layout) HasWindow() bool { return l.MaxPerHost > 1 }

// JobRank returns a rank's number in the job.
func (l *Layout) JobRank(rank int) int { return l.jobRanks[rank] }

// HostName returns the name of the host of a rank of the job.
func (l *Layout) HostName(jobRank int) string { return l.member.Hosts[l.member.HostOf[jobRank]] }

// Oversubscribed reports whether ranks outnumber CPUs on this host.
func (l *Layout) Oversubscribed() bool { return l.member.Oversubscribed }

// The contexts of a communicator, counted from its first.
const (
	PointToPoint = iota
	blocking
	background
	Contexts
)

// Context returns one of the contexts on which a rank listens.
func (l *Layout) Context(rank int, which uint32) uint32 { return l.contexts[rank] + which }

// router returns the routes between the GPUs of the local ranks, or nil if the launcher described none.
// All of them decode the same description, so they agree on that too.
func (l *Layout) router() *topology.Router {
	var machine topology.Machine
	if len(l.member.GPUs) <= slices.Max(l.inHost) || json.Unmarshal(l.member.Machine, &machine) != nil {
		return nil
	}
	gpus := make([]int, len(l.inHost))
	for i, place := range l.inHost {
		gpus[i] = l.member.GPUs[place]
	}
	router, _ := topology.NewRouter(&machine, gpus)
	return router
}

// LocalRing returns the local ranks in the order that a ring should visit them, as places in Local.
func (l *Layout) LocalRing() []int {
	if router := l.router(); router != nil {
		return router.Ring()
	}
	return InOrder(len(l.Local))
}

// Tree returns this rank's place in a tree from root. It enters each other host once, at its first rank,
// and follows the hardware inside each.
func (l *Layout) Tree(root int) *schedule.Tree {
	entry := func(host int) int {
		if host == l.HostOf[root] {
			return root
		}
		return l.Hosts[host][0]
	}
	tree, own := &schedule.Tree{Parent: -1}, entry(l.HostOf[l.Rank])
	if own == l.Rank {
		tree.Graft(binomial(len(l.Hosts), l.HostOf[l.Rank], l.HostOf[root]), entry)
	}
	localRoot := slices.Index(l.Local, own)
	inside := binomial(len(l.Local), l.LocalRank, localRoot)
	if router := l.router(); router != nil {
		inside = schedule.FromParents(router.Tree(localRoot), l.LocalRank)
	}
	tree.Graft(inside, func(local int) int { return l.Local[local] })
	return tree
}

func binomial(size, rank, root int) *schedule.Tree {
	tree, ring := new(schedule.Tree), schedule.NewRing(InOrder(size), rank)
	ring.Binomial(root, tree)
	return tree
}

// InOrder returns the numbers from 0 to n-1.
func InOrder(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}
