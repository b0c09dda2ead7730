package exchange

import "slices"

// Publish gives a key a value throughout the job. done is told false if the key has one already.
// With once, the first Lookup takes it away.
func (p *Port) Publish(key string, value []byte, once bool, done func(ok bool)) {
	p.request(message{Kind: publish, Key: []byte(key), Once: once, data: value}, func(m message) { done(!m.Failed) })
}

// Unpublish removes a key. done is told whether there was one.
func (p *Port) Unpublish(key string, done func(ok bool)) {
	p.request(message{Kind: unpublish, Key: []byte(key)}, func(m message) { done(!m.Failed) })
}

// Lookup gives done a key's value. With wait, it fails only if giveUp is called before the key is published.
func (p *Port) Lookup(key string, wait bool, done func(value []byte, ok bool)) (giveUp func()) {
	name := p.request(message{Kind: lookup, Key: []byte(key), Wait: wait}, func(m message) { done(m.data, !m.Failed) })
	return func() { p.post(message{Kind: withdraw, Key: []byte(key), Name: name}) }
}

// answer replies to a request, whose sender is the host in Peer.
func (h *Hub) answer(to message, ok bool, data []byte) {
	h.send(to.Peer, message{Kind: answer, Job: to.Job, Name: to.Name, Failed: !ok, data: data}.encode())
}

func (h *Hub) publish(r message) {
	key := string(r.Key)
	_, taken := h.published[key]
	h.answer(r, !taken, nil)
	if taken {
		return
	}
	h.published[key] = r
	waiting := h.lookups[key]
	delete(h.lookups, key)
	for _, waiter := range waiting {
		h.lookUp(waiter)
	}
}

func (h *Hub) unpublish(r message) {
	_, found := h.published[string(r.Key)]
	delete(h.published, string(r.Key))
	h.answer(r, found, nil)
}

func (h *Hub) lookUp(r message) {
	key := string(r.Key)
	published, found := h.published[key]
	if !found && r.Wait {
		h.lookups[key] = append(h.lookups[key], r)
		return
	}
	if published.Once {
		delete(h.published, key)
	}
	h.answer(r, found, published.data)
}

func (h *Hub) withdraw(r message) {
	key := string(r.Key)
	if i := slices.IndexFunc(h.lookups[key], func(w message) bool { return w.Peer == r.Peer && w.Name == r.Name }); i >= 0 {
		h.lookups[key] = slices.Delete(h.lookups[key], i, i+1)
		h.answer(r, false, nil)
	}
}
