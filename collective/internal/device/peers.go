package device

import (
	"errors"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/message"
)

// peers is the cudaipc.Peers of a Link.
type peers struct {
	link  *Link
	group *group.Group

	leaving  bool
	toTell   []int // that this rank has closed their workspaces
	toHear   []int // that they have closed its own
	requests []*message.Request
	deadline time.Time
}

func (p *peers) Rank() int    { return p.group.Rank }
func (p *peers) Local() []int { return p.group.Local }

// direct returns the other ranks that this one reaches by IPC.
func (p *peers) direct() []int {
	return slices.DeleteFunc(slices.Clone(p.Local()), func(rank int) bool { return rank == p.Rank() || !p.link.endpoint.Direct(rank) })
}

func (p *peers) AllgatherLocal(dst, src []byte) error {
	copy(dst[p.group.LocalRank*len(src):], src)
	if len(p.Local()) == 1 {
		return nil
	}
	copy(p.group.Window.Out(len(src)), src)
	if !p.group.Window.Barrier() {
		return p.group.Err()
	}
	for local := range p.Local() {
		if local != p.group.LocalRank {
			copy(dst[local*len(src):], p.group.Window.In(local, len(src)))
		}
	}
	return nil
}

func (p *peers) BarrierLocal() error {
	if p.leaving {
		return p.farewell()
	}
	if len(p.Local()) > 1 {
		p.group.Window.Barrier()
	}
	return p.group.Err()
}

func (p *peers) Exchange([]byte, int, []byte, int) error { return errors.ErrUnsupported } // movers do that

// farewellPatience is how long Close waits for the ranks of its host. It must not wait for ever: the program may be on its
// way out with an error, which it has yet to print, while they wait for it in another call.
const farewellPatience = 2 * time.Second

const farewellTag = 0

// leave turns the next barriers into farewells.
func (p *peers) leave() {
	if !p.leaving {
		p.leaving, p.toTell, p.toHear, p.deadline = true, p.direct(), p.direct(), time.Now().Add(farewellPatience)
	}
}

func (p *peers) farewell() error {
	l := p.link
	for delay := 10 * time.Microsecond; len(p.toHear)+len(p.requests) > 0; delay = min(2*delay, 5*time.Millisecond) {
		if l.engine.Err() != nil {
			return ErrInUse
		}
		for _, rank := range p.toTell {
			p.requests = append(p.requests, l.send(rank, farewellTag, nil))
		}
		p.toTell = nil
		l.engine.Progress()
		p.toHear = slices.DeleteFunc(p.toHear, func(rank int) bool {
			// A receive that stayed posted would slow the rank's other waits.
			_, arrived := l.engine.Peek(l.aside.JobRank(rank), new(l.aside.Header(p.Rank())))
			if arrived {
				p.requests = append(p.requests, l.receive(rank, farewellTag, nil))
			}
			return arrived
		})
		p.requests = slices.DeleteFunc(p.requests, func(r *message.Request) bool { return r == nil || l.engine.Done(r, new(message.Message)) })
		if len(p.toHear)+len(p.requests) > 0 && time.Now().After(p.deadline) {
			return ErrInUse
		}
		time.Sleep(delay)
	}
	return nil
}
