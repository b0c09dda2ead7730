package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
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
	// shapedLoss is the time over the wire's limit above which a figure is in bold.
	shapedLoss = 1.2
)

var (
	shapedHosts   = pflag.IntSlice("shaped-hosts", []int{3, 6, 8}, "the numbers of hosts on shaped links, up to 8")
	shapedLinks   = pflag.IntSlice("shaped-links", []int{1, 2, 4}, "the numbers of shaped links on a host")
	shapedSizes   = pflag.String("shaped-sizes", "4M", "the sizes on shaped links")
	shapedPerHost = pflag.Int("shaped-ranks", 1, "the ranks on each host on shaped links, for the operations with one result")
)

// wireSeconds returns the least time in which the bytes of a call can pass the links of the busiest host.
func wireSeconds(c cell, hosts, links int) float64 {
	passes, others := 1.0, float64(hosts-1)
	switch c.name {
	case "allreduce":
		passes = 2 * others / float64(hosts)
	case "allgather", "alltoall":
		passes = others
	}
	return passes * float64(c.size) / float64(links*linkPayload)
}

// timeShaped returns a table of gorun's time over the wire's limit. The links set the pace, so one round is enough.
func (g rig) timeShaped(ctx context.Context, ops []operation) (string, error) {
	sizes, err := bench.ParseSizes(*shapedSizes, 4)
	if err != nil {
		return "", err
	}
	timed := []string{"bcast", "allreduce"}
	if pflag.CommandLine.Changed("ops") {
		timed = append(timed, "reduce", "allgather", "alltoall")
	}
	var cells []cell
	for _, op := range ops {
		if slices.Contains(timed, op.name) {
			cells = append(cells, op.at(sizes, cell{})...)
		}
	}
	cells, _ = partition(cells, func(c cell) bool { return c.fits(slices.Max(*shapedHosts) * *shapedPerHost) })
	if len(cells) == 0 {
		return "", errors.New("shaped links need a collective that moves data; add one to --ops, or leave them out of --settings")
	}
	header, rows := "| operation | hosts |", make([]string, len(cells)*len(*shapedHosts))
	for _, links := range *shapedLinks {
		if out, err := exec.CommandContext(ctx, setLinks, slices.Repeat([]string{linkRate}, links)...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w\n%s", setLinks, err, out)
		}
		header += fmt.Sprintf(" %d × 100 Mbit/s |", links)
		for j, hosts := range *shapedHosts {
			seconds, err := g.timeOnce(ctx, setting{hosts: hosts, perHost: *shapedPerHost}, cells)
			if err != nil {
				return "", err
			}
			for i, c := range cells {
				row := &rows[i*len(*shapedHosts)+j]
				if *row == "" {
					*row = fmt.Sprintf("| %v | %d |", c, hosts)
				}
				*row += " " + boldAbove(seconds[i]/wireSeconds(c, hosts, links), shapedLoss) + " |"
			}
			log.Printf("shaped: %d hosts with %d links are done", hosts, links)
		}
	}
	return fmt.Sprintf("%s\n|---|--:|%s\n%s\n", header, strings.Repeat("--:|", len(*shapedLinks)), strings.Join(rows, "\n")), nil
}

// timeOnce returns the seconds that a call of each cell takes under gorun, from one sample of two calls.
func (g rig) timeOnce(ctx context.Context, s setting, cells []cell) (seconds []float64, _ error) {
	w, err := g.startWorker(ctx, s, "gorun", launchGorun(g.binDir, filepath.Join(g.binDir, "calls"), s))
	if err != nil {
		return nil, err
	}
	defer w.close()
	for _, c := range cells {
		both, _, err := w.run(c, 2)
		if err != nil {
			return nil, err
		}
		seconds = append(seconds, both/2)
	}
	return seconds, nil
}
