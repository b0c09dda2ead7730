//go:build cgo

package monitor

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

// watchVariable makes the test binary watch this machine's cards, and print the percentage of a core that it used.
// The loader reads LD_LIBRARY_PATH only at start, so the stand-in needs a process of its own.
const watchVariable = "GORUN_TEST_WATCH"

func TestMain(m *testing.M) {
	if os.Getenv(watchVariable) == "" {
		os.Exit(m.Run())
	}
	machine, err := nvml.Discover()
	if err != nil || len(machine.GPUs) == 0 {
		panic(fmt.Sprint("no GPU: ", err))
	}
	watching := New(func(findings []health.Finding) { panic(findings) })
	watching.WatchGPUs(machine.GPUs)
	watching.WatchPorts()
	time.Sleep(3 * quickInterval / 2)
	before := cpuTime()
	time.Sleep(routineInterval)
	fmt.Print(100 * float64(cpuTime()-before) / float64(routineInterval))
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkWatching takes a minute. It watches eight cards, whose calls cost as much as an H100's, and eight ports.
func BenchmarkWatching(b *testing.B) {
	const limit = 0.1 // percent of a core
	host := fakenvml.Host{Cards: make([]fakenvml.Card, 8), Ports: make([]fakenvml.Port, 8), RealCosts: true}
	env := append(fakenvml.Env(b, map[string]fakenvml.Host{fakenvml.AnyHost: host}), watchVariable+"=1")
	for b.Loop() {
		child := exec.Command(os.Args[0])
		child.Env, child.Stderr = env, os.Stderr
		out, err := child.Output()
		percent, parseErr := strconv.ParseFloat(string(out), 64)
		if err != nil || parseErr != nil {
			b.Fatal(err, parseErr)
		}
		b.ReportMetric(percent, "%core")
		if percent >= limit {
			b.Errorf("watching took %.3f%% of a core, want less than %v%%", percent, limit)
		}
	}
}
