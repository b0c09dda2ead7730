package sshclient

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
)

func TestMemoComputesOnceUntilForgotten(t *testing.T) {
	var m memo[int32]
	var calls atomic.Int32
	failure := errors.New("no such file")
	count := func(string) (int32, error) { return calls.Add(1), failure }
	for _, want := range []int32{1, 2} {
		var hosts sync.WaitGroup
		for range 20 {
			hosts.Go(func() {
				if got, err := m.get("key", count); got != want || !errors.Is(err, failure) {
					t.Errorf("got %d, %v; want the result and the error of call %d", got, err, want)
				}
			})
		}
		hosts.Wait()
		m.forget("key")
	}
}
