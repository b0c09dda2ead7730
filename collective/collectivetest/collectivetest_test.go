package collectivetest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/collectivetest"
)

func TestRunCallsEveryRank(t *testing.T) {
	var seen atomic.Int32
	collectivetest.Run(t, 5, func(c *collective.Comm) error {
		seen.Or(1 << c.Rank())
		return c.Barrier()
	})
	if seen.Load() != 0b11111 {
		t.Errorf("the ranks that ran are %b", seen.Load())
	}
}

func TestHostsMayHaveAnyNumbers(t *testing.T) {
	collectivetest.RunHosts(t, []int{70, -1, 70}, func(c *collective.Comm) error {
		host, err := c.SplitHost()
		if err == nil && host.Size() != 2-c.Rank()%2 {
			err = fmt.Errorf("its host has %d ranks", host.Size())
		}
		return err
	})
}

func TestDoReturnsTheFirstFailure(t *testing.T) {
	broken := errors.New("broken")
	onRankOne := func(act func() error) error {
		return collectivetest.Do(t.Context(), []int{0, 0, 1}, func(c *collective.Comm) error {
			if c.Rank() == 1 {
				return act()
			}
			return c.Barrier()
		})
	}
	if err := onRankOne(func() error { return broken }); !errors.Is(err, broken) {
		t.Errorf("after an error, got %v", err)
	}
	if err := onRankOne(func() error { runtime.Goexit(); return nil }); !strings.Contains(fmt.Sprint(err), "rank 1: its goroutine exited") {
		t.Errorf("after Goexit, got %v", err)
	}
	if err := collectivetest.Do(t.Context(), nil, nil); err == nil {
		t.Error("a job of no ranks is accepted")
	}
}

// Ranks that disagree get an error instead of a hang.
func ExampleDo() {
	err := collectivetest.Do(context.Background(), []int{0, 0}, func(c *collective.Comm) error {
		return collective.Bcast(c, make([]float32, 4+c.Rank()), 0)
	})
	fmt.Println(strings.Contains(err.Error(), "rank 1 on host0 called Bcast #1 (float32 x 5, root 0)"))
	// Output: true
}
