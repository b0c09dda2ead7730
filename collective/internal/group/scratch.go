package group

// Scratch lends temporary memory to a collective, until Release or the group's End.
type Scratch struct {
	bytes  arena[byte]
	blocks arena[[]byte]
}

// An arena lends slices in stack order. Between collectives it grows to the most that one has needed,
// so that a repeated collective allocates nothing.
type arena[T any] struct {
	items []T
	used  int // how many items are lent; more than len(items) if some had to be allocated separately
	peak  int // the length to which items grows the next time that nothing is lent
}

// take lends n items, and reserves a multiple of align, which is a power of two. It allocates what does not fit in items.
func (a *arena[T]) take(n, align int) []T {
	if a.used == 0 && a.peak > len(a.items) {
		a.items = make([]T, a.peak)
	}
	start := a.used
	a.used += (n + align - 1) &^ (align - 1)
	if a.used > len(a.items) {
		a.peak = max(a.peak, a.used)
		return make([]T, n)
	}
	return a.items[start : start+n : start+n]
}

// A Mark is a point to which Release returns the scratch space.
type Mark struct{ bytes, blocks int }

// Bytes lends size bytes, which are not zeroed.
func (s *Scratch) Bytes(size int) []byte { return s.bytes.take(size, 64) }

// Blocks lends a list of n nil slices.
func (s *Scratch) Blocks(n int) [][]byte { return s.blocks.take(n, 1) }

// Mark returns the current point.
func (s *Scratch) Mark() Mark { return Mark{s.bytes.used, s.blocks.used} }

// Release takes back what was lent since a mark.
func (s *Scratch) Release(to Mark) {
	if end := min(s.blocks.used, len(s.blocks.items)); end > to.blocks {
		clear(s.blocks.items[to.blocks:end]) // because Blocks promises nil slices
	}
	s.bytes.used, s.blocks.used = to.bytes, to.blocks
}
