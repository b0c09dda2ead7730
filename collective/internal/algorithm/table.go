package algorithm

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/algotable"
)

// A Collective is a row of the table.
type Collective = algotable.Collective

// The collectives.
const (
	Barrier       = algotable.Barrier
	Bcast         = algotable.Bcast
	Reduce        = algotable.Reduce
	Allreduce     = algotable.Allreduce
	ReduceScatter = algotable.ReduceScatter
	Scan          = algotable.Scan
	Gather        = algotable.Gather
	Scatter       = algotable.Scatter
	Allgather     = algotable.Allgather
	Alltoall      = algotable.Alltoall
	collectives   = algotable.Collectives
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// A rule is an entry of algotable.Table, with the code that it names.
type rule struct {
	algotable.Rule
	run func(*team, args)
}

// table is filled in by init, because algorithms that run others refer to it.
var table [collectives][]rule

func init() {
	byName := [collectives]map[string]func(*team, args){
		Barrier: {"window": onHostWindow((*hostWindow).barrier), "twolevel": twoLevelBarrier, "bruck": bruckBarrier},
		Bcast: {
			"window": onHostWindow((*hostWindow).bcast), "twolevel": twoLevelBcast, "binomial": binomialBcast, "doubletree": doubleTreeBcast,
			"ring": ringBcast, "tree": routedBcast,
		},
		Reduce: {
			"window": onHostWindow((*hostWindow).reduce), "twolevel": twoLevelReduce, "binomial": binomialReduce, "doubletree": doubleTreeReduce,
			"ring": ringReduce, "doubling": doublingReduce, "tree": routedReduce,
		},
		Allreduce: {
			"window": onHostWindow((*hostWindow).allreduce), "twolevel": twoLevelAllreduce, "doubling": doublingAllreduce, "halving": halvingAllreduce,
			"ring": ringAllreduce, "binomial": binomialAllreduce, "doubletree": doubleTreeAllreduce, "tree": routedAllreduce,
		},
		ReduceScatter: {"window": onHostWindow((*hostWindow).reduceScatter), "allreduce": reduceScatterByAllreduce, "ring": ringReduceScatter, "pairwise": pairwiseReduceScatter},
		Scan:          {"window": onHostWindow((*hostWindow).scan), "doubling": doublingScan},
		Gather:        {"window": onHostWindow((*hostWindow).gather), "binomial": binomialGather, "linear": linearGather},
		Scatter:       {"window": onHostWindow((*hostWindow).scatter), "binomial": binomialScatter, "linear": linearScatter},
		Allgather:     {"window": onHostWindow((*hostWindow).allgather), "twolevel": twoLevelAllgather, "bruck": bruckAllgather, "ring": ringAllgather},
		Alltoall:      {"window": onHostWindow((*hostWindow).alltoall), "twolevel": twoLevelAlltoall, "bruck": bruckAlltoall, "pairwise": pairwiseAlltoall},
	}
	deviceWindows := [collectives]func(*deviceWindow, args){
		Bcast:         (*deviceWindow).bcast,
		Reduce:        (*deviceWindow).reduce,
		Allreduce:     (*deviceWindow).allreduce,
		ReduceScatter: (*deviceWindow).reduceScatter,
		Scan:          (*deviceWindow).scan,
		Gather:        (*deviceWindow).gather,
		Scatter:       (*deviceWindow).scatter,
		Allgather:     (*deviceWindow).allgather,
		Alltoall:      (*deviceWindow).alltoall,
	}
	for c, rules := range algotable.Table {
		for _, r := range rules {
			run := byName[c][r.Name]
			if r.Needs&algotable.OnDevice != 0 {
				run = func(t *team, a args) { deviceWindows[c](&t.runner.deviceWindow, a) }
			}
			table[c] = append(table[c], rule{r, run})
		}
	}
}

func onHostWindow(run func(*hostWindow, args)) func(*team, args) {
	return func(t *team, a args) { run(&t.runner.hostWindow, a) }
}

func choose(c Collective, f algotable.Facts, bytes int, forced string) *rule {
	return &table[c][algotable.Choose(c, f, bytes, forced)]
}

// Names returns the algorithms of a collective.
func Names(c Collective) []string {
	var all []string
	for _, r := range table[c] {
		if !slices.Contains(all, r.Name) {
			all = append(all, r.Name)
		}
	}
	return all
}

// Forced holds, for each collective, the name of the algorithm to use wherever it can run, or "".
type Forced [collectives]string

// ParseForced reads a list such as "allreduce=ring,bruck". A bare name applies to every collective that has it.
func ParseForced(list string) (Forced, error) {
	var forced Forced
	for item := range strings.FieldsFuncSeq(strings.ToLower(list), func(r rune) bool { return r == ',' }) {
		collective, name, specific := strings.Cut(item, "=")
		if !specific {
			name = collective
		}
		collective, name = strings.TrimSpace(collective), strings.TrimSpace(name)
		var names, offered []string
		for c := range collectives {
			names = append(names, c.String())
			if !specific || collective == c.String() {
				offered = append(offered, Names(c)...)
				if slices.Contains(Names(c), name) {
					forced[c] = name
				}
			}
		}
		if len(offered) == 0 {
			return Forced{}, fmt.Errorf("%q is not a collective; choose among %s", collective, strings.Join(names, ", "))
		}
		slices.Sort(offered)
		if !slices.Contains(offered, name) {
			return Forced{}, fmt.Errorf("%q names no algorithm; choose among %s", item, strings.Join(slices.Compact(offered), ", "))
		}
	}
	return forced, nil
}

// Digest is 0 if nothing is forced, and otherwise likely to differ between ranks that force different things.
func (f *Forced) Digest() uint16 {
	if *f == (Forced{}) {
		return 0
	}
	return uint16(crc32.ChecksumIEEE([]byte(strings.Join(f[:], ",")))) | 1
}
