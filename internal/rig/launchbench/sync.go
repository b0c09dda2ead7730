package main

import (
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/bench"
)

const (
	// copyRate is slow because all hosts share this machine's CPUs. Two cores can decrypt, hash and encrypt 32 such streams.
	copyRate  = "10mbit"
	editRate  = "1gbit"
	editFiles = 20_000
	editHosts = 8
)

func shell(script string, args ...string) {
	output, err := exec.Command("bash", append([]string{"-ec", script, "bash"}, args...)...).CombinedOutput()
	if err != nil {
		log.Fatalf("%s: %v: %s", script, err, output)
	}
}

// separateHosts shapes all links, the head's too, and moves to a directory that the hosts do not see. It returns the path of
// gorun. Each host gets a ~/.local of its own, in memory, so that the hosts do not wait for this machine's one disk.
func separateHosts(hosts int, rate string) (gorun string) {
	gorun, err := filepath.Abs("bin/gorun")
	must(err)
	private := scratch()
	shell(`internal/rig/testcluster/set-links $1; tc qdisc replace dev br0 root tbf rate $1 burst 128k latency 200ms
		mkdir -p ~/.local "$3/project"
		for i in $(seq $2); do nsenter -m -t $(<"$CLUSTER_DIR/hosts.d/node$i/init.pid") sh -c 'for d; do mount -t tmpfs none "$d"; done' sh ~/.local "$3"; done
		git init -q "$3/project"`, rate, strconv.Itoa(hosts), private)
	must(os.Chdir(filepath.Join(private, "project")))
	return gorun
}

// writeTree writes files that cannot be compressed, 50 to a directory.
func writeTree(top string, files, size int) {
	content := make([]byte, size)
	for i := range files {
		dir := fmt.Sprintf("%s/package%d/module%d", top, i/1000, i/50)
		must(os.MkdirAll(dir, 0o755))
		_, _ = rand.Read(content)
		must(os.WriteFile(fmt.Sprintf("%s/source%d.py", dir, i), content, 0o644))
	}
}

// machineCPU returns the seconds of CPU time that the cluster's processes have used. Process 1 collects those that have ended.
func machineCPU() (seconds float64) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		content, _ := os.ReadFile(path)
		if _, rest, ok := strings.Cut(string(content), ") "); ok {
			for _, field := range strings.Fields(rest)[11:15] { // its own and its children's, in user and system mode
				ticks, _ := strconv.Atoi(field)
				seconds += float64(ticks) / 100
			}
		}
	}
	return seconds
}

// measureAllHosts is like measure, but counts the CPU time of every host.
func (r *run) measureAllHosts() {
	before := machineCPU()
	r.measure()
	time.Sleep(pause)
	r.cpu[len(r.cpu)-1] = machineCPU() - before
}

// timeFirstCopies times launches on hosts that have none of a tree.
func timeFirstCopies(rounds int) {
	counts := []int{1, 8, 32}
	gorun := separateHosts(slices.Max(counts), copyRate)
	writeTree("small", 400, 20<<10)
	writeTree("large", 2, 4<<20)
	runs := map[int]*run{}
	for _, hosts := range counts {
		runs[hosts] = &run{args: []string{gorun, "--sync", "-H", hostList(hosts, 1), "true"}}
	}
	order := slices.Clone(counts)
	for range rounds {
		for _, hosts := range order {
			runs[hosts].measureAllHosts()
			shell(`for i in $(seq $1); do nsenter -m -t $(<"$CLUSTER_DIR/hosts.d/node$i/init.pid") rm -r ~/.local/state; done`, strconv.Itoa(hosts))
		}
		slices.Reverse(order)
	}
	fmt.Printf("| 16 MiB in 402 files, links of %s | whole job (s) | times one host | CPU on all hosts (s) |\n|---|---|---|---|\n", copyRate)
	for _, hosts := range counts {
		seconds := bench.Median(runs[hosts].seconds)
		fmt.Printf("| %d hosts | %.2f | %.2f | %.1f |\n", hosts, seconds, seconds/bench.Median(runs[1].seconds), bench.Median(runs[hosts].cpu))
	}
}

// timeEdits times a whole launch after a one-line edit, against rsync, which only copies.
func timeEdits(rounds int) {
	gorun := separateHosts(editHosts, editRate)
	writeTree("src", editFiles, 1<<10)
	shell(`git add -A`)
	const edited = "src/package7/module150/source7500.py"
	const rsync = `for i in $(seq $0); do rsync -a --delete --exclude .git ./ node$i:.local/copy & pids+=($!); done; for p in ${pids[@]}; do wait $p; done`
	ours := &run{args: []string{gorun, "--sync", "-H", hostList(editHosts, 1), "grep", "-qaxF", "", edited}}
	theirs := &run{args: []string{"bash", "-ec", rsync, strconv.Itoa(editHosts)}}
	both := []*run{ours, theirs}
	for round := range rounds + 1 {
		line := fmt.Sprint("edit = ", round)
		shell(`printf '\n%s\n' "$1" >>"$2"`, line, edited)
		ours.args[len(ours.args)-2] = line
		for _, r := range both {
			r.measureAllHosts()
			if round == 0 { // the first copy
				r.seconds, r.cpu = nil, nil
			}
		}
		slices.Reverse(both)
	}
	fmt.Printf("| one line edited in %d files, %d hosts, links of %s | gorun --sync | rsync | ratio |\n|---|---|---|---|\n", editFiles, editHosts, editRate)
	a, b := bench.Median(ours.seconds), bench.Median(theirs.seconds)
	fmt.Printf("| time (s) | %.2f | %.2f | %.2f |\n", a, b, a/b)
	a, b = bench.Median(ours.cpu), bench.Median(theirs.cpu)
	fmt.Printf("| CPU on all hosts (s) | %.2f | %.2f | %.2f |\n", a, b, a/b)
}
