// Package algotable is the one table by which collectives choose their algorithms. The library runs what it names,
// and gorun topo and topology.Router.Suggest report it. Start reading at [Table] and [Choose].
package algotable

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// A Collective is a row of the table. Calls that move data alike share one.
type Collective int

// The collectives.
const (
	Barrier Collective = iota
	Bcast
	Reduce
	Allreduce
	ReduceScatter
	Scan
	Gather
	Scatter
	Allgather
	Alltoall
	Collectives // how many there are
)

var names = [Collectives]string{"barrier", "bcast", "reduce", "allreduce", "reducescatter", "scan", "gather", "scatter", "allgather", "alltoall"}

func (c Collective) String() string { return names[c] }

// Facts are a set of properties of a call. They are the same on all of its ranks, so that all choose alike.
type Facts uint16

// The facts.
const (
	OneHost    Facts = 1 << iota // all ranks are on one host, and share a window of memory
	Stacked                      // there are several hosts, and some have several ranks
	Commutes                     // the operator, if any, may be applied in any order
	Regular                      // all blocks are one size
	ThreeRanks                   // there are at least 3 ranks
	EightRanks                   // there are at least 8 ranks
	ManyRanks                    // there are at least 32 ranks
	PowerOfTwo                   // the number of ranks is a power of two
	Compact                      // the blocks of a whole host are at most a MiB together
	OnDevice                     // the buffers are on a GPU
)

// A Rule offers an algorithm, which can run whenever the facts in Needs hold. Unless an algorithm is forced, a call
// uses the first rule for which the facts in wants hold too, and for which its block has at most upTo bytes.
// Where only the two ends of a block know its size, as in Gatherv, that counts as 0.
type Rule struct {
	Name         string
	Needs, wants Facts
	upTo         int
}

const (
	always   = math.MaxInt
	ifForced = -1 // as an upTo, it makes a rule apply only if its algorithm is forced
	kib      = 1 << 10
	mib      = 1 << 20
)

// Table has the rules of each collective.
//
// The thresholds for two ranks and for two hosts were measured with make bench, on a machine with two cores. Those of
// Bcast, Reduce and Allreduce for 3 to 8 hosts come from shaped links, on which a step costs less, beside the time for its
// bytes, than on a fast network. The rest follow from the algorithms' costs. None has been measured on a real network.
var Table = [Collectives][]Rule{
	Barrier: {
		{"window", OneHost, 0, always},
		{"twolevel", Stacked, 0, always},
		{"bruck", 0, 0, always},
	},
	Bcast: {
		{"window", OneHost | OnDevice, 0, always},
		{"window", OneHost, 0, always},
		{"twolevel", Stacked, 0, always},
		{"binomial", 0, 0, 32 * kib},
		{"doubletree", 0, ThreeRanks, 256 * kib},
		{"doubletree", 0, EightRanks, 1 * mib},
		{"doubletree", 0, ManyRanks, always},
		{"ring", 0, 0, always},
		{"tree", 0, 0, ifForced},
	},
	Reduce: {
		{"window", OneHost | OnDevice, 0, always},
		{"window", OneHost, 0, always},
		{"twolevel", Stacked | Commutes, 0, always},
		{"binomial", Commutes, 0, 32 * kib},
		{"doubletree", Commutes, ThreeRanks, 256 * kib},
		{"doubletree", Commutes, EightRanks, 1 * mib},
		{"doubletree", Commutes, ManyRanks, always},
		{"ring", Commutes, 0, always},
		{"doubling", 0, 0, always},
		{"tree", Commutes, 0, ifForced},
	},
	Allreduce: {
		{"window", OneHost | OnDevice, 0, always},
		{"window", OneHost, 0, always},
		{"twolevel", Stacked | Commutes, 0, always},
		{"doubling", 0, 0, 16 * kib},
		{"halving", Commutes, ThreeRanks | PowerOfTwo, 2 * mib},
		{"halving", Commutes, ManyRanks, 2 * mib},
		{"halving", Commutes, EightRanks, 128 * kib},
		{"ring", Commutes, ThreeRanks, always},
		{"doubling", 0, 0, always},
		{"binomial", Commutes, 0, ifForced},
		{"doubletree", Commutes, 0, ifForced},
		{"tree", Commutes, 0, ifForced},
	},
	ReduceScatter: {
		{"window", OneHost | OnDevice, 0, always},
		{"window", OneHost, 0, always},
		{"allreduce", 0, ThreeRanks, 1 * kib},
		{"ring", Commutes, 0, always},
		{"pairwise", Commutes, 0, ifForced},
	},
	Scan: {
		{"window", OneHost | OnDevice, 0, always},
		{"window", OneHost, 0, 16 * kib},
		{"doubling", 0, EightRanks, always}, // in the window, the last rank reads the data of all the others
		{"window", OneHost, 0, always},
		{"doubling", 0, 0, always},
	},
	Gather: {
		{"window", OneHost | OnDevice, 0, always},
		{"window", OneHost, 0, 16 * kib},
		{"binomial", Regular, EightRanks, 4 * kib},
		{"linear", 0, 0, always},
	},
	Scatter: {
		{"window", OneHost | OnDevice, 0, always},
		{"window", OneHost, 0, 16 * kib},
		{"binomial", Regular, EightRanks, 4 * kib},
		{"linear", 0, 0, always},
	},
	Allgather: {
		{"window", OneHost | OnDevice, 0, always},
		{"window", OneHost, 0, always},
		{"twolevel", Stacked, 0, always},
		{"bruck", 0, ThreeRanks, 8 * kib},
		{"ring", 0, 0, always},
	},
	Alltoall: {
		{"window", OneHost | OnDevice, 0, always},
		{"window", OneHost, 0, always},
		{"twolevel", Stacked | Regular, Compact, 16 * kib},
		{"bruck", Regular, EightRanks, 256},
		{"pairwise", 0, 0, always},
	},
}

// Choose returns the index of a call's rule in Table[c]. A forced algorithm is used wherever it can run.
func Choose(c Collective, f Facts, bytes int, forced string) int {
	rules := Table[c]
	if forced != "" {
		for i := range rules {
			if r := &rules[i]; r.Name == forced && r.Needs&^f == 0 {
				return i
			}
		}
	}
	for i := range rules {
		if r := &rules[i]; (r.Needs|r.wants)&^f == 0 && bytes <= r.upTo {
			return i
		}
	}
	panic("no algorithm for " + c.String()) // each row has a rule for every call that the library can make
}

// Names returns the algorithms of a collective.
func Names(c Collective) (all []string) {
	for _, r := range Table[c] {
		if !slices.Contains(all, r.Name) {
			all = append(all, r.Name)
		}
	}
	return all
}

// FactsOfSize returns the facts that follow from the number of ranks.
func FactsOfSize(ranks int) (f Facts) {
	if ranks >= 3 {
		f |= ThreeRanks
	}
	if ranks >= 8 {
		f |= EightRanks
	}
	if ranks >= 32 {
		f |= ManyRanks
	}
	if ranks&(ranks-1) == 0 {
		f |= PowerOfTwo
	}
	return f
}

// Describe says which algorithm Choose picks for blocks of each size, as in "doubling to 32 KiB; ring".
func Describe(c Collective, f Facts) string {
	var parts []string
	for bytes := 0; ; {
		r := Table[c][Choose(c, f, bytes, "")]
		if r.upTo == always {
			return strings.Join(append(parts, r.Name), "; ")
		}
		bytes = r.upTo + 1
		if next := Table[c][Choose(c, f, bytes, "")]; next.Name != r.Name {
			parts = append(parts, fmt.Sprintf("%s to %g KiB", r.Name, float64(r.upTo)/kib))
		}
	}
}
