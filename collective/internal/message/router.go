package message

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// A router owns the transports, a peer for each rank that this one talks to, and the state that the peers share.
type router struct {
	// These do not change once the engine has started, and may be read without the lock.
	member  *bootstrap.Member
	config  Config
	locals  []int // the ranks of this host, ascending
	segment *shm.Segment
	network transport.Network // nil in a job of one host

	failure atomic.Pointer[error] // the permanent error; written with the lock, and read without it

	peers       []*peer // by rank; nil until first used
	active      []*peer // those that are not nil
	match       matcher
	peeked      *peer  // if not nil, Peek may have described a message that is still in its ring
	unfinished  int    // requests
	inPipelines int    // from all peers; 0 whenever the lock is free, unless the engine has failed
	offers      uint32 // numbers the rendezvous transfers
	remote      *shm.Remote
	pools       pools
	sleepers    wait.Sleepers
	newRanks    []int // scratch space for Progress

	copyFailed      bool // a copy to or from a rank of this host has failed, which is how such a connection breaks
	broken          []*peer
	brokenCheckedAt time.Duration
}

func (rt *router) open(member *bootstrap.Member, config Config) (err error) {
	rt.member, rt.config, rt.peers = member, config, make([]*peer, len(member.HostOf))
	for rank, host := range member.HostOf {
		if host == member.HostOf[member.Rank] {
			rt.locals = append(rt.locals, rank)
		}
	}
	if rt.segment, err = shm.Open(member.Memory, rt.localRank(member.Rank), len(rt.locals), config.SingleCopy); err != nil {
		return err
	}
	rt.remote = rt.segment.NewRemote()
	return nil
}

// localRank returns a rank's number in the host's segment, or -1 if it is on another host.
func (rt *router) localRank(rank int) int {
	if local, ok := slices.BinarySearch(rt.locals, rank); ok {
		return local
	}
	return -1
}

// peer returns the peer for a rank, and connects to it the first time.
func (rt *router) peer(rank int) *peer {
	if p := rt.peers[rank]; p != nil {
		return p
	}
	return rt.connect(rank)
}

func (rt *router) connect(rank int) *peer {
	p := &peer{router: rt, rank: rank, local: rt.localRank(rank), inbox: inbox{rank: rank}, credit: newAccount(rt.config.Credit, len(rt.peers))}
	if p.local >= 0 {
		p.ring, p.err = rt.segment.Connect(p.local)
		p.conn = p.ring
		if p.err != nil {
			_ = rt.fail(p.err)
		}
	} else {
		p.conn = rt.network.Connect(rank)
		p.placer, _ = p.conn.(transport.Placer)
	}
	rt.peers[rank], rt.active = p, append(rt.active, p)
	rt.match.inboxes = append(rt.match.inboxes, &p.inbox)
	return p
}

// inbox returns what is unmatched between this rank and a sender, or nil for Any.
func (rt *router) inbox(from int) *inbox {
	if from == Any {
		return nil
	}
	return &rt.peer(from).inbox
}

// Progress accepts new peers, sends the frames that are queued and reads those that have arrived.
func (rt *router) Progress() { rt.progress(nil, nil) }

// progress is Progress with two limits, either of which may be nil. It skips a peer whose traffic the caller has moved
// itself, and reads nothing more once a request has finished.
func (rt *router) progress(moved *peer, until *Request) {
	if rt.failed() {
		return
	}
	rt.newRanks = rt.segment.NewSenders(rt.newRanks[:0])
	for i, local := range rt.newRanks {
		rt.newRanks[i] = rt.locals[local]
	}
	if rt.network != nil {
		rt.newRanks = rt.network.Poll(rt.newRanks)
	}
	for _, rank := range rt.newRanks {
		rt.peer(rank)
	}
	for _, p := range rt.active {
		if p == moved {
			continue
		}
		p.flush()
		if p.err == nil && p.conn.Ready() {
			p.drain(until)
		}
	}
	rt.finishPipelines()
}

// serveLast moves a peer to the end of the order in which progress reads. A receive from Any stops at the first message
// that it finds, so a peer that always has one would otherwise keep those behind it from being read.
func (rt *router) serveLast(p *peer) {
	i := slices.Index(rt.active, p)
	copy(rt.active[i:], rt.active[i+1:])
	rt.active[len(rt.active)-1] = p
}

func (rt *router) newRequest(peer int, buf []byte) *Request {
	r := rt.pools.requests.get()
	r.peer, r.buf, r.pending = peer, buf, 1
	rt.unfinished++
	return r
}

// finishStep records that one of the events that a request waits for has happened.
func (rt *router) finishStep(r *Request) {
	r.pending--
	if r.pending == 0 {
		rt.unfinished--
	}
}

// Unfinished implements wait.Router.
func (rt *router) Unfinished() int { return rt.unfinished }

// fail is Engine.Fail for a caller that holds the lock.
func (rt *router) fail(err error) error {
	if !rt.failed() {
		rt.segment.MarkGone()
		if rt.network != nil {
			rt.network.Abandon()
		}
		rt.failure.Store(&err)
		rt.sleepers.Stop()
	}
	return *rt.failure.Load()
}

func (rt *router) failed() bool { return rt.failure.Load() != nil }

// whyGone returns the reason that a rank will send nothing more, or nil if it may.
func (rt *router) whyGone(rank int) error {
	if local := rt.localRank(rank); local >= 0 && rt.segment.Gone(local) {
		return shm.ErrGone
	}
	if p := rt.peers[rank]; p != nil {
		return p.err
	}
	return nil
}

// CheckPeer implements wait.Router.
func (rt *router) CheckPeer(rank int) error {
	if cause := rt.whyGone(rank); cause != nil {
		return Lost(rt.member, rank, cause)
	}
	return nil
}

// findBroken brings the list of broken connections up to date.
func (rt *router) findBroken() {
	now := wait.Now()
	// Whatever has kept this rank from running may have held up the launcher too, so a long pause counts for only a
	// part of BlameDelay.
	uncounted := max(now-rt.brokenCheckedAt-rt.config.BlameDelay/4, 0)
	for _, p := range rt.broken {
		p.brokenAt += uncounted
	}
	rt.brokenCheckedAt = now
	if rt.network != nil {
		rt.network.Check()
	}
	rt.Progress()
	for _, p := range rt.active {
		if p.brokenAt == 0 && p.broken() {
			p.brokenAt, rt.broken = rt.brokenCheckedAt, append(rt.broken, p)
		}
	}
}

// CheckConnections implements wait.Router. A connection that has lost data is an error whichever rank is awaited.
func (rt *router) CheckConnections(awaited int) error {
	if rt.network == nil && !rt.copyFailed { // reading the clock would be much of the time of an Iprobe
		return nil
	}
	now := wait.Now()
	if now-rt.brokenCheckedAt >= rt.config.CheckInterval {
		rt.findBroken()
	}
	for _, p := range rt.broken {
		if now-p.brokenAt >= rt.config.BlameDelay && (awaited == Any || awaited == p.rank || p.undelivered()) {
			return Lost(rt.member, p.rank, p.err)
		}
	}
	return nil
}

// Refused implements wait.Router.
func (rt *router) Refused() bool {
	return slices.ContainsFunc(rt.broken, func(p *peer) bool { return errors.Is(p.err, unix.ECONNREFUSED) })
}

// Settled implements wait.Router.
func (rt *router) Settled() bool {
	for _, p := range rt.active {
		if p.broken() || p.first != nil && rt.whyGone(p.rank) == nil {
			return false
		}
	}
	return rt.network == nil || rt.network.Settled()
}
