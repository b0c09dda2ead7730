package algorithm

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/algotable"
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
var table [algotable.Collectives][]rule

func init() {
	byName := [algotable.Collectives]map[string]func(*team, args){
		algotable.Barrier: {"window": onHostWindow((*hostWindow).barrier), "twolevel": twoLevelBarrier, "bruck": bruckBarrier},
		algotable.Bcast: {
			"window": onHostWindow((*hostWindow).bcast), "twolevel": twoLevelBcast, "binomial": binomialBcast, "doubletree": doubleTreeBcast,
			"ring": ringBcast, "tree": routedBcast,
		},
		algotable.Reduce: {
			"window": onHostWindow((*hostWindow).reduce), "twolevel": twoLevelReduce, "binomial": binomialReduce, "doubletree": doubleTreeReduce,
			"ring": ringReduce, "doubling": doublingReduce, "tree": routedReduce,
		},
		algotable.Allreduce: {
			"window": onHostWindow((*hostWindow).allreduce), "twolevel": twoLevelAllreduce, "doubling": doublingAllreduce, "halving": halvingAllreduce,
			"ring": ringAllreduce, "binomial": binomialAllreduce, "doubletree": doubleTreeAllreduce, "tree": routedAllreduce,
		},
		algotable.ReduceScatter: {"window": onHostWindow((*hostWindow).reduceScatter), "allreduce": reduceScatterByAllreduce, "ring": ringReduceScatter, "pairwise": pairwiseReduceScatter},
		algotable.Scan:          {"window": onHostWindow((*hostWindow).scan), "doubling": doublingScan},
		algotable.Gather:        {"window": onHostWindow((*hostWindow).gather), "binomial": binomialGather, "linear": linearGather},
		algotable.Scatter:       {"window": onHostWindow((*hostWindow).scatter), "binomial": binomialScatter, "linear": linearScatter},
		algotable.Allgather:     {"window": onHostWindow((*hostWindow).allgather), "twolevel": twoLevelAllgather, "bruck": bruckAllgather, "ring": ringAllgather},
		algotable.Alltoall:      {"window": onHostWindow((*hostWindow).alltoall), "twolevel": twoLevelAlltoall, "bruck": bruckAlltoall, "pairwise": pairwiseAlltoall},
	}
	deviceWindows := [algotable.Collectives]func(*deviceWindow, args){
		algotable.Bcast:         (*deviceWindow).bcast,
		algotable.Reduce:        (*deviceWindow).reduce,
		algotable.Allreduce:     (*deviceWindow).allreduce,
		algotable.ReduceScatter: (*deviceWindow).reduceScatter,
		algotable.Scan:          (*deviceWindow).scan,
		algotable.Gather:        (*deviceWindow).gather,
		algotable.Scatter:       (*deviceWindow).scatter,
		algotable.Allgather:     (*deviceWindow).allgather,
		algotable.Alltoall:      (*deviceWindow).alltoall,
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

func choose(c algotable.Collective, f algotable.Facts, bytes int, forced string) *rule {
	return &table[c][algotable.Choose(c, f, bytes, forced)]
}

// Forced holds, for each collective, the name of the algorithm to use wherever it can run, or "".
type Forced [algotable.Collectives]string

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
		for c := range algotable.Collectives {
			names = append(names, c.String())
			if !specific || collective == c.String() {
				offered = append(offered, algotable.Names(c)...)
				if slices.Contains(algotable.Names(c), name) {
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
