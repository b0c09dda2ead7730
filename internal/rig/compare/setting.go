package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gorun-hpc/gorun/internal/bench"
)

// A setting is a shape of job in which the libraries are compared.
type setting struct {
	name, title    string
	hosts, perHost int
	rounds         int           // on one host the speed between cores varies most
	batchTime      time.Duration // the length of a sample; where ranks share CPUs, it covers several time slices
	wide           bool          // the wide set is timed, as well as the seven operations
	alloc          bool          // gorun uses Alloc buffers, on large allreduces only
	ucx            bool          // every library uses conda-forge's UCX, and that uses TCP
	shaped         bool          // gorun runs alone, against the wire's limit, on up to so many hosts
}

var settings = []setting{
	{name: "host", title: "2 ranks on one host", hosts: 1, perHost: 2, rounds: 15, batchTime: 3 * time.Millisecond, wide: true},
	{name: "alloc", title: "2 ranks on one host, Alloc buffers", hosts: 1, perHost: 2, rounds: 15, batchTime: 3 * time.Millisecond, alloc: true},
	{name: "tcp", title: "2 hosts × 1 rank, TCP", hosts: 2, perHost: 1, rounds: 7, batchTime: 3 * time.Millisecond, wide: true},
	{name: "ucx", title: "2 hosts × 1 rank, UCX over TCP", hosts: 2, perHost: 1, rounds: 11, batchTime: 3 * time.Millisecond, ucx: true},
	{name: "crowded", title: "2 hosts × 4 ranks, TCP", hosts: 2, perHost: 4, rounds: 5, batchTime: 20 * time.Millisecond},
	{name: "shaped", title: "shaped links", hosts: 8, perHost: 1, shaped: true},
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

// cells returns what is timed in the setting. If the user has given sizes, they replace the drawn ones of the wide set.
func (s setting) cells(ops []operation, sizes []bench.Size) (cells []cell) {
	for _, op := range ops {
		switch {
		case s.wide && pflag.CommandLine.Changed("sizes"):
			cells = slices.Concat(cells, op.at(sizes, cell{}), op.at(sizes, cell{rewrite: true}))
			continue
		case s.wide:
			cells = append(cells, op.drawn(*seed)...)
		}
		if slices.Contains(bench.Compared, op.name) {
			cells = append(cells, op.at(sizes, cell{seven: true})...)
		}
	}
	return slices.DeleteFunc(cells, func(c cell) bool { return !c.fits(s.ranks()) || s.alloc && (c.name != "allreduce" || c.size < 64<<10) })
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
