package liveness

import (
	"sync"
	"testing"

	"github.com/gorun-hpc/gorun/internal/status"
)

func TestRankIsStuckOnlyAfterAWholeIntervalWithoutProgress(t *testing.T) {
	page, err := status.Open(nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	var lock sync.Mutex
	var moves uint64
	var wait, timed Wait
	r := NewReporter(page, &lock, &moves, Options{InProcess: true})
	lock.Lock()
	moves++
	r.Show(&wait, new(status.Waiting), 1, false)
	if !r.Moved() {
		t.Error("a new wait hides the progress since the last report")
	}
	r.MarkProgress()
	r.Show(&timed, new(status.Waiting), 1, true)
	r.MarkNoProgress()
	if r.Stuck() {
		t.Error("a rank is stuck although one of its waits has a deadline")
	}
	r.Hide(&timed)
	r.MarkNoProgress()
	if !r.Stuck() {
		t.Error("a rank that only waits is not stuck")
	}
	r.Hide(&wait)
	if r.Stuck() {
		t.Error("a rank is still stuck after its wait has ended")
	}
}
