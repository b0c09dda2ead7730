package message

// A short message within a host takes less time than it does to set up a request for it. These two calls
// need none. They decline whenever anything else is going on, and the caller then takes the long way.

// SendNow sends a message at once, or reports false.
func (e *Engine) SendNow(to int, context uint32, tag int32, first, second uint64, buf []byte) bool {
	e.mu.Lock()
	p, price := e.peers[to], cost(len(buf))
	sent := p != nil && p.ring != nil && p.first == nil && price <= p.credit.left && len(buf) < e.config.OfferFrom && !e.failed() &&
		p.ring.TrySend(context, tag, first, second, buf)
	if sent {
		p.credit.left -= price
		e.moves++
	}
	e.mu.Unlock()
	return sent
}

// RecvNow receives the next message from a rank and returns its size, if it comes while spinning and is the one wanted. Otherwise it returns -1.
func (e *Engine) RecvNow(from int, context uint32, tag int32, first uint64, buf []byte) int {
	size := -1
	e.mu.Lock()
	if p := e.peers[from]; p != nil && p.ring != nil && !p.reading && p.inbox.byTag.count == 0 && p.first == nil && e.unfinished.Load() == 0 && !e.failed() {
		if size = p.ring.TryRecv(context, tag, first, buf, e.policy.spins); size >= 0 {
			e.moved()
			e.refund(p, size)
		}
	}
	e.mu.Unlock()
	return size
}
