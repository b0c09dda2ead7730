package message

import "math/bits"

// A pool keeps spare items, zeroed, so that steady traffic allocates nothing.
type pool[T any] struct{ spare []*T }

func (p *pool[T]) get() *T {
	last := len(p.spare) - 1
	if last < 0 {
		return new(T)
	}
	item := p.spare[last]
	p.spare = p.spare[:last]
	return item
}

func (p *pool[T]) put(item *T) {
	var zero T
	*item, p.spare = zero, append(p.spare, item)
}

type pools struct {
	requests  pool[Request]
	frames    pool[outgoing]
	early     pool[early]
	pipelines pool[pipeline]

	buffers [24][][]byte // by size class
	spare   int          // bytes in buffers
}

// keptBuffers bounds the total size of the spare buffers for early messages.
const keptBuffers = 8 << 20

// sizeClass returns the base-2 logarithm of the smallest buffer that holds size bytes.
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
