package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gorun-hpc/gorun/internal/bench"
)

const (
	setLinks = "internal/rig/testcluster/set-links"
	linkRate = "100mbit"
	// linkPayload is the bytes a second that TCP carries at that rate.
	linkPayload = 11_950_000
)

var (
	shapedHosts   = pflag.IntSlice("shaped-hosts", []int{3, 6, 8}, "the numbers of hosts on shaped links, up to 8")
	shapedLinks   = pflag.IntSlice("shaped-links", []int{1, 2, 4}, "the numbers of shaped links on a host")
	shapedSizes   = pflag.String("shaped-sizes", "4M", "the sizes on shaped links")
	shapedPerHost = pflag.Int("shaped-ranks", 1, "the ranks on each host on shaped links, for the operations with one result")
)

// wireSeconds returns the least time in which the bytes of a call can pass the links of the busiest host.
func wireSeconds(p point, hosts, links int) float64 {
	passes, others := 1.0, float64(hosts-1)
	switch p.op {
	case "allreduce":
		passes = 2 * others / float64(hosts)
	case "allgather", "alltoall":
		passes = others
	}
	return passes * float64(p.size) / float64(links*linkPayload)
}

// timeShaped returns a table of gorun's time over the wire's limit. The links set the pace, so one round is enough.
func timeShaped(ctx context.Context, gorun library, s setting, ops []string) (string, error) {
	sizes, err := bench.ParseSizes(*shapedSizes, 4)
	if err != nil {
		return "", err
	}
	h := batch{ops: []string{"bcast", "allreduce"}, sizes: sizes}
	if pflag.CommandLine.Changed("ops") {
		h.ops, _ = partition(ops, func(op string) bool { return op != "pingpong" && op != "barrier" })
	}
	if len(h.ops) == 0 {
		return "", errors.New("shaped links need a collective that moves data; add one to --ops, or leave them out of --settings")
	}
	header, points := "| operation | hosts |", h.points()
	rows := make([]string, len(points)*len(*shapedHosts))
	for _, links := range *shapedLinks {
		if out, err := exec.CommandContext(ctx, setLinks, slices.Repeat([]string{linkRate}, links)...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w\n%s", setLinks, err, out)
		}
		header += fmt.Sprintf(" %d × 100 Mbit/s |", links)
		for j, hosts := range *shapedHosts {
			times, err := gorun.time(ctx, setting{hosts: hosts, perHost: *shapedPerHost}, h)
			if err != nil {
				return "", err
			}
			for i, p := range points {
				row, ratio := &rows[i*len(*shapedHosts)+j], times[i]/1e6/wireSeconds(p, hosts, links)
				if *row == "" {
					*row = fmt.Sprintf("| %v | %d |", p, hosts)
				}
				*row += " " + boldAbove(ratio, s.goal) + " |"
			}
			fmt.Fprintf(os.Stderr, "shaped: %d hosts with %d links are done\n", hosts, links)
		}
	}
	return fmt.Sprintf("%s\n|---|--:|%s\n%s\n", header, strings.Repeat("--:|", len(*shapedLinks)), strings.Join(rows, "\n")), nil
}
