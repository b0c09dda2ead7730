package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/bench"
)

// A waiter is a job that waits for its GPUs, says when it has started, and runs until its input ends.
type waiter struct {
	cmd    *exec.Cmd
	input  io.Closer
	output *bufio.Scanner
}

// timeHandover keeps a line of jobs that each need every GPU of two hosts. In each round it ends the job that
// runs, and times how long it takes until a rank of the next one has printed. That includes the end of one job and the
// start of the other.
func timeHandover(rounds int) {
	const hostCount, inLine = 2, 8
	giveGPUs(hostCount, 1)
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(rounds+2)*time.Minute)
	defer cancel()
	line := []waiter{startWaiter(ctx, hostCount, "started")}
	var milliseconds []float64
	for range rounds {
		for len(line) <= inLine {
			line = append(line, startWaiter(ctx, hostCount, "waiting"))
		}
		time.Sleep(pause)
		ended := time.Now()
		must(line[0].input.Close())
		line[1].await("started")
		milliseconds = append(milliseconds, 1000*time.Since(ended).Seconds())
		must(line[0].cmd.Wait())
		line = line[1:]
	}
	cancel()
	for _, w := range line {
		_ = w.cmd.Wait() // it has been killed
	}
	fmt.Printf("from the end of a job on %d hosts until the first of %d waiters runs: median %.0f ms, longest %.0f ms, of %d\n",
		hostCount, inLine, bench.Median(milliseconds), slices.Max(milliseconds), rounds)
}

// startWaiter returns once the job has printed a phrase.
func startWaiter(ctx context.Context, hosts int, phrase string) waiter {
	cmd := exec.CommandContext(ctx, "bin/gorun", "-q", "--gpu-busy=wait", "-H", hostList(hosts, 1), "sh", "-c", "echo started; exec cat")
	input, err := cmd.StdinPipe()
	must(err)
	output, err := cmd.StdoutPipe()
	must(err)
	cmd.Stderr = cmd.Stdout
	must(cmd.Start())
	w := waiter{cmd, input, bufio.NewScanner(output)}
	w.await(phrase)
	return w
}

func (w waiter) await(phrase string) {
	for w.output.Scan() {
		if strings.Contains(w.output.Text(), phrase) {
			return
		}
	}
	log.Fatalf("a job ended before it printed %q: %v", phrase, w.cmd.Wait())
}
