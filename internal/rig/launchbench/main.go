// Command launchbench times whole jobs under gorun and under MPICH's Hydra. Run it through `make bench-launch`,
// which provides the 64 hosts.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/gorun-hpc/gorun/internal/bench"
)

const (
	hosts = 64
	ranks = 512
	// pause lets the SSH servers of one run finish before the next is timed.
	pause = 300 * time.Millisecond
)

// A run is one command, and its results so far.
type run struct {
	args    []string
	isLocal bool  // it uses no SSH server
	prints  int64 // if not 0, its output goes to a pipe, and must be this long

	seconds, cpu, mibs []float64
}

func main() {
	rounds := pflag.Int("rounds", 5, "how often to run each job")
	recovery := pflag.Bool("recovery", false, "time restarts on spares instead; each round takes a host beyond the 64")
	sweep := pflag.StringSlice("sweep", nil, "time sweeps instead, on four hosts: any of rate, busy and large")
	baseline := pflag.String("baseline", "", "time the checks of a job's program instead, against this other build of gorun")
	gpus := pflag.Bool("gpus", false, "time gorun gpus instead, against a launch")
	handover := pflag.Bool("handover", false, "time how soon freed GPUs reach the next job in line instead")
	syncCopy := pflag.Bool("sync-copy", false, "time the first copy of a tree to 1, 8 and 32 hosts instead")
	syncEdit := pflag.Bool("sync-edit", false, "time a launch with --sync after an edit instead, beside rsync")
	compare := pflag.StringSlice("compare", nil, "make only these comparisons: any of start, output, ssh-output, hosts and init")
	against := pflag.String("against", "", "with --compare, also time the build in this directory, which is laid out as bin is")
	commands := pflag.Bool("commands", false, "time each subcommand instead, for a small job and a large one")
	hostCount := pflag.Int("hosts", hosts, "how many hosts to use with --baseline or --gpus")
	pflag.Parse()
	log.SetFlags(0)
	if os.Getenv("CLUSTER_DIR") == "" {
		log.Fatal("run this through `make bench-launch`, as root")
	}
	if *compare != nil {
		compareWithPeers(*compare, *against, *rounds)
		return
	}
	if *commands {
		timeCommands(*rounds)
		return
	}
	if *sweep != nil {
		timeSweeps(*sweep, *rounds)
		return
	}
	if *syncCopy {
		timeFirstCopies(*rounds)
		return
	}
	if *syncEdit {
		timeEdits(*rounds)
		return
	}
	if *recovery {
		timeRecovery(*rounds)
		return
	}
	if *handover {
		timeHandover(*rounds)
		return
	}
	if *gpus {
		timeGPUs(*hostCount, *rounds)
		return
	}
	if *baseline != "" {
		compareWithBaseline(*baseline, *hostCount, *rounds)
		return
	}
	timeLargeJobs(*rounds)
}

// timeLargeJobs times jobs of 512 ranks and more.
func timeLargeJobs(rounds int) {
	job := func(launcher string, n int, spread bool, program string) *run {
		args := []string{launcher, "-n", strconv.Itoa(n)}
		if spread {
			args = append(args, "-hosts", hostList(hosts, n/hosts))
		}
		return &run{args: append(args, program)}
	}
	hydraSpread, hydraHere := job(hydra(), ranks, true, "true"), job(hydra(), ranks, false, "true")
	spread, joined, here := job("bin/gorun", ranks, true, "true"), job("bin/gorun", ranks, true, "bin/bench/join"), job("bin/gorun", ranks, false, "true")
	empty := job("bin/gorun", ranks, true, "bin/bench/empty")
	larger := []*run{job("bin/gorun", 5*ranks, true, "true"), job("bin/gorun", 10*ranks, true, "true")}

	measureInTurn(append([]*run{spread, hydraSpread, joined, empty, here, hydraHere}, larger...), rounds)

	fmt.Printf("| %d ranks | gorun (s) | Hydra running `true` (s) | ratio |\n|---|---|---|---|\n", ranks)
	compare := func(title string, ours, theirs *run) {
		a, b := bench.Median(ours.seconds), bench.Median(theirs.seconds)
		fmt.Printf("| %s | %.2f | %.2f | %.2f |\n", title, a, b, a/b)
	}
	compare("`true` on 64 hosts", spread, hydraSpread)
	compare("an empty Go program on 64 hosts", empty, hydraSpread)
	compare("Init, Allreduce and Close on 64 hosts", joined, hydraSpread)
	compare("`true` on one host", here, hydraHere)

	fmt.Printf("\n| `true` on 64 hosts | whole job (s) | launcher's CPU (s) | launcher's peak memory (MiB) |\n|---|---|---|---|\n")
	for _, r := range append([]*run{spread}, larger...) {
		fmt.Printf("| %s ranks | %.2f | %.2f | %.0f |\n", r.args[2], bench.Median(r.seconds), bench.Median(r.cpu), bench.Median(r.mibs))
	}
}

func hostList(hosts, slots int) string {
	var list []string
	for i := range hosts {
		list = append(list, fmt.Sprintf("node%d:%d", i+1, slots))
	}
	return strings.Join(list, ",")
}

// measureInTurn runs each command once in each round, in an order that is reversed for the next.
func measureInTurn(runs []*run, rounds int) {
	order := slices.Clone(runs)
	for range rounds {
		for _, r := range order {
			r.measure()
		}
		slices.Reverse(order)
	}
}

// A counter counts the bytes that it is given.
type counter struct{ bytes int64 }

func (c *counter) Write(p []byte) (int, error) {
	c.bytes += int64(len(p))
	return len(p), nil
}

func (r *run) measure() {
	if !r.isLocal {
		time.Sleep(pause)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, r.args[0], r.args[1:]...)
	cmd.Stderr = os.Stderr
	var printed counter
	if r.prints > 0 {
		cmd.Stdout = &printed
	}
	// An input that stays open: Hydra can fail when it forwards the end of one to ranks that have exited.
	if _, err := cmd.StdinPipe(); err != nil {
		log.Fatal(err)
	}
	began := time.Now()
	if err := cmd.Run(); err != nil {
		log.Fatalf("%.80s: %v", strings.Join(r.args, " "), err)
	}
	if printed.bytes != r.prints {
		log.Fatalf("%s printed %d bytes of %d", r.args[0], printed.bytes, r.prints)
	}
	r.seconds = append(r.seconds, time.Since(began).Seconds())
	r.cpu = append(r.cpu, (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds())
	r.mibs = append(r.mibs, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024)
}
