// Package status explains why a job waits.
//
// Each rank writes its current calls to a Page of memory that it shares with its agent. The agent copies the page into
// a Snapshot with Read. The launcher gives the snapshots of all ranks to a Monitor, which describes stalls, and
// recognises the mismatches and deadlocks that are certain.
package status

import (
	"fmt"
	"strings"

	"github.com/gorun-hpc/gorun/internal/reduce"
)

// A Kind names a call of the library. Changing its values needs a new bootstrap.Version.
type Kind uint8

// The kinds of call.
const (
	Init Kind = iota + 1
	Close
	Send
	Recv
	Sendrecv
	Probe
	Isend
	Irecv
	Barrier
	Bcast
	Scatter
	Scatterv
	Gather
	Gatherv
	Allgather
	Allgatherv
	Alltoall
	Alltoallv
	Reduce
	Allreduce
	ReduceScatter
	Scan
	Exscan
	Split
	Dup
	Ibarrier
	Ibcast
	Iallreduce
	Iallgather
	Ialltoall
	IreduceScatter
)

// A role says what the Peer of a kind of call means.
type role uint8

const (
	noPeer role = iota
	root
	destination
	source
)

type traits struct {
	name string
	peer role
}

var kinds = [...]traits{
	Init: {"Init", noPeer}, Close: {"Close", noPeer}, Split: {"Split", noPeer}, Dup: {"Dup", noPeer},
	Send: {"Send", destination}, Isend: {"Isend", destination},
	Recv: {"Recv", source}, Irecv: {"Irecv", source}, Sendrecv: {"Sendrecv", source}, Probe: {"Probe", source},
	Barrier: {"Barrier", noPeer}, Ibarrier: {"Ibarrier", noPeer},
	Bcast: {"Bcast", root}, Ibcast: {"Ibcast", root},
	Scatter: {"Scatter", root}, Scatterv: {"Scatterv", root}, Gather: {"Gather", root}, Gatherv: {"Gatherv", root},
	Allgather: {"Allgather", noPeer}, Allgatherv: {"Allgatherv", noPeer},
	Alltoall: {"Alltoall", noPeer}, Alltoallv: {"Alltoallv", noPeer},
	Reduce: {"Reduce", root}, Allreduce: {"Allreduce", noPeer}, Iallreduce: {"Iallreduce", noPeer},
	ReduceScatter: {"ReduceScatter", noPeer}, Scan: {"Scan", noPeer}, Exscan: {"Exscan", noPeer},
	Iallgather: {"Iallgather", noPeer}, Ialltoall: {"Ialltoall", noPeer}, IreduceScatter: {"IreduceScatter", noPeer},
}

func (k Kind) traits() traits {
	if k == 0 || int(k) >= len(kinds) {
		return traits{name: fmt.Sprintf("call %d", uint8(k))}
	}
	return kinds[k]
}

func (k Kind) String() string { return k.traits().name }

// IsMessage reports whether the call has a peer and a tag.
func (k Kind) IsMessage() bool { return k.traits().peer >= destination }

const (
	// Any is a wildcard source or tag, and the peer of a wait that more than one rank could end.
	Any = -1
	// Varies is the count of a collective whose ranks may each give their own.
	Varies = -1
)

// A Call is the signature of one call. The ranks of a collective must all give equal ones.
// It holds no pointers, and fields that do not apply are zero.
type Call struct {
	Seq    uint64 // numbers a communicator's collectives from 1; 0 for other calls
	Count  int64  // elements, bytes if Type is Opaque, or Varies
	Peer   int32  // a collective's root, in the communicator; or the other end, as a rank of the job, or Any
	Tag    int32
	Kind   Kind
	Type   reduce.Type
	Op     reduce.Op
	Device bool // the buffers are on a GPU
}

// Name returns the call without its arguments, such as "Allreduce #1042".
func (c Call) Name() string {
	name := c.Kind.String()
	if c.Device {
		name = "gpu." + name
	}
	if c.Seq != 0 {
		name += fmt.Sprintf(" #%d", c.Seq)
	}
	return name
}

// String returns the whole call, such as "Allreduce #1042 (float32 x 256, Sum)".
func (c Call) String() string {
	var args []string
	switch {
	case c.Count == Varies:
		args = append(args, c.Type.String())
	case c.Type != reduce.Opaque:
		args = append(args, fmt.Sprintf("%v x %d", c.Type, c.Count))
	case c.Count != 0:
		args = append(args, fmt.Sprintf("%d bytes", c.Count))
	}
	if c.Op != reduce.None {
		args = append(args, c.Op.String())
	}
	switch c.Kind.traits().peer {
	case root:
		args = append(args, fmt.Sprintf("root %d", c.Peer))
	case destination:
		args = append(args, "to "+numbered("rank", c.Peer), numbered("tag", c.Tag))
	case source:
		args = append(args, "from "+numbered("rank", c.Peer), numbered("tag", c.Tag))
	}
	if len(args) == 0 {
		return c.Name()
	}
	return c.Name() + " (" + strings.Join(args, ", ") + ")"
}

func numbered(noun string, n int32) string {
	if n == Any {
		return "any " + noun
	}
	return fmt.Sprintf("%s %d", noun, n)
}

// A Caller is a rank of the job and the call that it made.
type Caller struct {
	Rank int
	Host string
	Call Call
}

// Mismatch says that two ranks disagree about a collective. The text is the same whichever of them noticed.
func Mismatch(a, b Caller) string {
	if b.Rank < a.Rank {
		a, b = b, a
	}
	return fmt.Sprintf("mismatched collectives: rank %d on %s called %v, but rank %d on %s called %v; "+
		"every rank must make the same calls in the same order", a.Rank, a.Host, a.Call, b.Rank, b.Host, b.Call)
}
