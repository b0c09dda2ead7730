package channel

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"testing/synctest"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// connect returns the Sets at the two ends of a connection.
func connect(t *testing.T) (near, far *Set) {
	toNear, toFar := make(chan wire.ChannelUpdate, 1000), make(chan wire.ChannelUpdate, 1000)
	near = NewSet(func(update wire.ChannelUpdate) { toFar <- update })
	far = NewSet(func(update wire.ChannelUpdate) { toNear <- update })
	go func() {
		for {
			select {
			case update := <-toNear:
				near.Deliver(update)
			case update := <-toFar:
				far.Deliver(update)
			case <-t.Context().Done():
				return
			}
		}
	}()
	return near, far
}

func TestAStuckReaderHoldsUpOnlyItsOwnChannel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := connect(t)
		data := bytes.Repeat([]byte("0123456"), window)
		stuck, other := far.Open(1), far.Open(2)
		for id := 1; id <= 2; id++ {
			c := near.Open(id)
			go func() {
				_, _ = c.Write(data)
				_ = c.CloseWrite()
			}()
		}
		wantData := func(c *Channel) {
			t.Helper()
			if got, err := io.ReadAll(c); err != nil || !bytes.Equal(got, data) {
				t.Errorf("%d of %d bytes arrived (%v)", len(got), len(data), err)
			}
		}
		wantData(other)
		synctest.Wait()
		if held := stuck.unread.Len(); held != window {
			t.Errorf("the stuck channel holds %d bytes", held)
		}
		wantData(stuck)
	})
}

func TestClosingLeavesTheDataAndGivesTheReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := connect(t)
		ours, theirs := near.Open(1), far.Open(1)
		_, _ = io.WriteString(theirs, "last")
		theirs.CloseWith("killed")
		_, errWrite := ours.Write(make([]byte, 2*window))
		got, _ := io.ReadAll(ours)
		if errWrite == nil || string(got) != "last" || ours.Diagnostics() != "killed" {
			t.Errorf("writing gave %v, reading %q, and the reason is %q", errWrite, got, ours.Diagnostics())
		}

		before := near.Open(2)
		near.Break("lost")
		for _, c := range []*Channel{before, near.Open(3)} {
			if _, err := c.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || c.Diagnostics() != "lost" {
				t.Errorf("channel %d gave %v and %q", c.id, err, c.Diagnostics())
			}
		}
	})
}
