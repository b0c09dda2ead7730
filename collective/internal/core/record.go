package core

import (
	"slices"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// Calls are recorded only under --profile. The quickest test c.recorder themselves, and otherwise these functions do.

func (j *job) openRecorder() (err error) {
	m := j.member
	if m.Profile == nil {
		return nil
	}
	defer m.Profile.Close()
	j.recorder, err = profile.Open(m.Profile, slices.Index(j.engine.Locals(), m.Rank), len(m.HostOf))
	return err
}

func sortOf(kind status.Kind, device bool, mode profile.Mode) profile.Sort {
	if device {
		mode |= profile.Device
	}
	return profile.Sort{Kind: kind, Mode: mode}
}

// beginCollective records the larger buffer as the call's size.
func (c *Comm) beginCollective(p *plan, seq uint64, mode profile.Mode) profile.Span {
	if c.recorder == nil {
		return profile.Span{}
	}
	return c.recorder.Begin(sortOf(p.label.Kind(), p.label.Device(), mode), max(p.dstBytes, p.srcBytes), int(seq), profile.Nobody, p.work.Algorithm)
}

// end finishes any call. awaited is a rank of the job.
func (c *Comm) end(span profile.Span, awaited int, algorithm string) {
	if c.recorder != nil {
		c.recorder.End(span, &profile.Outcome{Awaited: awaited, Algorithm: algorithm})
	}
}

// recordedPeer turns a peer that has not been checked into a rank of the job.
func (c *Comm) recordedPeer(peer int) int {
	if uint(peer) >= uint(c.layout.Size) {
		return profile.Nobody
	}
	return c.layout.JobRank(peer)
}

func (c *Comm) beginMessage(kind status.Kind, bytes, peer, tag int) profile.Span {
	if c.recorder == nil {
		return profile.Span{}
	}
	return c.recorder.Begin(profile.Sort{Kind: kind}, bytes, tag, c.recordedPeer(peer), "")
}

// endReceive finishes a call that has waited for a message.
func (c *Comm) endReceive(span profile.Span, e call.Element, s Status, err error) {
	if c.recorder == nil {
		return
	}
	outcome := profile.Outcome{Awaited: profile.Nobody}
	if err == nil && s.Source != NoRank {
		last := c.element.Load()
		if last.Element != e { // another goroutine has used another since
			last, _ = elementOf(e)
		}
		outcome = profile.Outcome{Awaited: c.layout.JobRank(s.Source), Received: true, Bytes: s.Count * int(uint32(last.label)), Tag: s.Tag}
	}
	c.recorder.End(span, &outcome)
}

// beginDescribed records a call by what the status page would show of it.
func (c *Comm) beginDescribed(d *status.Call, mode profile.Mode) profile.Span {
	if c.recorder == nil {
		return profile.Span{}
	}
	bytes, number, peer := int(max(d.Count, 0)), int(d.Tag), int(d.Peer)
	if d.Type != reduce.Opaque {
		bytes *= d.Type.Size()
	}
	if d.Seq != 0 {
		number, peer = int(d.Seq), profile.Nobody
	}
	return c.recorder.Begin(sortOf(d.Kind, d.Device, mode), bytes, number, peer, "")
}

// awaited returns the rank of the job that a wait for r depended on.
func (r *Request) awaited() int {
	switch described := &r.about.Call; {
	case described.Seq != 0:
		return profile.Nobody // which the call in the background names
	case described.Kind == status.Irecv && r.finished.Load() && r.err == nil:
		return r.comm.recordedPeer(r.status.Source)
	default:
		return int(described.Peer)
	}
}
