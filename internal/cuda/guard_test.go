package cuda

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// guardOnly returns a Device that has no context. The guard itself makes no call to the driver.
func guardOnly() *Device {
	d := new(Device)
	d.guard.idle.L = &d.guard.mu
	return d
}

func always() bool { return true }

func counting(count *atomic.Int32) func() error {
	return func() error {
		count.Add(1)
		return nil
	}
}

func TestAReleaseWaitsForEveryExternalWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, released := guardOnly(), new(atomic.Int32)
		d.BeginExternalWait()
		go d.ReleaseWhen(always, counting(released)) //nolint:errcheck // counting returns nil
		synctest.Wait()
		d.BeginExternalWait() // which must not wait behind the release
		d.EndExternalWait()
		synctest.Wait()
		if released.Load() != 0 {
			t.Fatal("the release ran during an external wait")
		}
		d.EndExternalWait()
		synctest.Wait()
		if released.Load() != 1 {
			t.Fatal("the release did not run after the last wait")
		}
	})
}

func TestReclaimRunsADeferredReleaseOnceItIsReadyAndSafe(t *testing.T) {
	d, released, ready := guardOnly(), new(atomic.Int32), false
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
