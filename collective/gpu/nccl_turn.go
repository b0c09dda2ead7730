package gpu

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// An ncclTurn lets only one of a device's communicators be in NCCL at a time.
//
// NCCL's kernels wait for other ranks. If two ranks started two communicators' kernels in opposite orders, they would
// deadlock whenever the second kernel could not start: because the GPU is full, or because another library is in cudaFree,
// which waits for the first. A fixed order would not do, since ranks may queue the calls of different communicators in
// any order. So a call starts only when it has the turn on every one of its ranks.
type ncclTurn struct {
	mu    sync.Mutex   // held by the call that has the turn
	comms atomic.Int32 // the device's communicators that use NCCL, or are about to
}

// take is a collective that gets the turn on all ranks of a communicator. Unless it fails, release must follow.
// minOverRanks replaces each value with its minimum over those ranks.
func (t *ncclTurn) take(minOverRanks func(values []int) error) error {
	const firstPause, longestPause = 100 * time.Microsecond, time.Millisecond
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		// This also waits for late ranks, which may first need the turn for another call.
		negatedComms := []int{-int(t.comms.Load())}
		if err := minOverRanks(negatedComms); err != nil {
			return err
		}
		if negatedComms[0] == -1 { // no rank has another communicator, and one that is made later will give way
			t.mu.Lock()
			return nil
		}

		const refused, granted = 0, 1
		votes := []int{refused, rand.Int()}
		locked := t.mu.TryLock()
		if locked {
			votes[0] = granted
		}
		err := minOverRanks(votes)
		if err == nil && votes[0] == granted {
			return nil
		}
		if locked {
			t.mu.Unlock()
		}
		if err != nil {
			return err
		}
		// Two calls may each have had the turn on some ranks. All ranks of one pause for the same random time, to break the tie.
		time.Sleep(time.Duration(votes[1]) % pause)
	}
}

func (t *ncclTurn) release() { t.mu.Unlock() }
