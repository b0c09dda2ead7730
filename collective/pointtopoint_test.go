package collective_test

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/rig/suite"
)

// messageLengths straddle the cell, the read-ahead, the ring, and the credit for one message.
var messageLengths = []int{0, 1, 2, 3, 10, 11, 250, 1023, 1035, 2048, 5000, 40_000, 700_001}

func TestSendAndRecv(t *testing.T) {
	onEachTransport(t, func(c *collective.Comm) error {
		for i, n := range messageLengths {
			from, want := i%2, pattern(0, i, n)
			if c.Rank() == from {
				if err := collective.Send(c, want, 1-from, math.MaxInt32-i); err != nil {
					return err
				}
				continue
			}
			got := make([]int64, n+1)
			status, err := collective.Recv(c, got, from, math.MaxInt32-i)
			if err == nil && status != (collective.Status{Source: from, Tag: math.MaxInt32 - i, Count: n}) {
				err = fmt.Errorf("the status of %d elements is %+v", n, status)
			}
			if err = cmp.Or(err, expect("message", got, append(want, 0))); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestSendrecvShiftsRoundARing(t *testing.T) {
	for _, placement := range []string{"a", "aa", "aaa", "abab"} {
		mustRun(t, jobOf(placement), func(c *collective.Comm) error {
			next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
			for _, n := range messageLengths {
				buf := pattern(c.Rank(), 0, n)
				_, err := collective.Sendrecv(c, buf, previous, 3, buf, next, 3)
				if err = cmp.Or(err, expect("shifted", buf, pattern(previous, 0, n))); err != nil {
					return err
				}
			}
			edge := []int64{5}
			status, err := collective.Sendrecv(c, edge, collective.NoRank, 0, []int64{6}, collective.NoRank, 0)
			return cmp.Or(err, expect("from NoRank", []int64{edge[0], int64(status.Count)}, []int64{5, 0}))
		})
	}
}

func TestWildcardsAndProbe(t *testing.T) {
	mustRun(t, jobOf("aabbc"), func(c *collective.Comm) error {
		if c.Rank() > 0 {
			return cmp.Or(c.Barrier(), collective.Send(c, pattern(c.Rank(), 0, 3000*c.Rank()), 0, 10+c.Rank()))
		}
		if found, _, err := c.Iprobe(collective.AnySource, collective.AnyTag); found || err != nil {
			return fmt.Errorf("before any send, Iprobe gives %v, %w", found, err)
		}
		if err := c.Barrier(); err != nil {
			return err
		}
		heard := map[int]bool{}
		for len(heard) < c.Size()-1 {
			probed, err := c.Probe(collective.AnySource, collective.AnyTag)
			if err != nil || heard[probed.Source] || probed.Tag != 10+probed.Source {
				return fmt.Errorf("Probe gives %+v, %w", probed, err)
			}
			heard[probed.Source] = true
			buf := make([]int64, probed.Count)
			status, err := collective.Recv(c, buf, collective.AnySource, collective.AnyTag)
			if err = cmp.Or(err, expect("status", []collective.Status{status}, []collective.Status{probed}), expect("message", buf, pattern(probed.Source, 0, 3000*probed.Source))); err != nil {
				return err
			}
		}
		return nil
	})
}

// Whatever the order and the sizes, the k'th receive with a tag gets the k'th message with that tag.
func TestMessagesKeepTheirOrder(t *testing.T) {
	type letter struct{ tag, n int }
	letters := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) letter {
		return letter{rapid.IntRange(0, 2).Draw(t, "tag"), rapid.SampledFrom(messageLengths[:12]).Draw(t, "n")}
	}), 1, 300)
	for seed := range 4 {
		sent := letters.Example(seed)
		onEachTransport(t, func(c *collective.Comm) error {
			var requests []*collective.Request
			bufs := make([][]int64, len(sent))
			for tag := 2; tag >= 0; tag-- {
				for i, l := range sent {
					var r *collective.Request
					var err error
					switch {
					case c.Rank() == 0 && tag == 0:
						bufs[i] = pattern(0, i, l.n)
						r, err = collective.Isend(c, bufs[i], 1, l.tag)
					case c.Rank() == 1 && tag == l.tag:
						bufs[i] = make([]int64, l.n)
						r, err = collective.Irecv(c, bufs[i], []int{0, collective.AnySource}[i%2], l.tag)
						_, _, _ = r.Test() // so that some messages are early, and some half arrived
					default:
						continue
					}
					if requests = append(requests, r); err != nil {
						return err
					}
				}
			}
			for _, r := range requests {
				if _, err := r.Wait(); err != nil {
					return err
				}
			}
			for i, l := range sent {
				if err := expect(fmt.Sprint("message ", i), bufs[i], pattern(0, i, l.n)); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

func TestUnsuitableMessageIsDroppedWithAnError(t *testing.T) {
	onEachTransport(t, func(c *collective.Comm) error {
		for _, n := range []int{4, 5000, 700_000} {
			if c.Rank() == 0 {
				buf := pattern(0, 0, n)
				if err := cmp.Or(collective.Send(c, buf, 1, 0), collective.Send(c, buf, 1, 0), collective.Send(c, buf[:1], 1, 0)); err != nil {
					return err
				}
				continue
			}
			short := make([]int64, n)
			_, tooLong := collective.Recv(c, short[:n-1], 0, 0)
			_, otherType := collective.Recv(c, make([]float64, n), 0, 0)
			untouched := expect("short buffer", short, make([]int64, n))
			_, err := collective.Recv(c, short, 0, 0)
			if err = cmp.Or(says(tooLong, fmt.Sprint("has ", n), "room for"), says(otherType, "int64", "float64"), untouched, err, expect("next", short[:1], pattern(0, 0, 1))); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestEarlyMessagesTakeBoundedMemory(t *testing.T) {
	const count, size, bound = 8000, 8 << 10, 24 << 20
	onEachTransport(t, func(c *collective.Comm) error {
		buf := make([]byte, size)
		if c.Rank() == 0 {
			requests := make([]*collective.Request, count)
			for i := range requests {
				requests[i], _ = collective.Isend(c, buf, 1, 0)
			}
			err := collective.Send(c, buf[:0], 1, 1)
			for _, r := range requests {
				_, waitErr := r.Wait()
				err = cmp.Or(err, waitErr)
			}
			return err
		}
		_, err := collective.Recv(c, buf, 0, 1) // which comes after all the others
		var memory runtime.MemStats
		runtime.GC()
		if runtime.ReadMemStats(&memory); memory.HeapAlloc > bound {
			return fmt.Errorf("with %d MiB of messages waiting, the heap holds %d MiB", count*size>>20, memory.HeapAlloc>>20)
		}
		for i := 0; i < count && err == nil; i++ {
			_, err = collective.Recv(c, buf, 0, 0)
		}
		return err
	})
}

// Rank 0 makes no call until rank 1 has finished, so only the library can have moved its side along.
func TestNonBlockingCallsGoOnUnattended(t *testing.T) {
	const n = 1 << 20
	calls := map[string]func(c *collective.Comm, buf []int64) (*collective.Request, error){
		"Ibarrier": func(c *collective.Comm, buf []int64) (*collective.Request, error) {
			copy(buf, pattern(0, 0, n))
			return c.Ibarrier()
		},
		"Ibcast": func(c *collective.Comm, buf []int64) (*collective.Request, error) {
			return collective.Ibcast(c, buf, 0)
		},
		"Iallreduce": func(c *collective.Comm, buf []int64) (*collective.Request, error) {
			return collective.Iallreduce(c, buf, buf, collective.Sum)
		},
		"Isend": func(c *collective.Comm, buf []int64) (*collective.Request, error) {
			if c.Rank() == 0 {
				return collective.Isend(c, buf, 1, 0)
			}
			return collective.Irecv(c, buf, 0, 0)
		},
	}
	for name, start := range calls {
		t.Run(name, func(t *testing.T) {
			finished := make(chan struct{})
			onEachTransport(t, func(c *collective.Comm) error {
				buf := make([]int64, n)
				if c.Rank() == 0 {
					buf = pattern(0, 0, n)
				}
				r, err := start(c, buf)
				if err != nil {
					return err
				}
				if c.Rank() == 1 {
					defer func() { finished <- struct{}{} }()
				} else {
					<-finished
				}
				_, err = r.Wait()
				return cmp.Or(err, expect(name, buf, pattern(0, 0, n)))
			})
		})
	}
}

func TestNonBlockingAndBlockingCollectivesMix(t *testing.T) {
	for _, placement := range []string{"a", "aaa", "aabbc"} {
		mustRun(t, shrunk(jobOf(placement)), func(c *collective.Comm) error {
			first, second, between := pattern(c.Rank(), 0, 500), pattern(c.Rank(), 0, 70), pattern(c.Rank(), 0, 300)
			reduction, err1 := collective.Iallreduce(c, first, first, collective.Sum)
			broadcast, err2 := collective.Ibcast(c, second, c.Size()-1)
			if err := errors.Join(err1, err2, collective.Allreduce(c, between, between, collective.Sum)); err != nil {
				return err
			}
			for done := false; !done; time.Sleep(time.Millisecond) {
				done, _, err2 = broadcast.Test()
			}
			_, err1 = reduction.Wait()
			return errors.Join(err1, err2, expect("first", first, suite.Sum(c.Size(), 0, 500)),
				expect("second", second, pattern(c.Size()-1, 0, 70)), expect("between", between, suite.Sum(c.Size(), 0, 300)))
		})
	}
}

// A wait runs its own collective, which cannot finish here until the one that the peer waits for first has run too.
func TestNonBlockingCollectivesMayBeAwaitedInAnyOrder(t *testing.T) {
	onEachTransport(t, func(c *collective.Comm) error {
		twin, err := c.Dup()
		for round := 0; round < 50 && err == nil; round++ {
			sums, requests := []int{round, 1, 2}, make([]*collective.Request, 3)
			for i, on := range []*collective.Comm{c, twin, twin} {
				var startErr error
				requests[i], startErr = collective.Iallreduce(on, sums[i:i+1], sums[i:i+1], collective.Sum)
				err = cmp.Or(err, startErr)
			}
			if c.Rank() == 1 {
				slices.Reverse(requests)
			}
			var waiters errgroup.Group
			for range round % 3 {
				waiters.Go(func() error { return collective.WaitAll(requests...) })
			}
			err = cmp.Or(err, collective.WaitAll(requests...), waiters.Wait(), expect("sums", sums, []int{2 * round, 2, 4}))
		}
		return err
	})
}

// A short collective within a host is posted as it starts. Each rank here notices its end in a different way in each round.
func TestShortNonBlockingCollectivesEndByAnyCall(t *testing.T) {
	ends := []func(*collective.Request) error{
		func(r *collective.Request) error { return second(r.Wait()) },
		func(r *collective.Request) error { _, _, err := collective.WaitAny(r); return err },
		func(r *collective.Request) error { return second(r.WaitContext(t.Context())) },
		func(r *collective.Request) error {
			for {
				if done, _, err := r.Test(); done {
					return err
				}
			}
		},
	}
	for _, placement := range []string{"aa", "aaa"} {
		mustRun(t, jobOf(placement), func(c *collective.Comm) (err error) {
			random := rand.New(rand.NewPCG(1, uint64(c.Rank())))
			for round := 0; round < 200 && err == nil; round++ {
				n, root := []int{1, 12, 13, 200}[round%4], round%c.Size()
				sums, copied := pattern(c.Rank(), round, n), pattern(c.Rank(), round, n)
				reduction, err1 := collective.Iallreduce(c, sums, sums, collective.Sum)
				if random.IntN(2) == 0 { // otherwise the next call is queued behind this one
					err = ends[random.IntN(len(ends))](reduction)
				}
				broadcast, err2 := collective.Ibcast(c, copied, root)
				err = cmp.Or(err, err1, err2, ends[random.IntN(len(ends))](broadcast), second(reduction.Wait()),
					expect("sums", sums, suite.Sum(c.Size(), round, n)), expect("copied", copied, pattern(root, round, n)))
			}
			return err
		})
	}
}

// Rank 1 finishes one call and starts the next, into the window's other buffer, before rank 0 has read its first result.
func TestPostedCollectiveKeepsItsDataUntilItIsAwaited(t *testing.T) {
	started, ahead := make(chan struct{}), make(chan struct{})
	mustRun(t, jobOf("aa"), func(c *collective.Comm) error {
		first, next := pattern(c.Rank(), 0, 200), pattern(c.Rank(), 200, 200)
		if c.Rank() == 1 {
			<-started
		}
		r, err1 := collective.Iallreduce(c, first, first, collective.Sum)
		if c.Rank() == 0 {
			close(started)
			<-ahead
		}
		_, err2 := r.Wait()
		r, err3 := collective.Iallreduce(c, next, next, collective.Sum)
		if c.Rank() == 1 {
			close(ahead)
		}
		return cmp.Or(err1, err2, err3, second(r.Wait()), expect("first", first, suite.Sum(2, 0, 200)), expect("next", next, suite.Sum(2, 200, 200)))
	})
}

func TestLoopOfTestsFindsAMismatch(t *testing.T) {
	err := try(t, jobOf("aa"), func(c *collective.Comm) error {
		r, err := collective.Ibcast(c, make([]int, 1+c.Rank()), 0)
		for done := err != nil; !done; {
			done, _, err = r.Test()
		}
		return err
	})
	if !errors.Is(err, collective.ErrMismatch) {
		t.Errorf("got the error %v, want a mismatch", err)
	}
}

func TestCloseEndsACollectiveThatNothingHasRun(t *testing.T) {
	var request *collective.Request
	mustRun(t, jobOf("aa"), func(c *collective.Comm) (err error) {
		if c.Rank() == 0 {
			request, err = c.Ibarrier()
		}
		return err
	})
	if _, err := request.Wait(); !errors.Is(err, collective.ErrClosed) {
		t.Errorf("got the error %v, want that the communicator is closed", err)
	}
}
