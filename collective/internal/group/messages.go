package group

import "github.com/gorun-hpc/gorun/collective/internal/message"

// Messages sends and receives the messages of a group's current collective. Ranks are those of the communicator.
type Messages struct {
	// OnSend, if not nil, is told of every message, with ranks of the job. Tests count traffic with it.
	OnSend func(from, to, bytes int)

	group *Group
	sends []*message.Request
	recvs []pendingRecv
}

type pendingRecv struct {
	request    *message.Request
	from, size int
}

// PostSend starts to send buf, which must not change until Wait.
func (ms *Messages) PostSend(to int, buf []byte) { ms.postSend(to, buf, false) }

// Send sends buf, and waits for it and for all that was posted.
func (ms *Messages) Send(to int, buf []byte) {
	ms.postSend(to, buf, true)
	ms.Wait()
}

func (ms *Messages) postSend(to int, buf []byte, willWait bool) {
	g := ms.group
	if g.err != nil {
		return
	}
	if ms.OnSend != nil {
		ms.OnSend(g.member.Rank, g.jobRanks[to], len(buf))
	}
	h := g.Header(to)
	r := g.engine.Send(g.jobRanks[to], &h, buf, willWait)
	if r != nil {
		ms.sends = append(ms.sends, r)
	}
}

// PostRecv starts to receive the next message from a rank, which must fill buf exactly. Post a step's sends before
// its receives, or this rank's offer could be held up behind the peer's payload.
func (ms *Messages) PostRecv(from int, buf []byte) {
	if g := ms.group; g.err == nil {
		h := g.Header(g.Rank)
		ms.recvs = append(ms.recvs, pendingRecv{g.engine.Recv(g.jobRanks[from], &h, buf), from, len(buf)})
	}
}

// WaitRecvs waits for the posted receives.
func (ms *Messages) WaitRecvs() {
	var m message.Message
	for _, r := range ms.recvs {
		if !ms.await(r.request, &m) {
			break
		}
		if ms.group.Matches(&m) && m.Size != r.size {
			ms.group.CheckSize(r.from, m.Size, r.size)
		}
	}
	ms.recvs = ms.recvs[:0]
}

// Wait waits for all that was posted.
func (ms *Messages) Wait() {
	ms.WaitRecvs()
	var m message.Message
	for _, r := range ms.sends {
		ms.await(r, &m)
	}
	ms.sends = ms.sends[:0]
}

// await waits for one request, and reports whether the group is still free of errors.
func (ms *Messages) await(r *message.Request, m *message.Message) bool {
	g := ms.group
	if g.err == nil {
		about := g.slot.Waiting(g.Call())
		g.err = g.engine.Wait(r, m, &about, g.CheckSiblings)
		g.recordWait(int(m.Awaited), int(m.Pauses))
	}
	return g.err == nil
}
