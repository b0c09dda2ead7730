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

// A request is a message whose sender, the host in Peer, waits for an answer.
type request = message

// names is the Hub's table of what ranks have published.
type names struct {
	send    func(host int, message []byte)
	values  map[string]request   // the one that published each key
	waiting map[string][]request // lookups, oldest first
}

func (n *names) answer(to request, ok bool, data []byte) {
	n.send(to.Peer, message{Kind: answer, Job: to.Job, Name: to.Name, Failed: !ok, data: data}.encode())
}

func (n *names) publish(r request) {
	key := string(r.Key)
	_, taken := n.values[key]
	n.answer(r, !taken, nil)
	if taken {
		return
	}
	n.values[key] = r
	waiting := n.waiting[key]
	delete(n.waiting, key)
	for _, waiter := range waiting {
		n.lookUp(waiter)
	}
}

func (n *names) unpublish(r request) {
	_, found := n.values[string(r.Key)]
	delete(n.values, string(r.Key))
	n.answer(r, found, nil)
}

func (n *names) lookUp(r request) {
	key := string(r.Key)
	published, found := n.values[key]
	if !found && r.Wait {
		n.waiting[key] = append(n.waiting[key], r)
		return
	}
	if published.Once {
		delete(n.values, key)
	}
	n.answer(r, found, published.data)
}

func (n *names) withdraw(r request) {
	key := string(r.Key)
	if i := slices.IndexFunc(n.waiting[key], func(w request) bool { return w.Peer == r.Peer && w.Name == r.Name }); i >= 0 {
		n.waiting[key] = slices.Delete(n.waiting[key], i, i+1)
		n.answer(r, false, nil)
	}
}
