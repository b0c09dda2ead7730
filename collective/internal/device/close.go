package device

import (
	"errors"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/collective/internal/message"
)

// Freeing memory that another process has open is undefined in CUDA. So each rank closes its peers' workspaces and tells
// them so, and frees its own workspace only once all of them have told it the same.

// closeTimeout is how long Close waits for the other ranks of its host. It must not wait for ever: the program may be
// exiting with an error that it has yet to print, while those ranks wait for it in another call.
const closeTimeout = 2 * time.Second

// closedTag is the tag of the message that says "I have closed your workspace". No transfer uses it.
const closedTag = 0

// A closeHandshake is the unfinished part of that exchange.
type closeHandshake struct {
	awaited  []int // ranks whose message has not arrived
	requests []*message.Request
}

// Close releases the Link, whose calls must have finished. If a peer still has the workspace open after closeTimeout,
// the workspace is left for cuda.Device.Reclaim.
func (l *Link) Close() (err error) {
	if l.endpoint != nil {
		l.closing.awaited = l.endpoint.DirectPeers()
		err = l.endpoint.Disconnect()
		l.shakeHands()
		err = errors.Join(err, l.endpoint.FreeWhen(l.PeersClosed))
	}
	for _, m := range []*mover{l.steps.mover, l.Messages.mover} {
		if m != nil {
			err = errors.Join(err, m.close())
		}
	}
	return err
}

func (l *Link) shakeHands() {
	if len(l.closing.awaited) == 0 || l.engine.Err() != nil {
		return
	}
	for _, rank := range l.closing.awaited {
		l.closing.requests = append(l.closing.requests, l.send(rank, closedTag, nil))
	}
	deadline, delay := time.Now().Add(closeTimeout), 10*time.Microsecond
	for !l.PeersClosed() && l.engine.Err() == nil && time.Now().Before(deadline) {
		time.Sleep(delay)
		delay = min(2*delay, 5*time.Millisecond)
	}
}

// PeersClosed reports whether every rank that had the workspace open has closed its Link. It may be called only after
// Close, by one goroutine at a time, and it does not wait.
func (l *Link) PeersClosed() bool {
	h := &l.closing
	if len(h.awaited)+len(h.requests) > 0 && l.engine.Err() == nil {
		l.engine.Progress()
		h.awaited = slices.DeleteFunc(h.awaited, func(rank int) bool {
			// The receive is posted only once its message is here. One that stayed posted would slow the rank's other waits.
			arrived := l.engine.Peek(l.control.JobRank(rank), new(l.control.Header(l.control.Rank)), new(message.Message))
			if arrived {
				h.requests = append(h.requests, l.receive(rank, closedTag, nil))
			}
			return arrived
		})
		h.requests = slices.DeleteFunc(h.requests, func(r *message.Request) bool { return r == nil || l.engine.Done(r, new(message.Message)) })
	}
	return len(h.awaited)+len(h.requests) == 0
}
