package collective_test

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective"
)

type record struct {
	Name  string
	Marks map[string][]int
	Next  *record
	When  time.Time
}

func recordOf(rank int) record {
	return record{Name: strings.Repeat("r", rank*10_000), Marks: map[string][]int{fmt.Sprint(rank): {rank}}, Next: &record{Name: "next"}, When: time.Unix(int64(rank), 0).UTC()}
}

func same[T any](what string, got, want T) error {
	if !reflect.DeepEqual(got, want) {
		return fmt.Errorf("%s gave %.60v, want %.60v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
	return nil
}

func wraps(err, want error) error {
	if !errors.Is(err, want) {
		return fmt.Errorf("got error %q, want one that wraps %q", fmt.Sprint(err), want.Error())
	}
	return nil
}

func onEachPlacement(t *testing.T, rank func(c *collective.Comm) error) {
	for _, placement := range []string{"a", "aaa", "abac"} {
		t.Run(placement, func(t *testing.T) { mustRun(t, jobOf(placement), rank) })
	}
}

func TestCollectivesOfValues(t *testing.T) {
	onEachPlacement(t, func(c *collective.Comm) error {
		root, own := c.Size()-1, recordOf(c.Rank())
		var all, atRoot []record
		for rank := range c.Size() {
			all = append(all, recordOf(rank))
		}
		if c.Rank() == root {
			atRoot = all
		}
		shared := recordOf(c.Rank()) // of which nothing may remain
		err1 := collective.BcastValue(c, &shared, root)
		scattered, err2 := collective.ScatterValues(c, atRoot, root)
		gathered, err3 := collective.GatherValues(c, own, root)
		everywhere, err4 := collective.AllgatherValues(c, own)
		return cmp.Or(err1, err2, err3, err4, same("BcastValue", shared, all[root]), same("ScatterValues", scattered, own),
			same("GatherValues", gathered, atRoot), same("AllgatherValues", everywhere, all))
	})
}

func TestPointerToZeroIsNotNil(t *testing.T) {
	mustRun(t, jobOf("aa"), func(c *collective.Comm) error {
		want := []*int{new(0), nil}
		got, err := collective.AllgatherValues(c, want[c.Rank()])
		return cmp.Or(err, same("AllgatherValues", got, want))
	})
}

func alltoallSlicesOf[T comparable](c *collective.Comm, element func(from, to int) T) error {
	slice := func(from, to int) []T { return slices.Repeat([]T{element(from, to)}, (from+2*to)%3) }
	var out [][]T
	for rank := range c.Size() {
		out = append(out, slice(c.Rank(), rank))
	}
	in, err := collective.AlltoallSlices(c, out)
	for rank := 0; rank < c.Size() && err == nil; rank++ {
		err = expect("AlltoallSlices", in[rank], slice(rank, c.Rank()))
		in[rank] = append(in[rank], element(9, 9)) // which must not reach the next
	}
	return err
}

func TestAlltoallSlices(t *testing.T) {
	onEachPlacement(t, func(c *collective.Comm) error {
		_, err := collective.AlltoallSlices(c, make([][]int, c.Size()+1))
		return cmp.Or(says(err, "slices for"),
			alltoallSlicesOf(c, func(from, to int) int { return 10*from + to }),
			alltoallSlicesOf(c, func(from, to int) string { return fmt.Sprint(from, to) }))
	})
}

func TestMessagesOfValues(t *testing.T) {
	onEachTransport(t, func(c *collective.Comm) error {
		if c.Rank() == 0 {
			return cmp.Or(collective.SendValue(c, recordOf(9), 1, 5), collective.SendValue(c, (*record)(nil), 1, 0),
				collective.SendValue(c, "text", 1, 0), collective.Send(c, []byte("raw"), 1, 0), collective.SendValue(c, 1, 1, 0),
				says(collective.SendValue(c, func() {}, 1, 0), "cannot encode a func()"), collective.SendValue(c, 7, 1, 0))
		}
		first, s, err1 := collective.RecvValue[record](c, collective.AnySource, collective.AnyTag)
		none, _, err2 := collective.RecvValue[*record](c, 0, 0)
		_, _, wrongType := collective.RecvValue[record](c, 0, 0)
		_, _, notValue := collective.RecvValue[string](c, 0, 0)
		_, _, notSlice := collective.RecvSlice[byte](c, 0, 0)
		_, _, err3 := collective.RecvValue[int](c, collective.NoRank, 0)
		last, _, err4 := collective.RecvValue[int](c, 0, 0)
		return cmp.Or(err1, err2, err3, err4, same("a record", first, recordOf(9)), same("its status", s, collective.Status{Tag: 5, Count: 1}),
			same("nil", none, nil), same("the last", last, 7),
			wraps(wrongType, collective.ErrDropped), wraps(notValue, collective.ErrDropped), wraps(notSlice, collective.ErrDropped))
	})
}

func TestGoroutinesReceiveSlicesAtOnce(t *testing.T) {
	const messages, receivers = 200, 4
	onEachTransport(t, func(c *collective.Comm) (err error) {
		message := func(tag int) []int { return slices.Repeat([]int{tag}, tag%7*tag*5) }
		if c.Rank() == 0 {
			for tag := 0; tag < messages && err == nil; tag++ {
				err = collective.Send(c, message(tag), 1, tag)
			}
			return err
		}
		var all sync.WaitGroup
		var tags atomic.Int64
		errs := make([]error, receivers)
		for i := range errs {
			all.Go(func() {
				for range messages / receivers {
					got, s, err := collective.RecvSlice[int](c, collective.AnySource, collective.AnyTag)
					errs[i] = cmp.Or(errs[i], err, expect("RecvSlice", got, message(s.Tag)))
					tags.Add(int64(s.Tag))
				}
			})
		}
		all.Wait()
		return cmp.Or(errors.Join(errs...), same("the sum of tags", tags.Load(), messages*(messages-1)/2))
	})
}

// A page costs gob one byte, and its receiver a MiB.
type page struct {
	Number int
	_      [1 << 20]byte
}

func TestValuesPastTheLimitAreRefusedBeforeAllocation(t *testing.T) {
	swollen, loop := slices.Repeat([]*page{{}}, 1025), &record{}
	loop.Next = loop
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	mustRun(t, jobOf("aab"), func(c *collective.Comm) error {
		var pages []*page
		var looped *record
		if c.Rank() == 1 {
			pages, looped = swollen, loop
		}
		_, scatter := collective.ScatterValues(c, [][]*page{nil, nil, pages}, 1)
		_, gather := collective.GatherValues(c, pages, 0)
		_, allgather := collective.AllgatherValues(c, pages)
		_, alltoall := collective.AlltoallSlices(c, [][]*page{pages, nil, nil})
		for _, err := range []error{scatter, gather, allgather, alltoall, collective.BcastValue(c, &pages, 1), collective.SendValue(c, swollen, 0, 0)} {
			if err := wraps(err, collective.ErrTooLarge); err != nil {
				return err
			}
		}
		want := map[bool]string{true: "points to itself", false: "rank 1 cannot send its value"}[c.Rank() == 1]
		return cmp.Or(says(collective.BcastValue(c, &looped, 1), want), c.Barrier())
	})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 64<<20 {
		t.Errorf("the ranks allocated %d bytes", allocated)
	}
}

func TestSmallMessageCannotSwellPastTheLimitInAnotherType(t *testing.T) {
	type slim struct{ Number int }
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	mustRun(t, jobOf("aa"), func(c *collective.Comm) error {
		if c.Rank() == 0 {
			many := make([]slim, 2000)
			return cmp.Or(collective.SendValue(c, many, 1, 0), collective.SendValue(c, map[int][]slim{1: many}, 1, 0),
				collective.SendValue(c, []slim{{7}}, 1, 0), collective.BcastValue(c, &many, 0))
		}
		_, _, flat := collective.RecvValue[[]page](c, 0, 0)
		_, _, nested := collective.RecvValue[map[int][]*page](c, 0, 0)
		few, _, err1 := collective.RecvValue[[]page](c, 0, 0)
		return cmp.Or(err1, same("the pages that fit", len(few), 1), wraps(flat, collective.ErrTooLarge), wraps(flat, collective.ErrDropped),
			wraps(nested, collective.ErrTooLarge), wraps(collective.BcastValue(c, &few, 0), collective.ErrTooLarge))
	})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 64<<20 {
		t.Errorf("the ranks allocated %d bytes", allocated)
	}
}

func TestLongValueIsTakenInATypeOfTheSameShape(t *testing.T) {
	type sent struct {
		Text  string
		Pages []page
	}
	type received sent
	mustRun(t, jobOf("aa"), func(c *collective.Comm) error {
		text := strings.Repeat("x", 5000)
		if c.Rank() == 0 {
			return collective.SendValue(c, &sent{Text: text}, 1, 0)
		}
		got, _, err := collective.RecvValue[received](c, 0, 0)
		return cmp.Or(err, same("the text", got.Text, text))
	})
}

func TestReceiverRefusesALongEncoding(t *testing.T) {
	type likeAValue struct{ _ [1]struct{ _ byte } }
	memory, err := unix.Mmap(-1, 0, 1<<30+1, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(memory) }()
	mustRun(t, jobOf("aa"), func(c *collective.Comm) error {
		if c.Rank() == 0 {
			return collective.Send(c, unsafe.Slice((*likeAValue)(unsafe.Pointer(&memory[0])), len(memory)), 1, 0)
		}
		_, _, err := collective.RecvValue[[]byte](c, 0, 0)
		return wraps(err, collective.ErrTooLarge)
	})
}

func TestMoreNonBlockingCollectivesAndOneNumber(t *testing.T) {
	onEachPlacement(t, func(c *collective.Comm) error {
		n, rank := c.Size(), c.Rank()
		src, ranks, column := make([]int, n), make([]int, n), make([]int, n)
		for i := range n {
			src[i], ranks[i], column[i] = 10*rank+i, i, 10*i+rank
		}
		gathered, turned, reduced := make([]int, n), make([]int, n), make([]int, 1)
		r1, err1 := collective.Iallgather(c, gathered, []int{rank})
		r2, err2 := collective.Ialltoall(c, turned, src)
		r3, err3 := collective.IreduceScatter(c, reduced, src, collective.Max)
		_, short := collective.Iallgather(c, gathered[1:], []int{rank})
		sum, err4 := collective.AllreduceOne(c, complex(1, float64(rank)), collective.Sum)
		return cmp.Or(err1, err2, err3, err4, collective.WaitAll(r1, r2, r3), says(short, "Iallgather", "dst has"),
			expect("Iallgather", gathered, ranks), expect("Ialltoall", turned, column), expect("IreduceScatter", reduced, column[n-1:]),
			same("AllreduceOne", sum, complex(float64(n), float64(n*(n-1)/2))))
	})
}

func TestAbortEndsEveryRank(t *testing.T) {
	reason := errors.New("the input is corrupt")
	err := try(t, jobOf("aab"), func(c *collective.Comm) error {
		if c.Rank() == 1 {
			if err := cmp.Or(wraps(c.Abort(reason), reason), wraps(c.Barrier(), reason)); err != nil {
				t.Error(err)
			}
			return nil
		}
		return c.Barrier()
	})
	if err := wraps(err, reason); err != nil {
		t.Error(err)
	}
}

type options struct {
	Seed    *int
	Shuffle *bool
	Name    **string
	Start   *time.Time
	Bias    float64
	Phase   complex64
	Layers  []int
	Groups  []map[string]*int
	ByName  map[string]options
	Extra   any
	Nested  *options
}

func TestValuesArriveUnchanged(t *testing.T) {
	gob.Register(options{})
	negativeZero := math.Copysign(0, -1)
	zeros := options{
		Seed: new(0), Shuffle: new(false), Name: new(new("")), Start: new(time.Time{}), Bias: negativeZero,
		Phase: complex(0, float32(negativeZero)), Layers: []int{}, Groups: []map[string]*int{nil, {}, {"a": new(0)}},
	}
	want := zeros
	want.ByName, want.Extra, want.Nested = map[string]options{"zeros": zeros, "nils": {}}, zeros, &zeros
	check := func(call string, got options) error {
		if !math.Signbit(got.Bias) || !math.Signbit(float64(imag(got.Nested.Phase))) || math.Signbit(float64(real(got.Phase))) {
			return fmt.Errorf("%s changed the sign of a zero", call)
		}
		return same(call, got, want)
	}
	mustRun(t, jobOf("aab"), func(c *collective.Comm) error {
		var shared options
		if c.Rank() == 0 {
			shared = want
		}
		err1 := collective.BcastValue(c, &shared, 0)
		all, err2 := collective.AllgatherValues(c, want)
		err3 := collective.SendValue(c, want, c.Rank(), 0)
		own, _, err4 := collective.RecvValue[options](c, c.Rank(), 0)
		if err := cmp.Or(err1, err2, err3, err4); err != nil {
			return err
		}
		return cmp.Or(check("BcastValue", shared), check("AllgatherValues", all[2]), check("RecvValue", own))
	})
}

func TestValueThatWouldLoseDataIsRefusedOnEveryRank(t *testing.T) {
	type settings struct {
		Steps int
		seed  int
	}
	mustRun(t, jobOf("aa"), func(c *collective.Comm) error {
		lossy, whole := settings{Steps: 1, seed: 7}, settings{Steps: 1 - c.Rank()}
		want := []string{"settings.seed is set, but is not exported", "rank 0 cannot send its value"}[c.Rank()]
		return cmp.Or(says(collective.BcastValue(c, &lossy, 0), want), collective.BcastValue(c, &whole, 0), same("BcastValue", whole.Steps, 1))
	})
}
