package collective_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
)

func second[T any](_ T, err error) error { return err }

func TestBadArgumentsHaveNoEffect(t *testing.T) {
	type named struct {
		ID   int
		Tags [2]struct{ Name string }
	}
	mustRun(t, jobOf("aa"), func(c *collective.Comm) error {
		const sum = collective.Sum
		self, a, b := c.Rank(), make([]int, 8), make([]int, 8)
		var none *collective.Comm
		for i, test := range []struct {
			err  error
			want string
		}{
			{collective.Send(c, a, 2, 0), "no rank 2"},
			{collective.Send(c, a, collective.AnySource, 0), "no rank -1"},
			{collective.Send(c, a, 0, collective.AnyTag), "tag -1"},
			{collective.Send(c, a, 0, 1<<31), "tag 2147483648"},
			{second(collective.Recv(c, a, -2, 0)), "no rank -2"},
			{second(collective.Irecv(c, a, 0, -2)), "tag -2"},
			{second(c.Probe(7, 0)), "no rank 7"},
			{second(collective.Sendrecv(c, a[:4], 0, 0, a[2:], 0, 0)), "overlap"},
			{collective.Send(c, []string{"a"}, 0, 0), "string holds pointers"},
			{collective.Bcast(c, []named{{}}, 0), "string holds pointers"},
			{collective.Allgather(c, []any{}, nil), "holds pointers"},
			{collective.Bcast(c, []struct{}{{}}, 0), "no size"},
			{collective.Bcast(c, a, 2), "root 2"},
			{second(collective.Ibcast(c, a, -1)), "root -1"},
			{collective.Reduce(c, a, b, sum, -1), "root -1"},
			{collective.Reduce(c, nil, b, sum, self), "dst has 0 elements but needs 8"},
			{collective.Allreduce(c, a[:7], b, sum), "dst has 7 elements but needs 8"},
			{collective.Allreduce(c, a[:4], a[1:5], sum), "overlap"},
			{collective.Allreduce(c, a[1:5], a[:4], sum), "overlap"},
			{collective.Allreduce(c, a, b, 0), "not an operator"},
			{collective.Allreduce(c, a, b, 10), "not an operator"},
			{collective.Allreduce(c, a, b, 8), "not an operator"},
			{collective.Allreduce(c, a, b, 200), "not an operator"},
			{collective.Allreduce(c, []float32{0}, []float32{0}, collective.Xor), "Xor is not defined on float32"},
			{collective.Scan(c, []complex64{0}, []complex64{0}, collective.Min), "Min is not defined on complex64"},
			{collective.AllreduceFunc(c, a, b, nil), "is nil"},
			{collective.Gather(c, a, b, self), "needs 16, which is 8 for each of 2 ranks"},
			{collective.Scatter(c, a, b, self), "src has 8 elements but needs 16"},
			{collective.Allgather(c, a, a[1:5]), "overlap"},
			{collective.ReduceScatter(c, a[:3], b, sum), "src has 8 elements but needs 6"},
			{collective.Alltoall(c, a[:7], b[:7]), "cannot share equally"},
			{collective.Alltoall(c, a[:6], b), "dst has 6"},
			{collective.Gatherv(c, a, b[:4], []int{8}, self), "1 counts"},
			{collective.Gatherv(c, a, b[:3], []int{4, 4}, self), "3 elements in src but 4 in dst"},
			{collective.Scatterv(c, a[:4], b, []int{-1, 9}, self), "is -1"},
			{collective.Allgatherv(c, a, b[:3], []int{3, 3}), "add up to 6"},
			{collective.Alltoallv(c, a[:4], []int{2, 2}, a[2:6], []int{2, 2}), "overlap"},
			{none.Barrier(), "nil"},
			{second(none.SplitHost()), "nil"},
			{second((*collective.Request)(nil).Wait()), "nil"},
		} {
			if err := says(test.err, test.want); err != nil {
				return fmt.Errorf("case %d: %w", i, err)
			}
		}
		total := []int{1}
		return cmp.Or(collective.Allreduce(c, total, total, sum), expect("afterwards", total, []int{2}))
	})
}

func TestMismatchEndsTheJob(t *testing.T) {
	type call func(c *collective.Comm) error
	allreduce := func(n int, op collective.Op) call {
		return func(c *collective.Comm) error { return collective.Allreduce(c, make([]int32, n), make([]int32, n), op) }
	}
	bcast := func(n, root int) call {
		return func(c *collective.Comm) error { return collective.Bcast(c, make([]int32, n), root) }
	}
	allgatherv := func(counts ...int) call {
		return func(c *collective.Comm) error {
			counts := append(counts, make([]int, c.Size()-2)...)
			return collective.Allgatherv(c, make([]int, 3), make([]int, counts[c.Rank()]), counts)
		}
	}
	for name, test := range map[string]struct {
		usual, odd call
		want       []string
	}{
		"call":     {(*collective.Comm).Barrier, bcast(4, 0), []string{"Barrier #2", "Bcast #2"}},
		"count":    {allreduce(4, collective.Sum), allreduce(5, collective.Sum), []string{"int32 x 4", "int32 x 5"}},
		"count 0":  {bcast(4, 0), bcast(0, 0), []string{"int32 x 4", "int32 x 0"}},
		"size":     {allreduce(1, collective.Sum), allreduce(2_000_000, collective.Sum), []string{"int32 x 1,", "int32 x 2000000"}},
		"operator": {allreduce(4, collective.Sum), allreduce(4, collective.Max), []string{"Sum", "Max"}},
		"root":     {bcast(4, 0), bcast(4, 1), []string{"root 0", "root 1"}},
		"counts":   {allgatherv(1, 2), allgatherv(2, 1), []string{"Allgatherv #2", "in counts"}},
		"type": {bcast(4, 0), func(c *collective.Comm) error { return collective.Bcast(c, make([]float32, 4), 0) },
			[]string{"int32 x 4", "float32 x 4"}},
		"blocking": {(*collective.Comm).Barrier, func(c *collective.Comm) error {
			r, _ := c.Ibarrier()
			return second(r.Wait())
		}, []string{"Barrier #2", "Ibarrier #2"}},
	} {
		for _, placement := range []string{"aa", "aaa", "ab", "abc", "aabb"} {
			t.Run(name+"/"+placement, func(t *testing.T) {
				t.Parallel()
				err := try(t, jobOf(placement), func(c *collective.Comm) error {
					if c.Rank() == 1 {
						return cmp.Or(c.Barrier(), test.odd(c))
					}
					return cmp.Or(c.Barrier(), test.usual(c))
				})
				if err = says(err, append(test.want, "mismatched", "rank 1 on host")...); err != nil {
					t.Error(err)
				}
			})
		}
	}
}

func TestOtherDisagreementsEndTheJob(t *testing.T) {
	forcedOnOne := jobOf("ab")
	forcedOnOne.Adjust = func(m *bootstrap.Member, config *core.Config) {
		if m.Rank == 1 {
			config.Forced[algotable.Barrier] = "bruck"
		}
	}
	if err := says(try(t, forcedOnOne, (*collective.Comm).Barrier), "GORUN_ALGORITHM"); err != nil {
		t.Error(err)
	}
	for _, lengths := range [][2]int{{1, 2}, {1, 9000}, {9000, 1}, {9000, 9001}} { // short blocks and long ones go different ways
		sent, expected := lengths[0], lengths[1]
		err := try(t, jobOf("aa"), func(c *collective.Comm) error {
			return collective.Gatherv(c, make([]int, sent+expected), make([]int, sent), []int{sent, expected}, 0)
		})
		err = says(err, "Gatherv #1", fmt.Sprintf("rank 1 on host0 sent %d bytes", 8*sent), fmt.Sprintf("rank 0 on host0 expected %d", 8*expected))
		if err != nil {
			t.Error(err)
		}
	}
}

// A call that is like the last of its kind reuses that one's plan, but not its counts or its operator.
func TestARepeatedCallHasItsOwnArguments(t *testing.T) {
	mustRun(t, jobOf("aaa"), func(c *collective.Comm) error {
		own, all, one := []int{c.Rank()}, make([]int, 2), []int{c.Rank() + 1}
		gather := func(counts ...int) error {
			return collective.Allgatherv(c, all, own[:max(min(counts[c.Rank()], 1), 0)], counts)
		}
		keep := func(right bool) func(dst, a, b []int) {
			return func(dst, a, b []int) { copy(dst, map[bool][]int{false: a, true: b}[right]) }
		}
		result := make([]int, 1)
		return errors.Join(
			gather(1, 1, 0), expect("the first two", all, []int{0, 1}),
			gather(0, 1, 1), expect("the last two", all, []int{1, 2}),
			says(gather(1, 1, 1), "add up to 3"),
			collective.AllreduceFunc(c, result, one, keep(false)), expect("the first", result, []int{1}),
			collective.AllreduceFunc(c, result, one, keep(true)), expect("the last", result, []int{3}),
			says(collective.Allreduce(c, result, one, 10), "not an operator"))
	})
}

func TestCallsTakeTurnsAmongTypesAndOperators(t *testing.T) {
	mustRun(t, jobOf("aa"), func(c *collective.Comm) (err error) {
		calls := []func() error{
			func() error { return reducesTo(c, collective.Sum, 5, 2, 3) },
			func() error { return reducesTo(c, collective.Prod, 6, 2, 3) },
			func() error { return reducesTo[float64](c, collective.Sum, 5, 2, 3) },
			func() error { return reducesTo[int8](c, collective.Max, 3, 2, 3) },
			func() error { return says(collective.Allreduce(c, make([]int, 2), []int{1}, collective.Sum), "dst") },
		}
		for random, turn := rand.New(rand.NewPCG(1, 2)), 0; turn < 100 && err == nil; turn++ {
			err = calls[random.IntN(len(calls))]()
		}
		return err
	})
}

func TestHangsBecomeErrors(t *testing.T) {
	recv := func(c *collective.Comm, from int) error { return second(collective.Recv(c, []int{0}, from, 0)) }
	for name, test := range map[string]struct {
		rank func(c *collective.Comm) error
		want string
	}{
		"both receive": {func(c *collective.Comm) error { return recv(c, 1-c.Rank()) }, "deadlock"},
		"both send":    {func(c *collective.Comm) error { return collective.Send(c, make([]byte, 9<<20), 1-c.Rank(), 0) }, "deadlock"},
		"one waits for a request": {func(c *collective.Comm) error {
			if c.Rank() == 0 {
				return recv(c, 1)
			}
			r, _ := c.Ibarrier()
			return second(r.Wait())
		}, "deadlock"},
		"from itself": {func(c *collective.Comm) error { return recv(c, c.Rank()) }, "only this rank itself"},
		"one leaves a barrier": {func(c *collective.Comm) error {
			if c.Rank() == 0 {
				return nil
			}
			return c.Barrier()
		}, "Barrier #1"},
		"one leaves a receive": {func(c *collective.Comm) error {
			if c.Rank() == 0 {
				return nil
			}
			return recv(c, 0)
		}, "Recv"},
		"one fails": {func(c *collective.Comm) error {
			if c.Rank() == 0 {
				return errors.New("no input file")
			}
			return c.Barrier()
		}, "rank 0: no input file"},
	} {
		for _, placement := range []string{"aa", "ab"} {
			t.Run(name+"/"+placement, func(t *testing.T) {
				t.Parallel()
				if err := says(try(t, jobOf(placement), test.rank), test.want); err != nil {
					t.Error(err)
				}
			})
		}
	}
}

// Under another launcher nobody reads the status page, so a rank must notice by itself that its peer has gone.
func TestLostPeerIsNoticedWithNoLauncher(t *testing.T) {
	for _, placement := range []string{"aa", "ab"} {
		t.Run(placement, func(t *testing.T) {
			t.Parallel()
			job := jobOf(placement)
			job.Adjust = func(m *bootstrap.Member, _ *core.Config) { m.Status = nil }
			err := try(t, job, func(c *collective.Comm) error {
				if c.Rank() == 0 {
					return nil
				}
				return c.Barrier()
			})
			if err = says(err, "rank 1 on host", "waits in Barrier #1 for rank 0"); err != nil {
				t.Error(err)
			}
		})
	}
}

// Rank 1 cannot see the call that rank 0 has posted, and rank 0 waits for a message before it would wait for that call.
func TestMismatchOfAPostedCollectiveIsNoticedWithNoLauncher(t *testing.T) {
	for name, awaitMessage := range map[string]func(c *collective.Comm) error{
		"Recv": func(c *collective.Comm) error { return second(collective.Recv(c, []int{0}, 1, 0)) },
		"a loop of Iprobe": func(c *collective.Comm) (err error) {
			for err == nil {
				_, _, err = c.Iprobe(1, 0)
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := jobOf("aa")
			job.Adjust = func(m *bootstrap.Member, _ *core.Config) { m.Status = nil }
			err := try(t, job, func(c *collective.Comm) error {
				if c.Rank() == 1 {
					return c.Barrier()
				}
				return cmp.Or(second(c.Ibarrier()), awaitMessage(c))
			})
			if err = says(err, "mismatched", "Ibarrier #1", "Barrier #1"); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestBadArgumentsHaveOneKind(t *testing.T) {
	mustRun(t, jobOf("a"), func(c *collective.Comm) error {
		buf := make([]float64, 4)
		_, _, noRequest := collective.WaitAny()
		for _, err := range []error{
			collective.Send(c, buf, 1, 0), collective.Send(c, buf, 0, -2), collective.Send(c, []string{""}, 0, 0), collective.Bcast(c, buf, 1),
			collective.Allreduce(c, buf, buf[:1], collective.Sum), collective.Allreduce(c, buf, buf, collective.Xor),
			collective.Allgather(c, buf[:2], buf[1:3]), collective.Allgatherv(c, buf, buf, nil), collective.AllreduceFunc(c, buf, buf, nil),
			collective.BcastValue[int](c, nil, 0), second(c.Cart([]int{2}, nil)), noRequest, (*collective.Comm)(nil).Barrier(),
		} {
			if err := wraps(err, collective.ErrArgument); err != nil {
				return err
			}
		}
		return c.Barrier()
	})
}

// A program that returns an error frees its buffers with no Wait. Close must not then finish the call, although it could.
func TestFailedRankLeavesTheBuffersOfAPostedCollectiveAlone(t *testing.T) {
	errInput := errors.New("no input file")
	firstStarted, bothStarted := make(chan struct{}), make(chan struct{})
	var request *collective.Request
	err := try(t, jobOf("aa"), func(c *collective.Comm) error {
		if c.Rank() == 1 {
			defer close(bothStarted)
			<-firstStarted
			return second(collective.Iallreduce(c, []int{0}, []int{1}, collective.Sum))
		}
		buf, allocErr := collective.Alloc[int](c, 1)
		r, startErr := collective.Iallreduce(c, buf, buf, collective.Sum)
		request = r
		close(firstStarted)
		<-bothStarted
		return cmp.Or(allocErr, startErr, c.Abort(errInput), collective.Free(c, buf))
	})
	if _, waitErr := request.Wait(); !errors.Is(err, errInput) || !errors.Is(waitErr, errInput) {
		t.Errorf("the job ended with %v and the request with %v, want %v for both", err, waitErr, errInput)
	}
}
