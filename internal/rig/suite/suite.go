// Package suite checks the library's calls on whichever memory it is given, so that host and GPU pass the same tests.
// It is for tests only.
package suite

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/internal/algotable"
)

// Algorithms returns the name of every algorithm.
func Algorithms() (names []string) {
	for c := range checks {
		names = append(names, algotable.Names(algotable.Collective(c))...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Room returns the length of the space that Run needs.
func Room(m Memory, lengths []int) int { return 16*m.Size()*slices.Max(lengths) + 8 }

// Run checks each collective that has the named algorithm, or all of them for "", at each length, with buffers that lie
// in every way that they may. It cuts those from space.
func Run(m Memory, name string, lengths []int, space []int64) error {
	for kind, check := range checks {
		if name != "" && !slices.Contains(algotable.Names(algotable.Collective(kind)), name) {
			continue
		}
		for i, n := range lengths {
			for layout := range lastSharing[kind] + 1 {
				t := trial{Memory: m, n: n, root: (i + 2*int(layout)) % m.Size(), layout: layout, pool: &pool{space: space}}
				if err := errors.Join(check(t), t.pool.checkGuards()); err != nil {
					return fmt.Errorf("%v of %d with sharing %d: %w", algotable.Collective(kind), n, layout, err)
				}
			}
		}
	}
	return nil
}

// Check checks some collectives once each, on blocks of n.
func Check(m Memory, n int, collectives ...algotable.Collective) error {
	space := make([]int64, Room(m, []int{n}))
	for _, c := range collectives {
		if err := checks[c](trial{Memory: m, n: n, pool: &pool{space: space}}); err != nil {
			return err
		}
	}
	return nil
}

const rubbish = -7

// A pool hands out buffers full of rubbish, with a guard after each.
type pool struct {
	space  []int64
	used   int
	guards []int
}

func (p *pool) take(n int) []int64 {
	buf := p.space[p.used:][:n+1]
	for i := range buf {
		buf[i] = rubbish
	}
	p.guards, p.used = append(p.guards, p.used+n), p.used+n+1
	return buf[:n]
}

func (p *pool) taken() []int64 { return p.space[:p.used] }

func (p *pool) checkGuards() error {
	if slices.ContainsFunc(p.guards, func(at int) bool { return p.space[at] != rubbish }) {
		return errors.New("it wrote past the end of a buffer")
	}
	return nil
}

// Pattern returns n values that differ with rank, salt and position, and whose sums are exact.
func Pattern(rank, salt, n int) []int64 {
	values := make([]int64, n)
	for i := range values {
		values[i] = int64(uint32(rank*1000003+salt*7919+i) * 2654435761)
	}
	return values
}

// Sum adds the Patterns of the ranks below end.
func Sum(end, salt, n int) []int64 {
	total := make([]int64, n)
	for rank := range end {
		for i, value := range Pattern(rank, salt, n) {
			total[i] += value
		}
	}
	return total
}

// Expect returns an error that shows the first difference, if there is one.
func Expect[T comparable](what string, got, want []T) error {
	if len(got) != len(want) {
		return fmt.Errorf("%s: got %d elements, want %d", what, len(got), len(want))
	}
	if slices.Equal(got, want) {
		return nil
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	return fmt.Errorf("%s: element %d of %d is %v, want %v", what, i, len(want), got[i], want[i])
}
