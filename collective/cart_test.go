package collective_test

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
)

func TestDims(t *testing.T) {
	for _, want := range [][]int{{1, 1}, {7}, {7, 1, 1}, {3, 2}, {9, 8}, {2, 2, 2}, {3, 2, 2}, {5, 4, 2}, {4, 4, 2, 2}, {128, 128, 64}} {
		if got := collective.Dims(collective.Volume(want), len(want)); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	if collective.Dims(0, 2) != nil || collective.Dims(4, 0) != nil {
		t.Error("an empty grid has lengths")
	}
}

func TestNeighboursShareHosts(t *testing.T) {
	for _, test := range []struct {
		dims      []int
		placement string
		want      int
	}{
		{[]int{4, 4}, "aaaabbbbccccdddd", 8}, // rows would give 12
		{[]int{4, 4}, "abcdabcdabcdabcd", 8},
		{[]int{2, 6}, "aaaabbbbbbbb", 2},
		{[]int{2, 2, 4}, "aaaaaaaabbbbbbbb", 4},
		{[]int{5}, "ababa", 1},
	} {
		hostOf := hostsOf(test.placement)
		ranks, got := collective.PlaceInGrid(test.dims, hostOf)
		if got != test.want || len(slices.Compact(slices.Sorted(slices.Values(ranks)))) != len(hostOf) {
			t.Errorf("%v on %s is %v, with %d neighbours apart; want %d", test.dims, test.placement, ranks, got, test.want)
		}
	}
}

func TestShiftAndSub(t *testing.T) {
	for _, placement := range []string{"aaaaaa", "aabbcc"} {
		mustRun(t, jobOf(placement), func(c *collective.Comm) error {
			_, tooFew := c.Cart([]int{2, 2}, nil)
			g, err := c.Cart([]int{2, 3}, []bool{false, true})
			if err != nil {
				return err
			}
			at, want := g.Coords(c.Rank()), []int{c.Rank() / 3, c.Rank() % 3}
			if placement == "aabbcc" {
				want = []int{c.Rank() % 2, c.Rank() / 2}
			}
			up, down := g.Shift(0, 1)
			left, right := g.Shift(1, -5)
			_, twice := g.Sub(1, 1)
			row, err := g.Sub(1)
			if err != nil {
				return err
			}
			members, err := collective.AllgatherValues(row.Comm(), c.Rank())
			_, next := row.Shift(0, 1)
			return cmp.Or(err, says(tooFew, "each of 6 ranks"), says(twice, "different dimensions"), expect("Coords", at, want),
				expect("Shift", []int{up, down}, [][]int{{collective.NoRank, g.Rank(1, at[1])}, {g.Rank(0, at[1]), collective.NoRank}}[at[0]]),
				expect("a periodic Shift", []int{g.Coords(left)[1], g.Coords(right)[1], next}, []int{(at[1] + 2) % 3, (at[1] + 1) % 3, (at[1] + 1) % 3}),
				expect("Sub", members, []int{g.Rank(at[0], 0), g.Rank(at[0], 1), g.Rank(at[0], -1)}), row.Comm().Close())
		})
	}
}

func TestMismatchedGridsEndTheJob(t *testing.T) {
	err := try(t, jobOf("aa"), func(c *collective.Comm) error {
		_, err := c.Cart([]int{1 + c.Rank(), 2 - c.Rank()}, nil)
		return err
	})
	if err := cmp.Or(wraps(err, collective.ErrMismatch), says(err, "Cart([1 2]", "Cart([2 1]")); err != nil {
		t.Error(err)
	}
}

type grid struct {
	dims     []int
	periodic []bool
}

// checkHalo numbers the cells of the whole array from 1, with 0 outside it.
func checkHalo(c *collective.Comm, cart grid, whole []int, width int) error {
	g, err := c.Cart(cart.dims, cart.periodic)
	if err != nil {
		return err
	}
	first, shape, padded := make([]int, len(whole)), slices.Clone(whole), slices.Clone(whole)
	for d, at := range g.Coords(c.Rank()) {
		first[d] = at * whole[d] / cart.dims[d]
		shape[d] = (at+1)*whole[d]/cart.dims[d] - first[d]
		padded[d] = shape[d] + 2*width
	}
	array, want := make([]int32, collective.Volume(padded)), make([]int32, collective.Volume(padded))
	for cell := range array {
		number, own, inside := 0, true, true
		for d, at := range collective.CoordsInGrid(padded, cell) {
			if d < len(cart.dims) {
				own, at = own && at >= width && at < width+shape[d], first[d]+at-width
				inside = inside && (cart.periodic[d] || at >= 0 && at < whole[d])
			}
			number = number*whole[d] + (at+whole[d])%whole[d]
		}
		if inside {
			want[cell] = int32(number + 1)
		}
		if own {
			array[cell] = want[cell]
		}
	}
	halo, err := collective.NewHalo[int32](g, shape, width)
	if err != nil {
		return err
	}
	return cmp.Or(says(halo.Exchange(array[1:]), "its border take"), halo.Exchange(array), expect("the array", array, want), halo.Exchange(array), halo.Close())
}

func TestHalo(t *testing.T) {
	for _, test := range []struct {
		placement   string
		dims, whole []int
	}{
		{"a", []int{1, 1}, []int{2, 5}},
		{"aba", []int{3}, []int{7}},
		{"aabbcc", []int{2, 3}, []int{5, 7, 2}},
		{"aaab", []int{2, 1, 2}, []int{100, 90, 5}},
	} {
		mustRun(t, jobOf(test.placement), func(c *collective.Comm) error {
			for wrapped := range 1 << len(test.dims) {
				cart := grid{dims: test.dims}
				for d := range test.dims {
					cart.periodic = append(cart.periodic, wrapped>>d&1 == 1)
				}
				if err := cmp.Or(checkHalo(c, cart, test.whole, 1), checkHalo(c, cart, test.whole, 2)); err != nil {
					return fmt.Errorf("%v over %v: %w", test.whole, cart, err)
				}
			}
			return nil
		})
	}
}

func TestHaloRefusesBlocksThatDoNotFit(t *testing.T) {
	mustRun(t, jobOf("aaa"), func(c *collective.Comm) error {
		g, err := c.Cart([]int{3}, nil)
		if err != nil {
			return err
		}
		_, thin := collective.NewHalo[int](g, []int{3 - c.Rank()}, 2)
		_, uneven := collective.NewHalo[int](g, []int{4, 4 + c.Rank()/2}, 1)
		return cmp.Or(says(thin, "rank 2's block of [1] is too thin"), says(uneven, "rank 1's block of [4 4] and rank 2's of [4 5]"), c.Barrier())
	})
}
