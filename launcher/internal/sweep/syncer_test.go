package sweep

import (
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestLinesAreSyncedInGroupsAndNobodyWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var syncs atomic.Int32
		disk := make(chan error)
		s := startSyncer(func() error {
			syncs.Add(1)
			return <-disk
		})
		for range 100 {
			must(t, s.request())
			synctest.Wait()
		}
		disk <- nil
		time.Sleep(2 * syncInterval)
		disk <- syscall.EIO
		close(disk)
		time.Sleep(time.Hour)
		if n := syncs.Load(); n != 2 {
			t.Errorf("100 lines took %d syncs, want one for the first and one for the rest", n)
		}
		if next, last := s.request(), s.close(); !errors.Is(next, syscall.EIO) || !errors.Is(last, syscall.EIO) {
			t.Errorf("after a failed sync, the next line got %v and the end got %v", next, last)
		}
	})
}
