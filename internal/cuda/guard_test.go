package cuda

import (
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
)

func always() bool { return true }

func counting(count *atomic.Int32) func() error {
	return func() error {
		count.Add(1)
		return nil
	}
}

func TestAReleaseWaitsForAnExternalWait(t *testing.T) {
	d, ended, started, result := new(Device), false, make(chan struct{}), make(chan error)
	d.BeginExternalWait()
	go func() {
		close(started)
		result <- d.ReleaseWhen(always, func() error {
			if !ended {
				return errors.New("the release ran during an external wait")
			}
			return nil
		})
	}()
	<-started
	runtime.Gosched()
	d.FreeLater(0) // which must not wait
	ended = true
	d.EndExternalWait()
	if err := <-result; err != nil {
		t.Fatal(err)
	}
}

func TestReclaimRunsADeferredReleaseOnceItIsReadyAndSafe(t *testing.T) {
	d, released, ready := new(Device), new(atomic.Int32), false
	if err := d.ReleaseWhen(func() bool { return ready }, counting(released)); err != nil || d.Reclaim() || released.Load() != 0 {
		t.Fatalf("a release that is not ready ran %d times (%v)", released.Load(), err)
	}
	ready = true
	d.BeginExternalWait()
	if d.Reclaim() || released.Load() != 0 {
		t.Fatal("Reclaim ran it during an external wait")
	}
	d.EndExternalWait()
	first, second := d.Reclaim(), d.Reclaim()
	if !first || !second || released.Load() != 1 {
		t.Fatalf("it ran %d times, want once", released.Load())
	}
}
