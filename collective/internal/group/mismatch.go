package group

import (
	"fmt"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
)

// Matches reports whether a message belongs to the current collective, and ends the job if it does not.
func (g *Group) Matches(m *message.Message) bool {
	if m.Header.Serial != uint32(g.seq) || m.Header.Label != g.label.Words() {
		_ = g.Abort(g.mismatchError(m.From, nearestSeq(g.seq, m.Header.Serial), call.LabelOf(m.Header.Label)))
	}
	return g.err == nil
}

// CheckSize reports whether a rank has sent as many bytes as this one expects, and ends the job if it has not.
func (g *Group) CheckSize(from, sent, expected int) bool {
	if sent != expected {
		_ = g.Abort(status.WithKind(status.ErrMismatch, fmt.Sprintf("mismatched counts in %s: %s sent %d bytes, but %s expected %d",
			g.Call().Name(), g.member.RankName(g.jobRanks[from]), sent, g.member.RankName(g.member.Rank), expected)))
	}
	return g.err == nil
}

// CheckUnreceived returns an error if a message of a finished collective was never received. That is the only trace
// of a mismatch in which the ranks only sent, as when two of them take themselves for the root of a Bcast.
func (g *Group) CheckUnreceived() (err error) {
	g.engine.EachEarly(func(from int, h *transport.Header) {
		seq := nearestSeq(g.seq, h.Serial)
		if err == nil && g.err == nil && h.Context == g.Context(g.Rank, g.context) && seq <= g.seq {
			err = g.mismatchError(from, seq, call.LabelOf(h.Label))
		}
	})
	return err
}

// nearestSeq returns the sequence number nearest to current whose low 32 bits are serial.
func nearestSeq(current uint64, serial uint32) uint64 {
	return current + uint64(int32(serial-uint32(current)))
}

// mismatchError contrasts a peer's collective with this rank's of the same number or, if that is forgotten, its current one.
func (g *Group) mismatchError(jobRank int, seq uint64, theirs call.Label) error {
	own := g.Call()
	if g.seq-seq < uint64(len(g.history)) {
		if past := g.history[seq%uint64(len(g.history))]; past != (call.Label{}) {
			own = past.Call(seq)
		}
	}
	text := status.Mismatch(
		status.Caller{Rank: g.member.Rank, Host: g.member.HostName(g.member.Rank), Call: own},
		status.Caller{Rank: jobRank, Host: g.member.HostName(jobRank), Call: theirs.Call(seq)})
	if own == theirs.Call(seq) {
		text += " (these differ in element type, in counts or in GORUN_ALGORITHM)"
	}
	return status.WithKind(status.ErrMismatch, text)
}
