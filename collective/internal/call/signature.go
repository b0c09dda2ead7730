package call

import (
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A Signature holds what the ranks of a collective must agree on. Fields that do not apply are zero.
type Signature struct {
	Kind   status.Kind
	Device bool // the buffers are on a GPU
	Op     reduce.Op
	Type   Type
	Root   int
	Count  int // elements in one rank's block, or status.Varies
}

// A Label is a Signature as it travels:
//
//	0: type (32 bits), digest (16), device (1), operator (7), kind (8)
//	1: count (40), root (24)
type Label [2]uint64

// MostElements bounds Signature.Count.
const MostElements = 1<<39 - 1

// Label packs s. digest stands for whatever else the ranks must agree on.
func (s *Signature) Label(digest uint16) Label {
	first := uint64(s.Type)<<32 | uint64(digest)<<16 | uint64(s.Op)<<8 | uint64(s.Kind)
	if s.Device {
		first |= 1 << 15
	}
	return Label{first, uint64(s.Count)<<24 | uint64(s.Root)}
}

// Call unpacks the label of a communicator's seq'th collective.
func (l Label) Call(seq uint64) status.Call {
	return status.Call{
		Seq:    seq,
		Kind:   status.Kind(l[0]),
		Op:     reduce.Op(l[0] >> 8 & 0x7f),
		Device: l[0]&(1<<15) != 0,
		Type:   reduce.Type(l[0] >> 32),
		Count:  int64(l[1]) >> 24,
		Peer:   int32(l[1] & (1<<24 - 1)),
	}
}
