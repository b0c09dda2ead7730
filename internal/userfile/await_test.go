package userfile

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAwaitAbandonsOnlyASlowOperationWhoseContextHasEnded(t *testing.T) {
	for _, c := range []struct {
		operation, timeout, returnsAfter time.Duration
		stuck                            bool
	}{
		{operation: time.Hour, timeout: 2 * time.Hour, returnsAfter: time.Hour},
		{operation: slowLimit / 2, timeout: 0, returnsAfter: slowLimit / 2},
		{operation: time.Hour, timeout: 0, returnsAfter: slowLimit, stuck: true},
		{operation: time.Hour, timeout: time.Minute, returnsAfter: time.Minute + noticeTime, stuck: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
			defer cancel()
			started := time.Now()
			got, err := Await(ctx, "some/path", func() (int, error) { time.Sleep(c.operation); return 7, nil })
			stuck := errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "some/path")
			if took := time.Since(started); took != c.returnsAfter || stuck != c.stuck || !stuck && got != 7 {
				t.Errorf("%+v: got %d and %v after %v", c, got, err, took)
			}
			time.Sleep(c.operation) // the bubble must outlast an abandoned operation
		})
	}
}
