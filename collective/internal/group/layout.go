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
	LocalRank  int     // this rank's index in Local
	// MinPerHost and MaxPerHost are the fewest and the most ranks that any host has.
	MinPerHost, MaxPerHost int

	member       *bootstrap.Member
	jobRanks     []int    // by rank
	contexts     []uint32 // by rank, the first of the contexts that it receives on for this communicator
	segmentRanks []int    // by local rank, its number in the host's segment
	windowOffset int64    // in the host's segment
}

// NewLayout describes the communicator of the given ranks of member's job, whose ranks on this host are locals.
func NewLayout(member *bootstrap.Member, locals, jobRanks []int, contexts []uint32, windowOffset int64) *Layout {
	l := &Layout{Size: len(jobRanks), HostOf: make([]int, len(jobRanks)), member: member, jobRanks: jobRanks, contexts: contexts, windowOffset: windowOffset}
	l.groupByHost()
	l.Rank = l.RankOf(member.Rank)
	l.LocalRank, _ = slices.BinarySearch(l.Hosts[l.HostOf[l.Rank]], l.Rank)
	l.Local, l.MinPerHost = l.Hosts[l.HostOf[l.Rank]], l.Size
	for _, ranks := range l.Hosts {
		l.MinPerHost, l.MaxPerHost = min(l.MinPerHost, len(ranks)), max(l.MaxPerHost, len(ranks))
	}
	for _, rank := range l.Local {
		segmentRank, _ := slices.BinarySearch(locals, jobRanks[rank])
		l.segmentRanks = append(l.segmentRanks, segmentRank)
	}
	return l
}

// groupByHost sets HostOf and Hosts. It counts first, so that the hosts' lists can share one array.
func (l *Layout) groupByHost() {
	mostHosts := min(len(l.member.Hosts), l.Size)
	index, counts := make(map[int]int, mostHosts), make([]int, 0, mostHosts)
	for rank, jobRank := range l.jobRanks {
		jobHost := l.member.HostOf[jobRank]
		host, known := index[jobHost]
		if !known {
			host, index[jobHost], counts = len(counts), len(counts), append(counts, 0)
		}
		l.HostOf[rank] = host
		counts[host]++
	}
	l.Hosts = make([][]int, len(counts))
	free := make([]int, l.Size)
	for host, count := range counts {
		l.Hosts[host], free = free[:0:count], free[count:]
	}
	for rank, host := range l.HostOf {
		l.Hosts[host] = append(l.Hosts[host], rank)
	}
}

// HasWindow reports whether the ranks open a window. All of them do if any two share a host.
func (l *Layout) HasWindow() bool { return l.MaxPerHost > 1 }

// JobRank returns a rank's number in the job.
func (l *Layout) JobRank(rank int) int { return l.jobRanks[rank] }

// RankOf is the inverse of JobRank.
func (l *Layout) RankOf(jobRank int) int { return slices.Index(l.jobRanks, jobRank) }

// Oversubscribed reports whether ranks outnumber CPUs on this host.
func (l *Layout) Oversubscribed() bool { return l.member.Oversubscribed }

// A context keeps one kind of a communicator's messages apart from all others. These are counted from its first.
const (
	PointToPoint = iota
	blocking
	background
	Contexts // how many a communicator has
)

// Context returns one of the contexts on which a rank receives.
func (l *Layout) Context(rank int, which uint32) uint32 { return l.contexts[rank] + which }

// router returns the routes between the GPUs of the local ranks, or nil if the launcher described none.
// All of them decode the same description, so they all get the same answer.
func (l *Layout) router() *topology.Router {
	var machine topology.Machine
	if len(l.member.GPUs) <= slices.Max(l.segmentRanks) || json.Unmarshal(l.member.Machine, &machine) != nil {
		return nil
	}
	gpus := make([]int, len(l.segmentRanks))
	for i, segmentRank := range l.segmentRanks {
		gpus[i] = l.member.GPUs[segmentRank]
	}
	router, _ := topology.NewRouter(&machine, gpus)
	return router
}

// LocalAfter returns the local rank that comes i places after this one, wrapping round. Algorithms visit their peers
// in this order, so that ranks do not all read from the same one at once.
func (l *Layout) LocalAfter(i int) int {
	i += l.LocalRank
	if i >= len(l.Local) {
		return i - len(l.Local)
	}
	return i
}

// LocalLeader returns the local rank that sends and receives for this host in a call with a root: the root itself on
// its own host, and otherwise the first.
func (l *Layout) LocalLeader(root int) int {
	if l.HostOf[root] != l.HostOf[l.Rank] {
		return 0
	}
	local, _ := slices.BinarySearch(l.Local, root)
	return local
}

// LocalRing returns the local ranks in the order that a ring should visit them, as indexes into Local.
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
