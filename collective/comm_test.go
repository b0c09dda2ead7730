package collective_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/internal/rig/suite"
)

func TestInitAlone(t *testing.T) {
	c, err := collective.Init(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	sum := make([]int, 1)
	if err := errors.Join(collective.Allreduce(c, sum, []int{7}, collective.Sum), c.Close(), c.Close()); err != nil || c.Rank() != 0 || c.Size() != 1 || sum[0] != 7 {
		t.Errorf("rank %d of %d has sum %d, error %v", c.Rank(), c.Size(), sum[0], err)
	}
}

func TestInitRefuses(t *testing.T) {
	for name, test := range map[string]struct{ variable, value, want string }{
		"a rank with no agent": {"GORUN_RANK", "3", "GORUN_RANK is set"},
		"a lost agent":         {"GORUN_AGENT", t.TempDir() + "/gone", "GORUN_AGENT"},
		"an unknown algorithm": {"GORUN_ALGORITHM", "allreduce=bruck", "choose among binomial, doubletree, doubling"},
		"an unknown call":      {"GORUN_ALGORITHM", "send=ring", "not a collective"},
		"a word for a switch":  {"GORUN_SINGLE_COPY", "never", "0 or 1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(test.variable, test.value)
			_, err := collective.Init(t.Context())
			if err = says(err, test.want); err != nil {
				t.Error(err)
			}
		})
	}
}

// members returns the ranks in c of the members of part, in order.
func members(c, part *collective.Comm) ([]int, error) {
	all := make([]int, part.Size())
	return all, collective.Allgather(part, all, []int{c.Rank()})
}

func TestSplit(t *testing.T) {
	mustRun(t, jobOf("abaabcb"), func(c *collective.Comm) error {
		part, err := c.Split([]int{0, 5, 0, 5, 0, -1, 0}[c.Rank()], -c.Rank()/2)
		if c.Rank() == 5 && part != nil {
			return errors.New("a negative color gave a communicator")
		}
		host, hostErr := c.SplitHost()
		if err = cmp.Or(err, hostErr); err != nil || part == nil {
			return err
		}
		inPart, err := members(c, part)
		onHost, hostErr := members(c, host)
		if err = cmp.Or(err, hostErr, expect("part", inPart, [][]int{{6, 4, 2, 0}, {3, 1}}[c.Rank()%2]),
			expect("host", onHost, [][]int{{0, 2, 3}, {1, 4, 6}}[hostsOf("abaabcb")[c.Rank()]])); err != nil {
			return err
		}
		got, from := []int{-1}, (part.Rank()+1)%part.Size()
		status, err := collective.Sendrecv(part, got, collective.AnySource, 0, []int{c.Rank()}, (part.Rank()+part.Size()-1)%part.Size(), 0)
		return cmp.Or(err, expect("message", []int{got[0], status.Source}, []int{inPart[from], from}), part.Close(), host.Barrier())
	})
}

func TestCommunicatorsWorkAtOnce(t *testing.T) {
	mustRun(t, shrunk(jobOf("aabb")), func(c *collective.Comm) error {
		var users errgroup.Group
		for user := range 3 {
			own, err := c.Dup()
			if err != nil {
				return err
			}
			users.Go(func() (err error) {
				for round := 0; round < 20 && err == nil; round++ {
					var part *collective.Comm
					if part, err = own.Split(own.Rank()%(user+1), 0); err == nil {
						err = cmp.Or(suite.Check(suite.Host(part), 13*round+user, algotable.Allreduce, algotable.Alltoall), part.Close())
					}
				}
				return err
			})
		}
		return users.Wait()
	})
}

func TestEndingTheContextFailsEveryCall(t *testing.T) {
	stop := errors.New("enough")
	for _, placement := range []string{"aa", "ab"} {
		ctx, cancel := context.WithCancelCause(t.Context())
		waiting, failed := make(chan struct{}), make(chan struct{})
		err := jobOf(placement).Run(ctx, asComm(func(c *collective.Comm) error {
			var err error
			if c.Rank() == 0 {
				close(waiting)
				err = c.Barrier()
				close(failed)
			} else {
				<-waiting
				cancel(stop)
				err = collective.Send(c, []int{1}, 0, 0)
				<-failed
			}
			if !errors.Is(err, context.Canceled) || !errors.Is(err, stop) || !errors.Is(c.Barrier(), stop) {
				return fmt.Errorf("got %q", fmt.Sprint(err))
			}
			return nil
		}))
		if cancel(nil); err != nil {
			t.Error(err)
		}
	}
}

func TestCloseEndsOtherGoroutinesCalls(t *testing.T) {
	closed := make(chan struct{})
	mustRun(t, jobOf("aa"), func(c *collective.Comm) error {
		twin, err := c.Dup()
		if err != nil || c.Rank() == 1 {
			<-closed
			return err
		}
		defer close(closed)
		pending, _ := c.Ibarrier()
		blocked := make(chan error)
		go func() { blocked <- twin.Barrier() }()
		if err := c.Close(); err != nil {
			return err
		}
		_, waitErr := pending.Wait()
		_, allocErr := collective.Alloc[int](c, 1)
		_, splitErr := c.Dup()
		for i, err := range []error{<-blocked, waitErr, allocErr, splitErr, c.Barrier(), collective.Send(c, []int{1}, 1, 0)} {
			if !errors.Is(err, collective.ErrClosed) {
				return fmt.Errorf("call %d gives %q", i, fmt.Sprint(err))
			}
		}
		return twin.Close()
	})
}

func TestCloseDeliversWhatWasSent(t *testing.T) {
	const n = 300_000
	for range 5 {
		mustRun(t, jobOf("ab"), func(c *collective.Comm) error {
			if c.Rank() == 0 {
				return collective.Send(c, pattern(0, 0, n), 1, 0)
			}
			// Nobody reads this, which makes a careless close reset the connection.
			_, _ = collective.Isend(c, make([]byte, 100_000), 0, 9)
			got := make([]int64, n)
			_, err := collective.Recv(c, got, 0, 0)
			return cmp.Or(err, expect("last message", got, pattern(0, 0, n)))
		})
	}
}

func TestAllocAndFree(t *testing.T) {
	mustRun(t, jobOf("a"), func(c *collective.Comm) error {
		buf, err := collective.Alloc[float64](c, 1000)
		if err != nil {
			return err
		}
		empty, emptyErr := collective.Alloc[float64](c, 0)
		_, negative := collective.Alloc[float64](c, -1)
		_, overflow := collective.Alloc[float64](c, 1<<61)
		_, huge := collective.Alloc[float64](c, 1<<50)
		_, pointers := collective.Alloc[*int](c, 1)
		err = errors.Join(emptyErr, collective.Free(c, empty), says(negative, "-1 elements"), says(overflow, "cannot make room"), says(huge, "more than this host"),
			says(pointers, "pointers"), says(collective.Free(c, buf[1:]), "not one that Alloc"), says(collective.Free(c, []int{1}), "not one that Alloc"), c.Close())
		if buf[999] = 1; len(buf) != 1000 || slices.Max(buf[:999]) != 0 {
			return errors.New("the memory is not zeroed")
		}
		return errors.Join(err, collective.Free(c, buf[:10]), says(collective.Free(c, buf), "freed already"))
	})
}

func TestCloseLeavesNothingBehind(t *testing.T) {
	// The status pages stay mapped, one for each rank.
	held := func() (files, mappings int) {
		open, _ := filepath.Glob("/proc/self/fd/*")
		maps, _ := os.ReadFile("/proc/self/maps")
		return len(open), strings.Count(string(maps), "memfd:gorun")
	}
	work := func(c *collective.Comm) error {
		twin, err := c.Dup()
		if err != nil {
			return err
		}
		return suite.Check(suite.Host(twin), 10, algotable.Alltoall)
	}
	mustRun(t, jobOf("ab"), work) // Go's poller opens files of its own
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	filesBefore, mappingsBefore := held()
	mustRun(t, jobOf("aabb"), work)
	if files, mappings := held(); files > filesBefore || mappings > mappingsBefore+4 {
		t.Errorf("files went from %d to %d, and mappings from %d to %d", filesBefore, files, mappingsBefore, mappings)
	}
}

func TestCloseWithRequests(t *testing.T) {
	onEachTransport(t, func(c *collective.Comm) error {
		twin, err := c.Dup()
		if err != nil {
			return err
		}
		got, peer := []int{0}, 1-c.Rank()
		receive, _ := collective.Irecv(twin, got, peer, 0)
		refused := twin.Close()
		err = cmp.Or(says(refused, "Wait for it first"), collective.Send(twin, []int{7}, peer, 0), second(receive.Wait()), expect("message", got, []int{7}), twin.Close())
		if c.Rank() == 0 {
			return cmp.Or(err, second(collective.Isend(c, make([]int, 1000), 1, 0))) // which Close must deliver
		}
		return cmp.Or(err, second(collective.Recv(c, make([]int, 1000), 0, 0)))
	})
}

func TestCloseDropsUnreadMessages(t *testing.T) {
	for name, test := range map[string]struct{ bytes, rounds int }{"eager": {8 << 10, 40}, "rendezvous": {1 << 20, 3}} {
		for _, placement := range []string{"aa", "ab"} {
			job := jobOf(placement)
			job.Config.Credit = 0 // which leaves each peer the least, so that a few messages use it up
			t.Run(name+" "+placement, func(t *testing.T) {
				t.Parallel()
				mustRun(t, job, func(c *collective.Comm) (err error) {
					for round := 0; round < 2*test.rounds && err == nil; round++ {
						err = closeWithUnreadMessage(c, make([]byte, test.bytes/2), round%2 == 0)
					}
					return err
				})
			})
		}
	}
}

// closeWithUnreadMessage has rank 0 send a message that rank 1 never receives, either before or after rank 1 closes.
func closeWithUnreadMessage(c *collective.Comm, message []byte, beforeClose bool) error {
	dup, err := c.Dup()
	switch {
	case err != nil:
		return err
	case c.Rank() == 0 && beforeClose:
		return cmp.Or(collective.Send(dup, message, 1, 0), dup.Close())
	case c.Rank() == 0:
		return cmp.Or(c.Barrier(), collective.Send(dup, message, 1, 0), dup.Close(), c.Barrier())
	case beforeClose:
		_, err := dup.Probe(0, 0)
		closeErr := dup.Close()
		return cmp.Or(err, wraps(closeErr, collective.ErrDropped), says(closeErr, "1 message", "from rank 0 with tag 0"), dup.Close())
	}
	return cmp.Or(dup.Close(), c.Barrier(), c.Barrier())
}

func TestCommunicatorsOfAnyShapeReuseWindows(t *testing.T) {
	mustRun(t, jobOf("aaaaa"), func(c *collective.Comm) error {
		var open []*collective.Comm
		for round := range 48 {
			part, err := c.Split(min(c.Rank()/(2+round%4), 1), 0)
			if err != nil {
				return err
			}
			sums := pattern(part.Rank(), 0, 1+round%5*300)
			if round%7 < 2 {
				var request *collective.Request
				request, err = collective.Iallreduce(part, sums, sums, collective.Sum)
				err = cmp.Or(err, collective.WaitAll(request))
			} else {
				err = collective.Allreduce(part, sums, sums, collective.Sum)
			}
			open = append(open, part)
			for (round < 24 || round%12 == 11) && len(open) > 0 { // more at once than a rank keeps
				err, open = cmp.Or(err, open[0].Close()), open[1:]
			}
			if err = cmp.Or(err, expect("sums", sums, suite.Sum(part.Size(), 0, len(sums)))); err != nil {
				return err
			}
		}
		return nil
	})
}
