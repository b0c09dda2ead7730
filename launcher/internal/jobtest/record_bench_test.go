package jobtest

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/bench"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// timeCommand runs gorun with a state directory, and returns how many milliseconds it took and what it printed.
func timeCommand(b *testing.B, state string, args ...string) (float64, []byte) {
	cmd := exec.Command(testenv.Build(b, "cmd/gorun"), args...)
	cmd.Env = append(os.Environ(), "XDG_STATE_HOME="+state)
	began := time.Now()
	out, err := cmd.Output()
	if err != nil {
		b.Fatal(err)
	}
	return time.Since(began).Seconds() * 1000, out
}

// BenchmarkRecordCost launches in turn with a record, and with a state directory that cannot exist.
func BenchmarkRecordCost(b *testing.B) {
	state := b.TempDir()
	var plain, added []float64
	for b.Loop() {
		times := map[string]float64{state: 0, os.DevNull: 0}
		for dir := range times { // in a random order
			times[dir], _ = timeCommand(b, dir, "-n=1", "true")
		}
		plain, added = append(plain, times[os.DevNull]), append(added, times[state]-times[os.DevNull])
	}
	b.ReportMetric(bench.Median(plain), "ms/launch")
	b.ReportMetric(bench.Median(added), "ms-added")
}

// BenchmarkListing lists 10,000 copies of a real record.
func BenchmarkListing(b *testing.B) {
	const records = 10_000
	state := b.TempDir()
	timeCommand(b, state, "-n=1", "--name=night", "true", "train.py", "--lr", "0.001", "--checkpoint", "runs/night.pt")
	dir := filepath.Join(state, "gorun", "jobs")
	original, _ := filepath.Glob(filepath.Join(dir, "*", "job.jsonl"))
	for i := range int64(records - 1) {
		id := strconv.FormatInt(time.Now().Add(-time.Hour).Truncate(time.Hour).UnixMilli()+i, 36)
		if err := os.CopyFS(filepath.Join(dir, id), os.DirFS(filepath.Dir(original[0]))); err != nil {
			b.Fatal(err)
		}
	}
	for _, format := range []string{"table", "json"} {
		b.Run(format, func(b *testing.B) {
			for b.Loop() {
				_, out := timeCommand(b, state, "jobs", "--all", "--format", format)
				if n := bytes.Count(out, []byte("train.py")); n != records {
					b.Fatalf("%d jobs were listed", n)
				}
			}
		})
	}
}
