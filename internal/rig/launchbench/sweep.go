package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/bench"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
)

const (
	sweepHosts, sweepSlots = 4, 4
	// Each tool runs for about ten seconds on two cores. Its start and end are timed apart, and taken off.
	gorunTasks, parallelTasks = 3000, 400
	busyTasks                 = 150
)

// scratch returns a new path in the cluster's directory.
func scratch() string {
	return filepath.Join(os.Getenv("CLUSTER_DIR"), fmt.Sprint("sweep-", rand.Uint64()))
}

func writeScratch(content string) string {
	path := scratch()
	must(os.WriteFile(path, []byte(content), 0o755))
	return path
}

func numberedLines(n int, line func(i int) string) string {
	var lines strings.Builder
	for i := range n {
		lines.WriteString(line(i) + "\n")
	}
	return writeScratch(lines.String())
}

// timeSweeps runs the named parts of the benchmark.
func timeSweeps(parts []string, rounds int) {
	gorun, err := filepath.Abs("bin/gorun")
	must(err)
	for _, part := range parts {
		switch part {
		case "rate":
			compareWithParallel(rounds)
		case "busy":
			measureBusyCards(gorun)
		case "large":
			measureLargeSweeps(gorun)
		default:
			log.Fatalf("--sweep %s: want rate, busy or large", part)
		}
	}
}

// A rateRun times a tool with many tasks, and with one for each slot. The difference leaves out its logins.
type rateRun struct {
	command func() []string
	tasks   int
	rates   []float64
}

func (r *rateRun) measure() {
	seconds := func(tasks int) float64 {
		timed := run{args: append(r.command(), "true", "::::", numberedLines(tasks, strconv.Itoa))}
		timed.measure()
		return timed.seconds[0]
	}
	const few = sweepHosts * sweepSlots
	fixed := seconds(few)
	r.rates = append(r.rates, float64(r.tasks)/(seconds(few+r.tasks)-fixed))
}

func compareWithParallel(rounds int) {
	hosts := hostList(sweepHosts, sweepSlots)
	logins := strings.ReplaceAll(hosts, fmt.Sprint(":", sweepSlots), "")
	ours := &rateRun{tasks: gorunTasks, command: func() []string { return []string{"bin/gorun", "sweep", "--dir", scratch(), "-H", hosts} }}
	theirs := &rateRun{tasks: parallelTasks, command: func() []string {
		return []string{"parallel", "-M", "-j", strconv.Itoa(sweepSlots), "-S", logins}
	}}
	(&run{args: append(ours.command(), "true", ":::", "1")}).measure() // sends gorun to the hosts
	both := []*rateRun{ours, theirs}
	for range rounds {
		both[0].measure()
		both[1].measure()
		slices.Reverse(both)
	}
	a, b := bench.Median(ours.rates), bench.Median(theirs.rates)
	fmt.Printf("| empty tasks on %d hosts | gorun sweep (tasks/s) | parallel -M (tasks/s) | ratio |\n|---|---|---|---|\n", sweepHosts)
	fmt.Printf("| %d slots each | %.0f | %.0f | %.1f |\n", sweepSlots, a, b, a/b)
}

// measureBusyCards runs tasks of one second on stand-in GPUs. Each rank reports when it began and ended.
func measureBusyCards(gorun string) {
	driver, machines := scratch(), map[string]fakenvml.Host{}
	for i := range sweepHosts {
		machines[fmt.Sprint("node", i+1)] = fakenvml.WithGPUs(sweepSlots)
	}
	must(os.Mkdir(driver, 0o755))
	must(fakenvml.Build(driver))
	must(fakenvml.Describe(driver, machines))
	agent := writeScratch(fmt.Sprintf("#!/bin/sh\nexec env %s %s \"$@\"\n", strings.Join(fakenvml.Variables(driver), " "), gorun))

	fmt.Printf("\n| %d tasks of 1 s on %d cards | busy until the last has started |\n|---|---|\n", busyTasks, sweepHosts*sweepSlots)
	for _, flag := range []string{"-n", "--gpus-per-rank"} {
		times, random := scratch(), rand.New(rand.NewPCG(1, 0))
		script := writeScratch(`began=$EPOCHREALTIME; sleep 1; echo $began $EPOCHREALTIME $CUDA_VISIBLE_DEVICES >>` + times)
		tasks := numberedLines(busyTasks, func(i int) string { return fmt.Sprint(flag, " ", 1+random.IntN(4), " bash ", script, " ", i) })
		sweep := run{args: []string{gorun, "sweep", "--dir", scratch(), "--agent", agent, "--tasks", tasks}}
		sweep.args = append(sweep.args, "-H", hostList(sweepHosts, sweepSlots))
		sweep.measure()
		fmt.Printf("| `%s` 1 to 4 | %.1f%% |\n", flag, 100*busyCards(times)/(sweepHosts*sweepSlots))
	}
}

// busyCards returns the mean number of cards in use between the first start and the last, from lines of "began ended cards".
func busyCards(path string) float64 {
	content, err := os.ReadFile(path)
	must(err)
	var begins, ends []float64
	for line := range strings.Lines(string(content)) {
		var began, ended float64
		var cards string
		_, err := fmt.Sscan(line, &began, &ended, &cards)
		must(err)
		for range strings.SplitSeq(cards, ",") {
			begins, ends = append(begins, began), append(ends, ended)
		}
	}
	first, last, used := slices.Min(begins), slices.Max(begins), 0.0
	for i := range begins {
		used += min(ends[i], last) - begins[i]
	}
	return used / (last - first)
}

// stopScript is a task. The first notes the time. The 500th, by which the sweep's heap has reached its lasting size,
// notes the sweep's peak memory and ends it.
const stopScript = `[ -e report ] || echo -n "$EPOCHREALTIME " >report
[ -e out/logs/000500.log ] || exit 0
pid=$(cut -d' ' -f2 out/.gorun-sweep-lock)
grep VmHWM /proc/$pid/status >>report
kill $pid`

// measureLargeSweeps times the start of sweeps of several sizes.
func measureLargeSweeps(gorun string) {
	fmt.Printf("\n| tasks | from | first task starts after (s) | peak memory (MiB) |\n|---|---|---|---|\n")
	for _, thousands := range []int{500, 1000, 2000} {
		lines := numberedLines(1000*thousands, func(i int) string { return fmt.Sprintf("-n 1 bash stop.sh --lr 0.%07d --epochs 3", i) })
		for _, tasks := range [][]string{
			{"bash", "stop.sh", "::::", numberedLines(thousands, strconv.Itoa), numberedLines(1000, strconv.Itoa)},
			{"--tasks", lines},
		} {
			cmd := exec.Command(gorun, append([]string{"sweep", "--dir", "out", "-H", "node1"}, tasks...)...)
			cmd.Dir = scratch()
			must(os.Mkdir(cmd.Dir, 0o755))
			must(os.WriteFile(filepath.Join(cmd.Dir, "stop.sh"), []byte(stopScript), 0o644))
			began := float64(time.Now().UnixMicro()) / 1e6
			output, _ := cmd.CombinedOutput()
			report, _ := os.ReadFile(filepath.Join(cmd.Dir, "report"))
			var started, kib float64
			if _, err := fmt.Sscanf(string(report), "%f VmHWM: %f", &started, &kib); err != nil {
				log.Fatalf("too few tasks have run: %s", output)
			}
			source := map[bool]string{true: "a file", false: "two lists"}[tasks[0] == "--tasks"]
			fmt.Printf("| %d | %s | %.2f | %.0f |\n", 1000*thousands, source, started-began, kib/1024)
		}
	}
}
