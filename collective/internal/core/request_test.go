package core_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/inprocess"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/rig/memnet"
)

func jobOn(hostOf ...int) inprocess.Job {
	job := inprocess.Job{HostOf: hostOf, Config: core.DefaultConfig()}
	job.Config.Network, job.Config.CheckInterval = new(memnet.Fabric).Open, 2*time.Millisecond
	return job
}

func try(t *testing.T, job inprocess.Job, rank func(c *collective.Comm) error) error {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	return job.Run(ctx, func(c *core.Comm) error { return rank((*collective.Comm)(c)) })
}

// onEachPath runs two ranks over shared memory, the network in memory and TCP.
func onEachPath(t *testing.T, rank func(c *collective.Comm) error) {
	sockets := jobOn(0, 1)
	sockets.Config.Network = core.DefaultConfig().Network
	for name, job := range map[string]inprocess.Job{"shm": jobOn(0, 0), "memory": jobOn(0, 1), "tcp": sockets} {
		t.Run(name, func(t *testing.T) {
			if err := try(t, job, rank); err != nil {
				t.Error(err)
			}
		})
	}
}

// check returns an error unless the condition holds.
func check(holds bool, what string, got ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf("not so: %s; got %v", what, got)
}

func swaps[T int8 | float64](c *collective.Comm, tag int) error {
	for round := range 40 {
		peer := 1 - c.Rank()
		buf := slices.Repeat([]T{T(round + c.Rank())}, 1+round*round*5)
		s, err := collective.Sendrecv(c, buf, peer, tag, buf, peer, tag)
		if err = cmp.Or(err, check(s.Count == len(buf) && slices.Min(buf) == T(round+peer) && slices.Max(buf) == T(round+peer), "the peer's buffer arrives", s)); err != nil {
			return err
		}
	}
	return nil
}

func TestGoroutinesShareACommunicator(t *testing.T) {
	onEachPath(t, func(c *collective.Comm) error {
		var users errgroup.Group
		for tag := range 2 {
			users.Go(func() error { return swaps[int8](c, tag) })
			users.Go(func() error { return swaps[float64](c, 2+tag) })
		}
		// Each message of one tag goes to just one of the goroutines that want it.
		var total atomic.Int64
		for range 3 {
			users.Go(func() (err error) {
				for i := 1; i <= 50 && err == nil; i++ {
					got := []int64{0}
					if err = collective.Send(c, []int64{int64(i)}, 1-c.Rank(), 9); err == nil {
						_, err = collective.Recv(c, got, 1-c.Rank(), 9)
					}
					total.Add(got[0])
				}
				return err
			})
		}
		var err error
		for i := 0; i < 50 && err == nil; i++ {
			err = c.Barrier()
		}
		return cmp.Or(err, users.Wait(), check(total.Load() == 3*50*51/2, "every message arrives once", total.Load()))
	})
}

func TestSecondCollectiveAtOnceIsRefused(t *testing.T) {
	refused := make(chan error)
	err := try(t, jobOn(0, 0), func(c *collective.Comm) error {
		if c.Rank() == 1 {
			err := <-refused
			return cmp.Or(c.Barrier(), check(strings.Contains(fmt.Sprint(err), "another goroutine is in a collective"), "one is refused", err))
		}
		var both errgroup.Group
		for range 2 {
			both.Go(func() error {
				if err := c.Barrier(); err != nil {
					refused <- err
				}
				return nil
			})
		}
		return both.Wait()
	})
	if err != nil {
		t.Error(err)
	}
}

func TestAnotherGoroutineMaySendToItsOwnRank(t *testing.T) {
	err := try(t, jobOn(0), func(c *collective.Comm) error {
		time.AfterFunc(100*time.Millisecond, func() { _ = collective.Send(c, []int{1}, 0, 0) })
		_, err := collective.Recv(c, []int{0}, collective.AnySource, 0)
		return err
	})
	if err != nil {
		t.Error(err)
	}
}

func TestWaitAnyTakesWhatFinishes(t *testing.T) {
	onEachPath(t, func(c *collective.Comm) error {
		twin, err := c.Dup()
		if err != nil {
			return err
		}
		await := func() error { _, err := collective.Recv(c, []int{}, 0, 0); return err }
		if c.Rank() == 1 {
			err = cmp.Or(collective.Send(twin, []int{1, 2}, 0, 5), await())
			barrier, _ := c.Ibarrier()
			return cmp.Or(err, collective.WaitAll(barrier), await(), collective.Send(c, []int{1, 2, 3}, 0, 6))
		}
		requests := make([]*collective.Request, 4)
		requests[1], _ = collective.Irecv(c, make([]int, 2), 1, 6)
		requests[2], _ = c.Ibarrier()
		requests[3], _ = collective.Irecv(twin, make([]int, 2), collective.AnySource, collective.AnyTag)
		dropped := requests[1]
		for _, want := range []struct {
			index  int
			status collective.Status
			err    error
		}{{3, collective.Status{Source: 1, Tag: 5, Count: 2}, nil}, {2, collective.Status{}, nil}, {1, collective.Status{Source: 1, Tag: 6, Count: 3}, collective.ErrDropped}} {
			i, s, err := collective.WaitAny(requests...)
			if err = check(i == want.index && s == want.status && errors.Is(err, want.err), "requests finish in their order", i, s, err); err != nil {
				return err
			}
			requests[i] = nil
			if want.err == nil {
				_ = collective.Send(c, []int{}, 1, 0)
			}
		}
		i, _, err := collective.WaitAny(requests...)
		return cmp.Or(check(i == -1 && err != nil, "nothing to wait for is an error", i, err),
			check(errors.Is(collective.WaitAll(nil, dropped), collective.ErrDropped) && collective.WaitAll() == nil, "WaitAll gives the first error"))
	})
}

func TestRequestOutlivesItsContext(t *testing.T) {
	enough := errors.New("enough")
	onEachPath(t, func(c *collective.Comm) error {
		if c.Rank() == 1 {
			err := c.Barrier()
			return cmp.Or(err, collective.Send(c, []int{7}, 0, 0))
		}
		got := []int{0}
		r, _ := collective.Irecv(c, got, 1, 0)
		timed, stop := context.WithTimeout(context.Background(), 50*time.Millisecond)
		defer stop()
		_, late := r.WaitContext(timed)
		ended, end := context.WithCancelCause(context.Background())
		time.AfterFunc(20*time.Millisecond, func() { end(enough) })
		_, stopped := r.WaitContext(ended)
		err := cmp.Or(c.Barrier(), collective.WaitAll(r))
		_, finished := r.WaitContext(ended)
		return cmp.Or(err, finished, check(errors.Is(late, context.DeadlineExceeded) && errors.Is(stopped, enough) && errors.Is(stopped, context.Canceled) && got[0] == 7,
			"waits end with their contexts, and the message still arrives", late, stopped, got))
	})
}

func TestCancel(t *testing.T) {
	onEachPath(t, func(c *collective.Comm) error {
		twin, err := c.Dup()
		if err != nil {
			return err
		}
		peer, untouched, got := 1-c.Rank(), []int{0}, []int{0}
		r, _ := collective.Irecv(twin, untouched, peer, 0)
		var waiters errgroup.Group
		for range 2 {
			waiters.Go(func() error {
				_, err := r.Wait()
				return check(errors.Is(err, collective.ErrCanceled), "a wait ends with Cancel", err)
			})
		}
		runtime.Gosched()
		err = cmp.Or(check(r.Cancel() && !r.Cancel(), "a receive is cancelled once"), waiters.Wait(), c.Barrier())
		send, _ := collective.Isend(twin, []int{7}, peer, 0)
		_, probeErr := twin.Probe(peer, 0)
		matched, _ := collective.Irecv(twin, got, peer, 0)
		barrier, _ := twin.Ibarrier()
		return cmp.Or(err, probeErr, check(!send.Cancel() && !matched.Cancel() && !barrier.Cancel() && !(*collective.Request)(nil).Cancel(), "nothing else is cancelled"),
			collective.WaitAll(send, matched, barrier), check(untouched[0] == 0 && got[0] == 7, "the message goes to the next receive", untouched, got), twin.Close())
	})
}

func TestCloseSeesARequestOrRefusesIt(t *testing.T) {
	err := try(t, jobOn(0), func(c *collective.Comm) error {
		for range 300 {
			twin, err := c.Dup()
			if err != nil {
				return err
			}
			var closer errgroup.Group
			closer.Go(twin.Close)
			runtime.Gosched()
			r, postErr := collective.Irecv(twin, []int{0}, 0, 0)
			closeErr := closer.Wait()
			refused := closeErr == nil && errors.Is(postErr, collective.ErrClosed)
			seen := closeErr != nil && postErr == nil && r.Cancel() && twin.Close() == nil
			if err := check(refused || seen, "just one of Irecv and Close succeeds", postErr, closeErr); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

func TestGoroutinesWaitForTheSameRequests(t *testing.T) {
	onEachPath(t, func(c *collective.Comm) error {
		const count, dropped = 100, 40
		peer, got := 1-c.Rank(), make([]int, count)
		var requests []*collective.Request
		for i := range count {
			r, _ := collective.Irecv(c, got[i:i+1], peer, i)
			requests = append(requests, r)
		}
		var waiters errgroup.Group
		for range 3 {
			waiters.Go(func() error {
				err := collective.WaitAll(requests...)
				return check(errors.Is(err, collective.ErrDropped), "each hears of the one error", err)
			})
		}
		for i := range count {
			message := []int{i}
			if i == dropped {
				message = []int{i, i}
			}
			if err := collective.Send(c, message, peer, i); err != nil {
				return err
			}
		}
		err := waiters.Wait()
		for i, r := range requests {
			done, s, testErr := r.Test()
			err = cmp.Or(err, check(done && s.Tag == i && (i == dropped || testErr == nil && got[i] == i), "each request has its own result", i, s, testErr))
		}
		return cmp.Or(err, c.Barrier())
	})
}

// The sender needs more room in the ring, and more credit, than it has until the receiver reads.
func TestShortReceivesGoOnUnattended(t *testing.T) {
	const count = 500
	job, sent := jobOn(0, 0), make(chan struct{})
	job.Config.Credit = 0
	err := try(t, job, func(c *collective.Comm) (err error) {
		if c.Rank() == 1 {
			defer close(sent)
			for i := 0; i < count && err == nil; i++ {
				err = collective.Send(c, []int{i}, 0, 0)
			}
			return err
		}
		got, requests := make([]int, count), make([]*collective.Request, count)
		for i := range requests {
			requests[i], _ = collective.Irecv(c, got[i:i+1], 1, 0)
		}
		<-sent
		return cmp.Or(collective.WaitAll(requests...), check(slices.IsSorted(got) && got[count-1] == count-1, "all arrive in order", got))
	})
	if err != nil {
		t.Error(err)
	}
}

// Under the race detector this fails unless the transports tell it of the order that they give.
func TestCallsOrderTheRanksMemory(t *testing.T) {
	var shared [2]int
	onEachPath(t, func(c *collective.Comm) (err error) {
		for round := 0; round < 20 && err == nil; round++ {
			shared[c.Rank()] = round
			err = c.Barrier()
			seen := shared[1-c.Rank()]
			_, swapErr := collective.Sendrecv(c, []int{0}, 1-c.Rank(), 0, []int{0}, 1-c.Rank(), 0)
			err = cmp.Or(err, swapErr, check(seen == round, "a write before a barrier is seen after it", seen))
		}
		return err
	})
}

func TestCausesOfAJobsEnd(t *testing.T) {
	var heard error
	err := try(t, jobOn(0, 1, 2), func(c *collective.Comm) error {
		if c.Rank() == 2 {
			_, heard = collective.Recv(c, []int{0}, 0, 0)
			return heard
		}
		return collective.Bcast(c, make([]int, 1+c.Rank()), 0)
	})
	if !errors.Is(err, collective.ErrMismatch) || errors.Is(err, collective.ErrDeadlock) || errors.Is(err, collective.ErrJobEnded) || !errors.Is(heard, collective.ErrJobEnded) {
		t.Errorf("the job ends with %v, and a bystander hears %v", err, heard)
	}
}

// A watchedLink closes a channel when its rank has left the job.
type watchedLink struct {
	bootstrap.Link
	left chan struct{}
}

func (l watchedLink) Leave() error {
	defer close(l.left)
	return l.Link.Leave()
}

func TestDoubtfulHangIsWarnedOf(t *testing.T) {
	job, warned, left := jobOn(0, 0), make(chan string, 9), make(chan struct{})
	job.StallWarning = 100 * time.Millisecond
	job.Warn = func(text string) {
		if strings.Contains(text, "tag 3") { // on a busy machine, Close may last long enough for a warning of its own
			warned <- text
		}
	}
	job.Adjust = func(m *bootstrap.Member, _ *core.Config) {
		if m.Rank == 1 {
			m.Link = watchedLink{m.Link, left}
		}
	}
	var warning string
	err := try(t, job, func(c *collective.Comm) error {
		if c.Rank() == 1 {
			return nil
		}
		<-left
		r, err := collective.Irecv(c, []int{0}, 1, 3)
		for ; err == nil && len(warned) == 0; time.Sleep(time.Millisecond) {
			_, _, err = r.Test()
		}
		warning = <-warned
		return err
	})
	if err != nil || !strings.Contains(warning, "from rank 1, tag 3); rank 1 on host0 is past Close") {
		t.Errorf("got %v after the warning %q", err, warning)
	}
}

// Rank 0 is still reading the window for one call when rank 1 fails in the next.
func TestFailedRankLeavesWhatItHasPublished(t *testing.T) {
	failed := make(chan struct{})
	_ = try(t, jobOn(0, 0, 0), func(c *collective.Comm) error {
		sums := slices.Repeat([]int{1}, 100)
		err := collective.AllreduceFunc(c, sums, sums, func(dst, a, b []int) {
			if c.Rank() == 0 {
				<-failed
			}
			for i := range dst {
				dst[i] = a[i] + b[i]
			}
		})
		if err == nil && !slices.Equal(sums, slices.Repeat([]int{3}, 100)) {
			t.Errorf("rank %d gets no error, and the sums %v", c.Rank(), sums)
		}
		if c.Rank() != 1 {
			return err
		}
		defer close(failed)
		dst, src := make([]int, 3<<13), make([]int, 3<<13)
		time.AfterFunc(20*time.Millisecond, func() { _ = (*core.Comm)(c).Abort(errors.New("enough")) })
		return collective.Alltoall(c, dst, src)
	})
}
