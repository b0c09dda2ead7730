package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/bench"
)

// A scale says how much each subcommand is given to do.
type scale struct {
	hosts                         []string // flags
	ranks, planned, tasks, output int
}

// timeCommands times each subcommand for a small job on this host, and for a large one on all the hosts.
// `make bench-jobs` times gorun jobs with many records.
func timeCommands(rounds int) {
	small := scale{hosts: []string{"-H", "localhost:2"}, ranks: 2, planned: 2, tasks: 2, output: 1000}
	large := scale{hosts: []string{"-H", hostList(hosts, ranks/hosts)}, ranks: ranks, planned: 100_000, tasks: 256, output: 100e6}
	var names []string
	seconds := map[string]*[2][]float64{}
	for i, s := range []scale{small, large} {
		for range rounds {
			s.runCommands(func(name string, args ...string) {
				if seconds[name] == nil {
					names, seconds[name] = append(names, name), new([2][]float64)
				}
				r := run{args: append(strings.Fields("bin/gorun "+name), args...), isLocal: true}
				r.measure()
				seconds[name][i] = append(seconds[name][i], r.seconds...)
			})
		}
	}
	fmt.Printf("| command | 2 local ranks (ms) | 512 ranks on 64 hosts (ms) |\n|---|--:|--:|\n")
	for _, name := range names {
		fmt.Printf("| %s | %.1f | %.1f |\n", name, 1000*bench.Median(seconds[name][0]), 1000*bench.Median(seconds[name][1]))
	}
	fmt.Printf("\nThe large case plans %d ranks offline, sweeps %d tasks, and reads %d MB of logs.\n", large.planned, large.tasks, large.output/1e6)
}

// runCommands passes each subcommand to timed, which runs it.
func (s scale) runCommands(timed func(name string, args ...string)) {
	onHosts := func(name string, args ...string) {
		time.Sleep(pause)
		timed(name, append(s.hosts[:len(s.hosts):len(s.hosts)], args...)...)
	}
	size := strconv.Itoa(s.ranks)
	timed("help")
	timed("topo")
	timed("map --offline", "-H", fmt.Sprintf("node[1-%d]:2", s.planned/2))
	onHosts("map", "-n", size)
	onHosts("gpus")
	onHosts("check")
	onHosts("each", "true")

	dir, err := os.MkdirTemp("", "launchbench-")
	must(err)
	defer os.RemoveAll(dir)
	onHosts("sweep", append([]string{"-q", "--dir", filepath.Join(dir, "sweep"), "true", ":::"}, numbers(s.tasks)...)...)

	onHosts("--detach", "-q", "-n", size, "sleep", "600")
	time.Sleep(5 * pause) // the ranks are still starting
	timed("jobs")
	timed("status", "last")
	timed("status --stacks", "last")
	timed("stop", "last")

	lines := writeLines(s.output)
	defer os.Remove(lines)
	must(exec.Command("bin/gorun", "--detach", "-n", "1", "cat", lines).Run())
	must(exec.Command("bin/gorun", "wait", "last").Run())
	timed("wait", "last")
	timed("logs", "last")
}

func numbers(count int) (words []string) {
	for i := range count {
		words = append(words, strconv.Itoa(i))
	}
	return words
}
