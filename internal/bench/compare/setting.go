package main

import (
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/internal/bench"
)

// worstAllowed is the goal for every single cell, in any setting.
const worstAllowed = 1.15

// A setting is a shape of job in which the libraries are compared.
type setting struct {
	name, title    string
	hosts, perHost int
	alloc          bool    // gorun uses Alloc buffers, on large allreduces only
	goal           float64 // for the geometric mean of gorun's time over the best peer's
}

var settings = []setting{
	{name: "host", title: "2 ranks on one host", hosts: 1, perHost: 2, goal: 0.75},
	{name: "alloc", title: "2 ranks on one host, Alloc buffers", hosts: 1, perHost: 2, alloc: true, goal: 0.4},
	{name: "tcp", title: "2 hosts × 1 rank, TCP", hosts: 2, perHost: 1, goal: 0.9},
	{name: "crowded", title: "2 hosts × 4 ranks, TCP", hosts: 2, perHost: 4, goal: 0.6},
}

func (s setting) ranks() int { return s.hosts * s.perHost }

// hostList names the hosts that with-cluster makes, in the form that every launcher reads.
func (s setting) hostList() string { return fmt.Sprintf("node1:%d,node2:%[1]d", s.perHost) }

// sizesOf returns those of the sizes at which the setting measures op.
func (s setting) sizesOf(op string, sizes []bench.Size) []bench.Size {
	switch {
	case s.alloc:
		return slices.DeleteFunc(slices.Clone(sizes), func(size bench.Size) bool { return op != "allreduce" || size < 64<<10 })
	case op == "barrier":
		return []bench.Size{0}
	}
	return sizes
}
