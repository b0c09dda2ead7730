package message

import "math/bits"

type node[T any] struct {
	item T
	next *node[T]
}

// A list is a queue of nodes from which any can be removed.
type list[T any] struct{ head, tail *node[T] }

func (l *list[T]) push(n *node[T]) {
	if l.head == nil {
		l.head = n
	} else {
		l.tail.next = n
	}
	l.tail = n
}

// remove unlinks the node after previous, or the first if previous is nil.
func (l *list[T]) remove(previous *node[T]) *node[T] {
	link := &l.head
	if previous != nil {
		link = &previous.next
	}
	n := *link
	if *link, n.next = n.next, nil; *link == nil {
		l.tail = previous
	}
	return n
}

// find returns the first node whose item is wanted, or nil, and the one before it.
func (l *list[T]) find(wanted func(*T) bool) (n, previous *node[T]) {
	for n = l.head; n != nil && !wanted(&n.item); n = n.next {
		previous = n
	}
	return n, previous
}

// A pool keeps spare nodes, zeroed, so that steady traffic allocates nothing.
type pool[T any] struct{ top *node[T] }

func (p *pool[T]) get() *node[T] {
	n := p.top
	if n == nil {
		return new(node[T])
	}
	p.top, n.next = n.next, nil
	return n
}

func (p *pool[T]) put(n *node[T]) {
	*n = node[T]{next: p.top}
	p.top = n
}

type pools struct {
	requests pool[Request]
	frames   pool[outgoing]
	early    pool[early]

	buffers [24][][]byte // by the logarithm of their capacity
	spare   int          // bytes in buffers
}

// keptBuffers bounds the bytes that wait to hold early messages.
const keptBuffers = 8 << 20

func sizeClass(size int) int { return bits.Len(uint(max(size, 64) - 1)) }

func (p *pools) getBuffer(size int) []byte {
	class := sizeClass(size)
	stack := p.buffers[class]
	if len(stack) == 0 {
		return make([]byte, size, 1<<class)
	}
	p.buffers[class] = stack[:len(stack)-1]
	p.spare -= 1 << class
	return stack[len(stack)-1][:size]
}

func (p *pools) putBuffer(buf []byte) {
	if class := sizeClass(cap(buf)); p.spare+cap(buf) <= keptBuffers {
		p.buffers[class] = append(p.buffers[class], buf)
		p.spare += cap(buf)
	}
}
