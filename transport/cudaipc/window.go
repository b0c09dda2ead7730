package cudaipc

import "github.com/gorun-hpc/gorun/internal/cuda"

// The ranks of a fully connected host can work in rounds. In each, a rank queues writes to its Window, calls Publish, and
// then queues reads of what any rank Published. The halves of the workspace take turns, so one barrier a round is
// enough: a half is written again only after a further Publish, which every reader enters with its reads done.

// Window returns where this rank writes what it will publish next.
func (e *Endpoint) Window() cuda.Pointer { return e.windowOf(e.peers.Rank(), e.current) }

// Publish finishes this rank's queued work and waits until every local rank has done so too.
func (e *Endpoint) Publish() error {
	if err := e.stream.Wait(); err != nil {
		return err
	}
	e.current = 1 - e.current
	return e.peers.BarrierLocal()
}

// Published returns what a local rank wrote before the last Publish. It stays valid until this rank's next Publish.
// This rank may also write there, for the other to find in its Window after that Publish.
func (e *Endpoint) Published(rank int) cuda.Pointer { return e.windowOf(rank, 1-e.current) }

func (e *Endpoint) windowOf(rank, half int) cuda.Pointer {
	return e.mapped[rank].base.Add(half * e.half)
}
