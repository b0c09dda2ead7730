package message

// A short message within a host takes less time than setting up a Request for it, so these two calls use none.
// They decline whenever anything else is going on, and the caller then uses Send or Recv.

// SendNow sends a message at once, or reports false. It needs a peer on this host with no frames queued for it, and a
// message that would be eager. label0 and label1 are the words of the header's Label.
func (l *Locked) SendNow(to int, context uint32, tag int32, label0, label1 uint64, buf []byte) bool {
	rt := &l.router
	p, price := rt.peers[to], cost(len(buf))
	if p == nil || p.ring == nil || p.first != nil || price > p.credit.left || len(buf) >= rt.config.OfferFrom || rt.failed() {
		return false
	}
	sent := p.ring.TrySend(context, tag, label0, label1, buf)
	if sent {
		p.credit.left -= price
		rt.sleepers.Moves++
	}
	return sent
}

// RecvNow spins briefly for the next message from a rank. If one comes and is the one wanted, RecvNow receives it and
// returns its size. Otherwise it returns -1. The first word of the message's Label must be label0.
//
// It bypasses the matcher, and keeps the engine's lock while it spins. It therefore declines if a frame from the peer is half
// read, an early message from it is held, a frame is queued for it, or any request is unfinished.
func (l *Locked) RecvNow(from int, context uint32, tag int32, label0 uint64, buf []byte) int {
	rt := &l.router
	p := rt.peers[from]
	if p == nil || p.ring == nil || p.in.reading || p.inbox.byTag.count > 0 || p.first != nil || rt.unfinished > 0 || rt.failed() {
		return -1
	}
	size := p.ring.TryRecv(context, tag, label0, buf, l.Waits.Spins())
	if size >= 0 {
		rt.sleepers.Moved()
		p.refund(size)
	}
	return size
}
