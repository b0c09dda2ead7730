package main

import (
	"bytes"
	"cmp"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/internal/bench"
)

const (
	// outputSize is what all the ranks of a job print together, in lines of lineLength.
	outputSize = 500e6
	lineLength = 100
	// shortRunsPerRound makes up for the noise in a command of a few milliseconds.
	shortRunsPerRound = 40
)

// A comparison times jobs under one or more builds of gorun, beside other programs that do the same.
type comparison struct {
	builds []string // directories, laid out as bin is
	rounds int
}

// A row is a job under each build, and what that is compared with: one run, or one for each build.
type row struct {
	title        string
	ours, theirs []*run
}

// compareWithPeers makes the comparisons that are named.
func compareWithPeers(names []string, against string, rounds int) {
	c := comparison{builds: []string{"bin"}, rounds: rounds}
	if against != "" {
		c.builds = append(c.builds, against)
	}
	all := map[string]func(){"start": c.start, "output": c.output, "ssh-output": c.sshOutput, "hosts": c.hosts, "init": c.library}
	for _, name := range names {
		if all[name] == nil {
			log.Fatalf("there is no comparison called %q", name)
		}
		all[name]()
	}
}

func hydra() string {
	return filepath.Join(cmp.Or(os.Getenv("GORUN_TOOLS"), "/opt/gorun-tools"), "mpich5/bin/mpiexec")
}

// underBuilds returns a copy of a run for each build, whose gorun gets the run's arguments.
func (c comparison) underBuilds(r run) (runs []*run) {
	for _, build := range c.builds {
		own := r
		own.args = append([]string{filepath.Join(build, "gorun")}, r.args...)
		runs = append(runs, &own)
	}
	return runs
}

func (c comparison) besideHydra(title string, r run) row {
	theirs := r
	theirs.args = append([]string{hydra()}, r.args...)
	return row{title, c.underBuilds(r), []*run{&theirs}}
}

func (c comparison) start() {
	c.rounds *= shortRunsPerRound
	c.report("Hydra", c.besideHydra("2 local ranks of `true`", run{args: []string{"-n", "2", "true"}, isLocal: true}))
}

func (c comparison) output() {
	const printers = 32
	path := writeLines(outputSize / printers)
	defer os.Remove(path)
	args := []string{"-n", strconv.Itoa(printers), "cat", path}
	c.report("Hydra",
		c.besideHydra("500 MB from 32 local ranks, to /dev/null", run{args: args, isLocal: true}),
		c.besideHydra("500 MB from 32 local ranks, to a pipe", run{args: args, isLocal: true, prints: outputSize}))
}

func (c comparison) sshOutput() {
	path := writeLines(outputSize / 2)
	defer os.Remove(path)
	args := []string{"-n", "2", "-hosts", hostList(2, 1), "cat", path}
	ssh := []string{"sh", "-c", `ssh -n node1 cat "$0" & ssh -n node2 cat "$0"; wait`, path}
	c.report("`ssh HOST cat`",
		row{"500 MB from 2 hosts, to /dev/null", c.underBuilds(run{args: args}), []*run{{args: ssh}}},
		row{"500 MB from 2 hosts, to a pipe", c.underBuilds(run{args: args, prints: outputSize}), []*run{{args: ssh, prints: outputSize}}})
}

func spreadOver64Hosts(program string) []string {
	return []string{"-n", strconv.Itoa(ranks), "-hosts", hostList(hosts, ranks/hosts), program}
}

func (c comparison) hosts() {
	c.report("Hydra", c.besideHydra("512 ranks of `true` on 64 hosts", run{args: spreadOver64Hosts("true")}))
}

func (c comparison) library() {
	r := row{title: "Init, Allreduce and Close, 512 ranks on 64 hosts"}
	for _, build := range c.builds {
		job := func(program string) *run {
			return &run{args: append([]string{filepath.Join(build, "gorun")}, spreadOver64Hosts(filepath.Join(build, "bench", program))...)}
		}
		r.ours, r.theirs = append(r.ours, job("join")), append(r.theirs, job("empty"))
	}
	c.report("an empty Go program", r)
}

// report times the rows' runs in turn, and prints their medians.
func (c comparison) report(peer string, rows ...row) {
	var all []*run
	for _, r := range rows {
		all = slices.Concat(all, r.ours, r.theirs)
	}
	measureInTurn(all, c.rounds)
	fmt.Printf("| job | build | gorun (ms) | %s (ms) | ratio |\n|---|---|--:|--:|--:|\n", peer)
	for _, r := range rows {
		for i, build := range c.builds {
			a, b := bench.Median(r.ours[i].seconds), bench.Median(r.theirs[i%len(r.theirs)].seconds)
			fmt.Printf("| %s | %s | %.1f | %.1f | %.2f |\n", r.title, build, 1000*a, 1000*b, a/b)
		}
	}
	fmt.Println()
}

// writeLines returns the path of a new file of that size.
func writeLines(size int) string {
	file, err := os.CreateTemp("", "launchbench-")
	must(err)
	line := append(bytes.Repeat([]byte{'x'}, lineLength-1), '\n')
	_, err = file.Write(bytes.Repeat(line, size/lineLength))
	must(err)
	must(file.Sync()) // or else the disk would be busy during the first rounds
	must(file.Close())
	return file.Name()
}
