package message

// A link is an item's place in a table.
type link[T any] struct {
	item           *T
	key            uint64
	previous, next *link[T] // in its bucket's circular list; nil outside a table
}

// A table finds the oldest item with a key, and removes any item, in constant time. Unlike a map it
// allocates only to grow, and costs no more than a list while it is short.
type table[T any] struct {
	buckets []*link[T] // the oldest link in each bucket; the number of buckets is a power of two
	count   int
}

func (t *table[T]) bucket(key uint64) **link[T] {
	return &t.buckets[int((key^key>>29)*0x9e3779b97f4a7c15>>32)&(len(t.buckets)-1)]
}

func (t *table[T]) add(l *link[T], key uint64, item *T) {
	t.count++
	if t.count > len(t.buckets) {
		old := *t
		t.buckets = make([]*link[T], max(2*len(old.buckets), 4))
		old.each(t.insert)
	}
	l.key, l.item = key, item
	t.insert(l)
}

func (t *table[T]) insert(l *link[T]) {
	bucket := t.bucket(l.key)
	first := *bucket
	if first == nil {
		*bucket, l.previous, l.next = l, l, l
		return
	}
	l.previous, l.next = first.previous, first
	l.previous.next, first.previous = l, l
}

func (t *table[T]) remove(l *link[T]) {
	switch bucket := t.bucket(l.key); {
	case l.next == l:
		*bucket = nil
	case *bucket == l:
		*bucket = l.next
	}
	l.previous.next, l.next.previous = l.next, l.previous
	l.previous, l.next = nil, nil
	t.count--
}

// oldest returns nil if no item has the key.
func (t *table[T]) oldest(key uint64) *T {
	if t.count == 0 {
		return nil
	}
	first := *t.bucket(key)
	for l := first; l != nil; {
		if l.key == key {
			return l.item
		}
		l = l.next
		if l == first {
			break
		}
	}
	return nil
}

// each visits all links, and those with the same key from the oldest on. visit may move its link to another table.
func (t *table[T]) each(visit func(*link[T])) {
	for _, l := range t.buckets {
		if l == nil {
			continue
		}
		for last := l.previous; ; {
			next := l.next
			visit(l)
			if l == last {
				break
			}
			l = next
		}
	}
}
