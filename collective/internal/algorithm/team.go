package algorithm

import (
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/algotable"
)

// A team is the ranks that run one algorithm: the whole communicator, or one rank of each host.
// Algorithms number ranks within their team.
type team struct {
	runner *Runner
	group  *group.Group
	medium

	rank, size int
	members    []int // their ranks in the communicator; nil for the whole
	facts      algotable.Facts
	order      *schedule.Ring
	trees      [2]schedule.Tree
}

// A medium is the memory that a team works on.
type medium struct {
	steps  Steps
	device Device // nil for the host's
	sizes  Sizes
}

// lane returns the team of each host's k'th rank. On a host with fewer, the count wraps round.
func (r *Runner) lane(k int) *team {
	if r.lanes[k] == nil {
		t := &team{runner: r, group: r.Group, medium: r.all.medium, rank: r.HostOf[r.Rank], size: len(r.Hosts), facts: algotable.FactsOfSize(len(r.Hosts))}
		for _, ranks := range r.Hosts {
			t.members = append(t.members, ranks[k%len(ranks)])
		}
		r.lanes[k] = t
	}
	return r.lanes[k]
}

// run is one stage of another algorithm.
func (t *team) run(c Collective, a args) {
	f := t.facts | algotable.Commutes
	if a.dsts == nil && a.srcs == nil {
		f |= algotable.Regular
	}
	mark := t.mark()
	choose(c, f, a.block, "").run(t, a)
	t.release(mark)
}

func (t *team) ring() *schedule.Ring {
	if t.order == nil {
		order := group.InOrder(t.size)
		if t.facts&(algotable.OneHost|algotable.Stacked) != 0 {
			order = t.runner.routedOrder()
		}
		t.order = new(schedule.NewRing(order, t.rank))
	}
	return t.order
}

func (t *team) member(rank int) int {
	if t.members == nil {
		return rank
	}
	return t.members[rank]
}

// args are the buffers of one algorithm. See Call.
type args struct {
	dst, src   []byte
	dsts, srcs [][]byte
	block      int
	root       int
}

func (a *args) dstBlock(rank int) []byte {
	if a.dsts != nil {
		return a.dsts[rank]
	}
	return a.dst[rank*a.block:][:a.block]
}

func (a *args) longestDst() int {
	longest := a.block
	for _, block := range a.dsts {
		longest = max(longest, len(block))
	}
	return longest
}

func (a *args) srcBlock(rank int) []byte {
	if a.srcs != nil {
		return a.srcs[rank]
	}
	return a.src[rank*a.block:][:a.block]
}

// makeRoomForOthers moves a src that starts where dst does to the rank's own block, before another's overwrites it.
func (t *team) makeRoomForOthers(a *args) {
	if same(a.dst, a.src) {
		own := a.dstBlock(t.rank)
		t.copy(own, a.src)
		a.src = own
	}
}

// inSegments runs an elementwise algorithm on stretches of about size bytes, and once even if there are none.
func (t *team) inSegments(a args, size int, run func(*team, args)) {
	size = t.whole(size)
	if a.block <= size {
		run(t, a)
		return
	}
	for at := 0; at < a.block && !t.group.Failed(); at += size {
		mark, segment := t.mark(), a
		segment.dst, segment.src, segment.block = cut(a.dst, at, size), cut(a.src, at, size), min(size, a.block-at)
		run(t, segment)
		t.release(mark)
	}
}

// cut returns what buf has of the size bytes from at.
func cut(buf []byte, at, size int) []byte {
	return buf[min(at, len(buf)):min(at+size, len(buf))]
}

// pieces returns how many of size bytes it takes to cover total. Even nothing takes one, which carries the signature.
func pieces(total, size int) int { return max((total+size-1)/size, 1) }

// same reports whether two buffers start at the same byte.
func same(a, b []byte) bool { return len(a) > 0 && len(b) > 0 && &a[0] == &b[0] }

func move(dst, src []byte) {
	if !same(dst, src) {
		copy(dst, src)
	}
}
