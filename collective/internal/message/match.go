package message

import "github.com/gorun-hpc/gorun/transport"

// A pattern is what a receive and a message are matched by. The tag of a receive may be Any.
type pattern struct {
	context uint32
	tag     int32
}

func patternOf(h *transport.Header) pattern { return pattern{h.Context, h.Tag} }

func (w pattern) key() uint64     { return uint64(w.context)<<32 | uint64(uint32(w.tag)) }
func (w pattern) anyTag() pattern { return pattern{w.context, Any} }

func (w pattern) matches(h *transport.Header) bool {
	return w.context == h.Context && (w.tag == h.Tag || w.tag == Any)
}

// An early message has arrived before its receive.
type early struct {
	header  transport.Header
	size    int
	payload []byte   // of an eager message
	offer   transfer // of a rendezvous

	from             *inbox
	serial           uint64
	byTag, byContext link[early]
}

// An inbox holds what is unmatched between this rank and one sender.
type inbox struct {
	rank             int
	posted           table[Request]
	byTag, byContext table[early] // the same early messages, indexed for receives with a tag and with Any
}

// A matcher pairs messages with receives, the oldest first. It knows nothing of how bytes move.
type matcher struct {
	inboxes   []*inbox
	closed    []uint64       // has a bit for each context on which no receive will be posted again
	wildcards table[Request] // posted receives from Any
	anyTags   int            // posted receives whose tag is Any
	serial    uint64         // numbers posts and arrivals, so that the oldest can be found
}

// receives returns the posted receives from a sender, or those from Any if from is nil.
func (m *matcher) receives(from *inbox) *table[Request] {
	if from == nil {
		return &m.wildcards
	}
	return &from.posted
}

// post keeps a receive that no early message matches.
func (m *matcher) post(r *Request, from *inbox, want pattern) {
	m.serial++
	r.serial, r.posted = m.serial, m.receives(from)
	r.posted.add(&r.link, want.key(), r)
	if want.tag == Any {
		m.anyTags++
	}
}

// unpost removes a receive, and reports whether it was still waiting for a message.
func (m *matcher) unpost(r *Request) bool {
	if r.posted == nil {
		return false
	}
	r.posted.remove(&r.link)
	r.posted = nil
	if int32(r.link.key) == Any { // a key ends with its tag
		m.anyTags--
	}
	return true
}

// findPosted returns the oldest receive that matches a message, or nil.
func (m *matcher) findPosted(from *inbox, h *transport.Header) *Request {
	exact, loose := patternOf(h).key(), patternOf(h).anyTag().key()
	r := older(from.posted.oldest(exact), m.wildcards.oldest(exact))
	if m.anyTags > 0 {
		r = older(r, older(from.posted.oldest(loose), m.wildcards.oldest(loose)))
	}
	return r
}

// takePosted is findPosted, but also removes the receive.
func (m *matcher) takePosted(from *inbox, h *transport.Header) *Request {
	r := m.findPosted(from, h)
	if r != nil {
		m.unpost(r)
	}
	return r
}

func (m *matcher) close(context uint32) {
	for int(context/64) >= len(m.closed) {
		m.closed = append(m.closed, 0)
	}
	m.closed[context/64] |= 1 << (context % 64)
}

func (m *matcher) isClosed(context uint32) bool {
	return int(context/64) < len(m.closed) && m.closed[context/64]>>(context%64)&1 != 0
}

func older(a, b *Request) *Request {
	if a == nil || b != nil && b.serial < a.serial {
		return b
	}
	return a
}

// hold keeps a message that no receive matches.
func (m *matcher) hold(from *inbox, message *early) {
	m.serial++
	message.from, message.serial = from, m.serial
	from.byTag.add(&message.byTag, patternOf(&message.header).key(), message)
	from.byContext.add(&message.byContext, patternOf(&message.header).anyTag().key(), message)
}

// release removes a message that was held.
func (m *matcher) release(message *early) {
	message.from.byTag.remove(&message.byTag)
	message.from.byContext.remove(&message.byContext)
}

// findEarly returns the oldest early message that matches, from a sender or, if that is nil, from anyone.
func (m *matcher) findEarly(from *inbox, want pattern) (found *early) {
	if from != nil {
		return from.findEarly(want)
	}
	for _, in := range m.inboxes {
		if message := in.findEarly(want); message != nil && (found == nil || message.serial < found.serial) {
			found = message
		}
	}
	return found
}

func (in *inbox) findEarly(want pattern) *early {
	if want.tag == Any {
		return in.byContext.oldest(want.key())
	}
	return in.byTag.oldest(want.key())
}
