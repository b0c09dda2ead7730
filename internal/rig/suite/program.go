package suite

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A program is a random, correct sequence of calls, each on what the earlier ones left. Every rank draws the same numbers,
// and makes its own part of each step.
type program struct {
	Memory
	random  *rand.Rand
	longest int
	space   []int64
	at      int // where the next buffer starts; those of one step are apart
	log     []string
	err     error
}

const (
	programSteps = 24
	maxMessages  = 12
)

// Compare runs a seeded random program of tagged messages and collectives on two memories of the same ranks, with blocks of up
// to longest elements. Both must end with the same data, and have had the same statuses and the same messages dropped.
func Compare(want, got Memory, seed uint64, longest int) error {
	a, b := runProgram(want, seed, longest), runProgram(got, seed, longest)
	if err := cmp.Or(a.err, b.err, Expect("requests", b.log, a.log), Expect("memory", b.space, a.space)); err != nil {
		return fmt.Errorf("program %d: %w", seed, err)
	}
	return nil
}

func runProgram(m Memory, seed uint64, longest int) *program {
	room := 2 * (2*maxMessages + 3*m.Size()) * (longest + 1)
	p := &program{Memory: m, random: rand.New(rand.NewPCG(seed, 0)), longest: longest, space: Pattern(m.Rank(), int(seed), room)}
	p.err = p.Load(p.space)
	steps := []func(){p.collective, p.collective, p.requests, p.blockingMessages, p.shift}
	for i := 0; i < programSteps && p.err == nil; i++ {
		p.at = p.random.IntN(room / 2)
		steps[p.random.IntN(len(steps))]()
	}
	p.err = cmp.Or(p.err, p.Unload())
	return p
}

func (p *program) do(k Call) (r *collective.Request) {
	if p.err == nil {
		r, _, p.err = p.Do(k)
	}
	return r
}

func (p *program) buffer(n int) []int64 {
	p.at += n
	return p.space[p.at-n : p.at]
}

// length returns a random length, which is about as likely to be short as long.
func (p *program) length() int { return p.random.IntN(p.longest+1) >> p.random.IntN(8) }

func (p *program) rank() int { return p.random.IntN(p.Size()) }

// peer returns a random rank, or now and then NoRank.
func (p *program) peer() int {
	if rank := p.random.IntN(4*p.Size() + 1); rank < 4*p.Size() {
		return rank / 4
	}
	return collective.NoRank
}

var collectiveKinds = []status.Kind{
	status.Barrier, status.Bcast, status.Scatter, status.Scatterv, status.Gather, status.Gatherv, status.Allgather, status.Allgatherv,
	status.Alltoall, status.Alltoallv, status.Reduce, status.Allreduce, status.ReduceScatter, status.Scan, status.Exscan,
}

func (p *program) collective() {
	k := Call{Kind: collectiveKinds[p.random.IntN(len(collectiveKinds))], Root: p.rank()}
	n, self, size := p.length(), p.Rank(), p.Size()
	counts := make([]int, size*size) // from each rank to each
	for i := range counts {
		counts[i] = p.length()
	}
	dst, src := n, n
	switch k.Kind {
	case status.Scatter, status.ReduceScatter:
		src *= size
	case status.Gather, status.Allgather:
		dst *= size
	case status.Alltoall:
		dst, src = n*size, n*size
	case status.Scatterv:
		k.SrcCounts = counts[:size]
		dst, src = counts[self], total(k.SrcCounts)
	case status.Gatherv, status.Allgatherv:
		k.DstCounts = counts[:size]
		dst, src = total(k.DstCounts), counts[self]
	case status.Alltoallv:
		k.SrcCounts = counts[self*size:][:size]
		for from := range size {
			k.DstCounts = append(k.DstCounts, counts[from*size+self])
		}
		dst, src = total(k.DstCounts), total(k.SrcCounts)
	}
	if p.random.IntN(2) == 0 {
		k.Dst, k.Src = p.buffer(dst), p.buffer(src)
	} else {
		both := p.buffer(max(dst, src))
		k.Dst, k.Src = both[:dst], both[:src]
	}
	p.do(k)
}

func total(counts []int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

// requests posts sends and receives in any order, of which some are too short, and makes a collective before it waits for them.
func (p *program) requests() {
	type posting struct {
		rank int
		call Call
	}
	var postings []posting
	wildcard := p.random.IntN(3)
	for i := range p.random.IntN(maxMessages + 1) {
		from, to, n, tag := p.rank(), p.peer(), p.length(), p.random.IntN(3)
		recv := Call{Kind: status.Irecv, Dst: p.buffer(max(n, p.length())), From: from, RecvTag: tag}
		switch wildcard { // in ways that leave each receive one message to match
		case 1:
			recv.RecvTag = collective.AnyTag
		case 2:
			tag = 3 + p.random.IntN(1<<24)*maxMessages + i
			recv.From, recv.RecvTag = collective.AnySource, tag
		}
		postings = append(postings, posting{from, Call{Kind: status.Isend, Src: p.buffer(n), To: to, SendTag: tag}}, posting{to, recv})
	}
	p.random.Shuffle(len(postings), func(i, j int) { postings[i], postings[j] = postings[j], postings[i] })
	var requests []*collective.Request
	for _, posting := range postings {
		if posting.rank == p.Rank() {
			requests = append(requests, p.do(posting.call))
		}
	}
	p.collective()
	for _, r := range slices.Backward(requests) {
		if p.err == nil {
			s, err := r.Wait()
			p.log = append(p.log, fmt.Sprint(s, err != nil))
		}
	}
}

func (p *program) blockingMessages() {
	for range p.random.IntN(4) {
		from, to, n, tag := p.rank(), p.peer(), p.length(), p.random.IntN(3)
		src, dst := p.buffer(n), p.buffer(max(n, p.length()))
		if from == to {
			src = src[:min(n, 100)] // which the host is sure to hold until it is received
		}
		if from == p.Rank() {
			p.do(Call{Kind: status.Send, Src: src, To: to, SendTag: tag})
		}
		if to == p.Rank() {
			p.do(Call{Kind: status.Recv, Dst: dst, From: from, RecvTag: tag})
		}
	}
}

// shift passes a buffer along a line or round a ring, perhaps in place.
func (p *program) shift() {
	by, n, periodic := p.rank(), p.length(), p.random.IntN(2) == 0
	neighbour := func(rank int) int {
		if !periodic && (rank < 0 || rank >= p.Size()) {
			return collective.NoRank
		}
		return (rank + p.Size()) % p.Size()
	}
	k := Call{Kind: status.Sendrecv, Dst: p.buffer(n), Src: p.buffer(n), From: neighbour(p.Rank() - by), To: neighbour(p.Rank() + by)}
	if p.random.IntN(2) == 0 {
		k.Dst = k.Src
	}
	p.do(k)
}
