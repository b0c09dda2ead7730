package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gorun-hpc/gorun/internal/bench"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
)

// timeGPUs compares `gorun gpus` with launching `true`, on hosts with eight stand-in GPUs each.
func timeGPUs(hosts, rounds int) {
	const cards = 8
	giveGPUs(hosts, cards)
	list := hostList(hosts, cards)
	view := &run{args: []string{"bin/gorun", "gpus", "-H", list}}
	wantAllIdle(view.args, hosts*cards)
	single := &run{args: []string{"bin/gorun", "-q", "-N", "1", "-H", list, "true"}}
	full := &run{args: []string{"bin/gorun", "-q", "-H", list, "true"}}
	measureInTurn([]*run{view, single, full}, rounds)

	fmt.Printf("| %d hosts | `gorun gpus` (s) | launching `true` (s) | ratio |\n|---|---|---|---|\n", hosts)
	compare := func(title string, launch *run) {
		a, b := bench.Median(view.seconds), bench.Median(launch.seconds)
		fmt.Printf("| %s | %.3f | %.3f | %.2f |\n", title, a, b, a/b)
	}
	compare("a rank on each host", single)
	compare("a rank on each GPU", full)
}

// wantAllIdle makes sure that the view which is timed sees every GPU.
func wantAllIdle(args []string, want int) {
	output, err := exec.Command(args[0], append(args[1:], "--format", "json")...).Output()
	must(err)
	if got := strings.Count(string(output), `"state": "idle"`); got != want || !json.Valid(output) {
		log.Fatalf("gorun gpus shows %d idle GPUs of %d:\n%s", got, want, output)
	}
}

// giveGPUs makes NVML report stand-in GPUs on each host.
func giveGPUs(hosts, cards int) {
	dir := filepath.Join(os.Getenv("CLUSTER_DIR"), "nvml")
	machines := map[string]fakenvml.Host{}
	for i := range hosts {
		machines[fmt.Sprint("node", i+1)] = fakenvml.WithGPUs(cards)
	}
	must(os.MkdirAll(dir, 0o755))
	must(fakenvml.Build(dir))
	must(fakenvml.Describe(dir, machines))
	environment := strings.Join(fakenvml.Variables(dir), "\n") + "\n"
	must(os.WriteFile(filepath.Join(os.Getenv("HOME"), ".ssh", "environment"), []byte(environment), 0o600))
}
