package algorithm

import (
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// A team is the ranks that run one algorithm: the whole communicator, or one rank of each host.
// Algorithms number ranks within their team.
type team struct {
	runner *Runner
	group  *group.Group
	mem    *memory

	rank, size int
	members    []int // their ranks in the communicator; nil for the whole
	facts      algotable.Facts
	order      *schedule.Ring   // nil until ring is first called
	trees      [2]schedule.Tree // reused, so that building a tree allocates nothing
}

// rail returns the team of each host's k'th rank. On a host with fewer ranks, k wraps round.
func (r *Runner) rail(k int) *team {
	if r.rails[k] == nil {
		g := r.Group
		t := &team{runner: r, group: g, mem: &r.mem, rank: g.HostOf[g.Rank], size: len(g.Hosts), facts: algotable.FactsOfSize(len(g.Hosts))}
		for _, ranks := range g.Hosts {
			t.members = append(t.members, ranks[k%len(ranks)])
		}
		r.rails[k] = t
	}
	return r.rails[k]
}

// run chooses and runs an algorithm as one stage of another.
func (t *team) run(c algotable.Collective, a args) {
	f := t.facts | algotable.Commutes
	if a.dsts == nil && a.srcs == nil {
		f |= algotable.Regular
	}
	mark := t.mem.mark()
	choose(c, f, a.block, "").run(t, a)
	t.mem.release(mark)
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

// member turns a rank of the team into a rank of the communicator.
func (t *team) member(rank int) int {
	if t.members == nil {
		return rank
	}
	return t.members[rank]
}

func (t *team) postSend(to int, buf []byte)   { t.mem.steps.PostSend(t.member(to), buf) }
func (t *team) postRecv(from int, buf []byte) { t.mem.steps.PostRecv(t.member(from), buf) }
func (t *team) send(to int, buf []byte)       { t.mem.steps.Send(t.member(to), buf) }

// wait waits for all that was posted.
func (t *team) wait() { t.mem.steps.Wait() }

// recv receives a message, and does not wait for the sends that were posted.
func (t *team) recv(from int, buf []byte) {
	t.postRecv(from, buf)
	t.mem.steps.WaitRecvs()
}

func (t *team) exchange(to int, out []byte, from int, in []byte) {
	t.postSend(to, out)
	t.postRecv(from, in)
	t.wait()
}

// args are the arguments of one run of an algorithm. dsts, srcs and block mean what they do in Call.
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

// moveToOwnBlock handles a gather whose src starts where dst does. It moves src to this rank's own block of dst,
// before another rank's block overwrites it.
func moveToOwnBlock(t *team, a *args) {
	if same(a.dst, a.src) {
		own := a.dstBlock(t.rank)
		t.mem.copy(own, a.src)
		a.src = own
	}
}

// inSegments runs an elementwise algorithm on segments of about size bytes. It runs once even for empty buffers.
func (t *team) inSegments(a args, size int, run func(*team, args)) {
	size = t.mem.call.wholeElements(size)
	if a.block <= size {
		run(t, a)
		return
	}
	for at := 0; at < a.block && !t.group.Failed(); at += size {
		mark, segment := t.mem.mark(), a
		segment.dst, segment.src, segment.block = cut(a.dst, at, size), cut(a.src, at, size), min(size, a.block-at)
		run(t, segment)
		t.mem.release(mark)
	}
}

// cut returns buf[at:at+size], shortened to fit within buf.
func cut(buf []byte, at, size int) []byte {
	return buf[min(at, len(buf)):min(at+size, len(buf))]
}

// pieces returns how many pieces of size bytes cover total. It is at least 1, so that even an empty call sends its label.
func pieces(total, size int) int { return max((total+size-1)/size, 1) }

// same reports whether two buffers start at the same byte.
func same(a, b []byte) bool { return len(a) > 0 && len(b) > 0 && &a[0] == &b[0] }

// move copies between buffers that are apart, and does nothing if both start at the same byte.
func move(dst, src []byte) {
	if !same(dst, src) {
		shm.Copy(dst, src)
	}
}
