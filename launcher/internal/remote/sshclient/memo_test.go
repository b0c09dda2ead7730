package sshclient

import (
	"sync"
	"sync/atomic"
	"testing"
)

func TestMemoComputesOnceUntilForgotten(t *testing.T) {
	var m memo[int32]
	var calls atomic.Int32
	count := func(string) (int32, error) { return calls.Add(1), nil }
	for _, want := range []int32{1, 2} {
		var hosts sync.WaitGroup
		for range 20 {
			hosts.Go(func() {
				if got, _ := m.get("key", count); got != want {
					t.Errorf("got the result of call %d, want that of call %d", got, want)
				}
			})
		}
		hosts.Wait()
		m.forget("key")
	}
}
