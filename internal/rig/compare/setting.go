package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/bench"
)

// worstAllowed is the goal for every single cell, in any setting.
const worstAllowed = 1.0

// A setting is a shape of job in which the libraries are compared.
type setting struct {
	name, title    string
	hosts, perHost int
	rounds         int     // on one host the speed between cores varies most
	alloc          bool    // gorun uses Alloc buffers, on large allreduces only
	ucx            bool    // every library uses conda-forge's UCX, and that uses TCP
	shaped         bool    // gorun runs alone, against the wire's limit, on up to so many hosts
	goal           float64 // for the geometric mean of gorun's time over the best peer's
}

var settings = []setting{
	{name: "host", title: "2 ranks on one host", hosts: 1, perHost: 2, rounds: 15, goal: 0.55},
	{name: "alloc", title: "2 ranks on one host, Alloc buffers", hosts: 1, perHost: 2, rounds: 5, alloc: true, goal: 0.4},
	{name: "tcp", title: "2 hosts × 1 rank, TCP", hosts: 2, perHost: 1, rounds: 5, goal: 0.8},
	{name: "ucx", title: "2 hosts × 1 rank, UCX over TCP", hosts: 2, perHost: 1, rounds: 5, ucx: true, goal: 1.0},
	{name: "crowded", title: "2 hosts × 4 ranks, TCP", hosts: 2, perHost: 4, rounds: 5, goal: 0.4},
	{name: "shaped", title: "shaped links", hosts: 8, perHost: 1, shaped: true, goal: 1.2},
}

func (s setting) ranks() int { return s.hosts * s.perHost }

// hostList names the hosts that with-cluster makes, in the form that every launcher reads.
func (s setting) hostList() string {
	var list []string
	for i := range s.hosts {
		list = append(list, fmt.Sprintf("node%d:%d", i+1, s.perHost))
	}
	return strings.Join(list, ",")
}

// A batch is one launch of each library, for some operations at some sizes.
type batch struct {
	ops   []string
	sizes []bench.Size
	once  bool // it is left out after the first round
}

// batches divides the work. On one host the speed between cores drifts within seconds, so the libraries take turns at each
// operation. Across hosts a launch takes as long as an operation does, and there are as few as can be.
func (s setting) batches(ops []string, sizes []bench.Size) []batch {
	var batches []batch
	switch {
	case s.alloc:
		ops, _ = partition(ops, func(op string) bool { return op == "allreduce" })
		sizes, _ = partition(sizes, func(size bench.Size) bool { return size >= 64<<10 })
		batches = []batch{{ops: ops, sizes: sizes}}
	case s.hosts == 1:
		for _, op := range ops {
			batches = append(batches, batch{ops: []string{op}, sizes: sizes})
		}
	default:
		// A cell that moves a gigabyte a call takes many seconds, which is long enough to even out the drift.
		huge, usual := partition(sizes, func(size bench.Size) bool { return int(size)*s.ranks()*s.ranks() >= 1<<30 })
		toAll, others := partition(ops, func(op string) bool { return op == "allgather" || op == "alltoall" })
		batches = []batch{{ops: others, sizes: sizes}, {ops: toAll, sizes: usual}, {ops: toAll, sizes: huge, once: true}}
	}
	return slices.DeleteFunc(batches, func(h batch) bool { return len(h.ops) == 0 || len(h.sizes) == 0 })
}

// A point is one operation at one size.
type point struct {
	op   string
	size bench.Size
}

func (p point) String() string {
	if p.op == "barrier" {
		return p.op
	}
	return fmt.Sprintf("%s %v", p.op, p.size)
}

// points lists what a batch measures, in gorun-bench's order.
func (h batch) points() (points []point) {
	for _, op := range h.ops {
		if op == "barrier" {
			points = append(points, point{op: op})
			continue
		}
		for _, size := range h.sizes {
			points = append(points, point{op, size})
		}
	}
	return points
}

func partition[T any](all []T, test func(T) bool) (yes, no []T) {
	for _, item := range all {
		if test(item) {
			yes = append(yes, item)
		} else {
			no = append(no, item)
		}
	}
	return yes, no
}
