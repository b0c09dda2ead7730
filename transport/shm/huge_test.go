package shm

import "testing"

func TestOnlyWholePagesOfAReusedBufferArePromoted(t *testing.T) {
	memory := make([]byte, 5*hugePage)
	memory = memory[-addressOf(memory)%hugePage:]
	for _, test := range []struct{ from, to, wantFrom, wantTo int }{
		{0, 2 * hugePage, 0, 2 * hugePage},
		{1, 3*hugePage + 1, hugePage, 3 * hugePage},
		{1, 2*hugePage - 1, 0, 0},
		{8, 16, 0, 0},
	} {
		var p hugePagePromoter
		for use := 1; use <= 3*hugeAfter; use++ {
			var want []byte
			if use == hugeAfter && test.wantTo > 0 {
				want = memory[test.wantFrom:test.wantTo]
			}
			if got := p.due(memory[test.from:test.to]); addressOf(got) != addressOf(want) || len(got) != len(want) {
				t.Errorf("use %d of %+v moves %d bytes at %#x", use, test, len(got), addressOf(got))
			}
		}
	}
}
