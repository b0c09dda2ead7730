package core

import (
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A tracer records a communicator's calls for --profile. Without that flag its methods do nothing.
// The quickest calls check enabled first, to save even the cost of calling them.
type tracer struct {
	recorder *profile.Recorder // the job's; nil without --profile
	layout   *group.Layout
}

func (t *tracer) enabled() bool { return t.recorder != nil }

func callTypeOf(kind status.Kind, device bool, mode profile.Mode) profile.CallType {
	if device {
		mode |= profile.Device
	}
	return profile.CallType{Kind: kind, Mode: mode}
}

// beginCollective takes the larger buffer as the call's size.
func (t *tracer) beginCollective(p *plan, seq uint64, mode profile.Mode) profile.Span {
	if t.recorder == nil {
		return profile.Span{}
	}
	return t.recorder.Begin(callTypeOf(p.label.Kind(), p.label.Device(), mode), max(p.dstBytes, p.srcBytes), int(seq), profile.NoRank, p.work.Algorithm)
}

func (t *tracer) beginMessage(kind status.Kind, bytes, peer, tag int) profile.Span {
	if t.recorder == nil {
		return profile.Span{}
	}
	return t.recorder.Begin(profile.CallType{Kind: kind}, bytes, tag, t.jobRank(peer), "")
}

// beginCall records any call, from the description that the status page shows of it.
func (t *tracer) beginCall(d *status.Call, mode profile.Mode) profile.Span {
	if t.recorder == nil {
		return profile.Span{}
	}
	bytes, number, peer := int(max(d.Count, 0)), int(d.Tag), int(d.Peer)
	if d.Type != reduce.Opaque {
		bytes *= d.Type.Size()
	}
	if d.Seq != 0 {
		number, peer = int(d.Seq), profile.NoRank
	}
	return t.recorder.Begin(callTypeOf(d.Kind, d.Device, mode), bytes, number, peer, "")
}

// end finishes any call. awaited is the rank of the job that it waited for, or profile.NoRank.
func (t *tracer) end(span profile.Span, awaited int, algorithm string) {
	if t.recorder != nil {
		t.recorder.End(span, &profile.Outcome{Awaited: awaited, Algorithm: algorithm})
	}
}

// endReceive finishes a call that has waited for a message with the given elements.
func (t *tracer) endReceive(span profile.Span, elements label, s Status, err error) {
	if t.recorder == nil {
		return
	}
	outcome := profile.Outcome{Awaited: profile.NoRank}
	if err == nil && s.Source != NoRank {
		outcome = profile.Outcome{Awaited: t.layout.JobRank(s.Source), Received: true, Bytes: s.Count * elements.size(), Tag: s.Tag}
	}
	t.recorder.End(span, &outcome)
}

// jobRank turns a peer, which may not have been checked yet, into a rank of the job or profile.NoRank.
func (t *tracer) jobRank(peer int) int {
	if uint(peer) >= uint(t.layout.Size) {
		return profile.NoRank
	}
	return t.layout.JobRank(peer)
}

// awaitedBy returns the rank of the job that a wait for r depended on.
func (t *tracer) awaitedBy(r *Request) int {
	if t.recorder == nil || r.isCollective() { // the record of a collective's background work names the rank
		return profile.NoRank
	}
	described, done := r.describe()
	if described.Kind != status.Irecv || !done {
		return int(described.Peer)
	}
	s, err := r.result()
	if err != nil {
		return profile.NoRank
	}
	return t.jobRank(s.Source)
}
