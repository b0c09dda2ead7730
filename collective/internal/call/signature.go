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

// A Label is a Signature packed into two words, which travel in every message and window step of a collective.
type Label struct {
	First  uint64 // type (32 bits), digest (16), device (1), operator (7), kind (8)
	Second uint64 // count (40), root (24)
}

// LabelOf returns the label in a message's header.
func LabelOf(words [2]uint64) Label { return Label{words[0], words[1]} }

// Words returns the label for a message's header.
func (l Label) Words() [2]uint64 { return [2]uint64{l.First, l.Second} }

// WithRoot returns l with another root.
func (l Label) WithRoot(root int) Label { return Label{l.First, l.Second&^rootMask | uint64(root)} }

// WithDigest returns l with another digest.
func (l Label) WithDigest(digest uint16) Label {
	return Label{l.First&^digestMask | uint64(digest)<<16, l.Second}
}

const (
	rootMask   = 1<<24 - 1
	digestMask = 0xffff << 16
)

// MaxElements bounds Signature.Count.
const MaxElements = 1<<39 - 1

// Label packs s. digest stands for whatever else the ranks must agree on.
func (s *Signature) Label(digest uint16) Label {
	first := uint64(s.Type)<<32 | uint64(digest)<<16 | uint64(s.Op)<<8 | uint64(s.Kind)
	if s.Device {
		first |= 1 << 15
	}
	return Label{first, uint64(s.Count)<<24 | uint64(s.Root)}
}

// Kind returns the kind of the call.
func (l Label) Kind() status.Kind { return status.Kind(l.First) }

// Device reports whether the buffers are on a GPU.
func (l Label) Device() bool { return l.First&(1<<15) != 0 }

// Call unpacks the label of a communicator's seq'th collective.
func (l Label) Call(seq uint64) (c status.Call) {
	l.Unpack(seq, &c)
	return c
}

// Unpack is Call into the caller's memory. That is quicker, because copying a struct stalls just after its small fields were written.
func (l Label) Unpack(seq uint64, c *status.Call) {
	c.Seq, c.Count, c.Peer = seq, int64(l.Second)>>24, int32(l.Second&rootMask)
	c.Kind, c.Op, c.Device, c.Type = l.Kind(), reduce.Op(l.First>>8&0x7f), l.Device(), reduce.Type(l.First>>32)
}
