package main

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/gorun-hpc/gorun/internal/bench"
	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakenccl"
	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestGPUReportHasPathAndBaselines(t *testing.T) {
	env := fakecuda.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(2)})
	cmd := exec.Command(testenv.Build(t, "cmd/gorun"), "-q", "--gpu-busy=ignore", "-n", "2", testenv.Build(t, "cmd/gorun-bench"),
		"--gpu", "--batch-time=10us", "--format=json", "--sizes=0,7004", "pingpong,bcast,reduce,allreduce,allgather,alltoall,reducescatter,scatter,gather")
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	var report bench.Report
	if err != nil || json.Unmarshal(out, &report) != nil || report.Buffers != "Stand-in GPU; path: CUDA IPC" || len(report.Results) != 18 {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, r := range report.Results {
		if r.Wrong != 0 || min(r.Microseconds, r.StagedMicroseconds, r.CopyMicroseconds) <= 0 || r.NCCLMicroseconds != 0 {
			t.Errorf("got %+v, want three times and none wrong", r)
		}
	}
}

func TestGPUReportHasBothBackendsWhereNCCLIs(t *testing.T) {
	env := fakenccl.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(2)})
	for _, backend := range []string{"native", "nccl"} {
		cmd := exec.Command(testenv.Build(t, "cmd/gorun"), "-q", "--gpu-busy=ignore", "-n", "2", testenv.Build(t, "cmd/gorun-bench"),
			"--gpu", "--batch-time=10us", "--format=json", "--sizes=64", "--algorithm=ring", "allreduce")
		cmd.Env = append(append(os.Environ(), env...), "GORUN_GPU_BACKEND="+backend)
		out, err := cmd.CombinedOutput()
		var report bench.Report
		if err != nil || json.Unmarshal(out, &report) != nil || len(report.Results) != 1 {
			t.Fatalf("%v\n%s", err, out)
		}
		r := report.Results[0]
		chosen, other := r.NativeMicroseconds, r.NCCLMicroseconds
		if backend == "nccl" {
			chosen, other = other, chosen
		}
		if r.Wrong != 0 || chosen != r.Microseconds || other <= 0 || other == chosen {
			t.Errorf("%s: got %+v, want a time for each back end", backend, r)
		}
	}
}

func TestGPURefusesHostOnlyChoices(t *testing.T) {
	for _, arg := range []string{"--alloc", "barrier"} {
		if _, err := parse([]string{"--gpu", arg}, io.Discard); err == nil {
			t.Errorf("%s was accepted", arg)
		}
	}
	if s, err := parse([]string{"--gpu"}, io.Discard); err != nil || len(s.operations) != len(bench.Compared)-1 {
		t.Errorf("got %d operations by default (%v), want all but barrier", len(s.operations), err)
	}
}
