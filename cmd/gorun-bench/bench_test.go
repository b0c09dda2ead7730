package main

import (
	"encoding/json"
	"io"
	"math"
	"os/exec"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/bench"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func launch(t *testing.T, hosts string, args ...string) []byte {
	t.Helper()
	cmd := exec.Command(testenv.Build(t, "cmd/gorun"), "--launcher=local", "--no-gpu", "--timeout=2m", "--host", hosts,
		testenv.Build(t, "cmd/gorun-bench"), "--batch-time=10us")
	cmd.Args = append(cmd.Args, args...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, out, &stderr)
	}
	return out
}

func TestEveryOperationIsRight(t *testing.T) {
	var names []string
	for _, op := range operations {
		names = append(names, op.name)
	}
	for _, buffers := range []string{"--alloc=false", "--alloc=true"} {
		var report bench.Report
		out := launch(t, "a:2,b:1", buffers, "--format=json", "--sizes=0,70004", strings.Join(names, ","))
		if err := json.Unmarshal(out, &report); err != nil || report.Ranks != 3 || len(report.Results) != 2*len(operations)-1 {
			t.Fatalf("%v in %s", err, out)
		}
		for _, r := range report.Results {
			moved := map[string]float64{"pingpong": 1, "bcast": 1, "reduce": 1, "allreduce": 4.0 / 3}[r.Op]
			if moved == 0 {
				moved = 2 // blocks, one for each peer
			}
			want := moved * float64(r.Bytes) / r.Microseconds / 1e3
			if r.Wrong != 0 || r.Microseconds <= 0 || math.Abs(r.BusBandwidth-want) > want*1e-9 {
				t.Errorf("%s: got %+v, want none wrong and a bus bandwidth of %v", buffers, r, want)
			}
		}
	}
}

func TestTable(t *testing.T) {
	lines := strings.Split(strings.TrimSpace(string(launch(t, "a:2", "--algorithm=ring", "--sizes=1K-4K", "--factor=2", "allreduce"))), "\n")
	if len(lines) != 5 || !strings.Contains(lines[0], "algorithm: ring") || !strings.HasPrefix(strings.Join(strings.Fields(lines[3]), " "), "allreduce 2 KiB") {
		t.Errorf("got\n%s", strings.Join(lines, "\n"))
	}
}

func TestWrongResultsFail(t *testing.T) {
	c, err := collective.Init(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	skipsLast := memory{name: "broken", prepare: func(op *operation, in, out int) (benchCase, error) {
		src, dst := make([]float32, in), make([]float32, out)
		broken := hostCase(c, op, src, dst)
		broken.call = hostCase(c, op, src[:in-1], dst[:out-1]).call
		return broken, nil
	}}
	s, err := parse(strings.Fields("--batch-time=1us --sizes=16,32 allreduce"), io.Discard)
	if err == nil {
		err = sweep(c, skipsLast, s, io.Discard)
	}
	if err == nil || err.Error() != "2 elements were wrong" {
		t.Errorf("got the error %v", err)
	}
}

func TestTotalIsTheSumOfInputs(t *testing.T) {
	var sum float32
	for rank := range 40 {
		if sum += input(rank, 300); sum != total(rank+1, 300) {
			t.Fatalf("the total of %d ranks is %v, want %v", rank+1, total(rank+1, 300), sum)
		}
	}
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"allreduse":       `no operation "allreduse"; choose from pingpong,`,
		"--format=xml":    "must be table or json",
		"--sizes=7":       "not a multiple of 4",
		"--factor=1":      "must be from 2",
		"--batch-time=0s": "must be positive",
	} {
		if _, err := parse([]string{args}, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got the error %v, want %q", args, err, want)
		}
	}
}
