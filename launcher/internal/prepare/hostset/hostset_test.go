package hostset

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func TestAHostIsLateOnlyIfItLagsBehindTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Options{Events: func(event.Event) {}}, wire.Setup{})
		defer s.Close()
		s.Dial = func(ctx context.Context, _ hostfile.Host) (pool.Stream, bool, error) {
			<-ctx.Done()
			return nil, false, ctx.Err()
		}
		s.Pool.Add([]hostfile.Host{{Name: "silent"}})
		const othersTake = 3 * spareTimeout
		enough := func([]*pool.Host) bool { return time.Since(s.Created) > othersTake }
		// The second wait is a restart's, which does not give the host all that time again.
		for _, want := range []time.Duration{othersTake + spareTimeout, progressInterval} {
			began := time.Now()
			if err := s.await(t.Context(), s.Pool.Hosts(), false, enough); err != nil || time.Since(began) != want {
				t.Errorf("the wait ended after %v (%v), want %v", time.Since(began), err, want)
			}
		}
	})
}
