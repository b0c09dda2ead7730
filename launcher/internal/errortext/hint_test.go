package errortext

import (
	"strings"
	"testing"
)

func TestHint(t *testing.T) {
	const (
		first  = "GORUN_LOCAL_RANK=0 GORUN_DEVICE=0 GORUN_GPUS=0 CUDA_VISIBLE_DEVICES=GPU-a"
		second = "GORUN_LOCAL_RANK=1 GORUN_DEVICE=0 GORUN_GPUS=1 CUDA_VISIBLE_DEVICES=GPU-b"
		amd    = "GORUN_LOCAL_RANK=1 GORUN_DEVICE=0 GORUN_GPUS=1 ROCR_VISIBLE_DEVICES=1"
		node   = "GORUN_LOCAL_RANK=1 GORUN_DEVICE=1 GORUN_GPUS=1 CUDA_VISIBLE_DEVICES=0,1"
		noGPU  = "GORUN_LOCAL_RANK=1 CUDA_VISIBLE_DEVICES=GPU-a"

		vLLM      = "ValueError: invalid literal for int() with base 10: 'GPU-52a3a85d'"
		ordinal   = "node1: Test CUDA failure common.cu:892 'invalid device ordinal'"
		tooFew    = "Invalid number of GPUs: 2 requested but only 1 were found."
		noRank    = "ValueError: Error initializing torch.distributed using env:// rendezvous: environment variable RANK expected, but not set"
		duplicate = "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000"
	)
	for _, c := range []struct{ output, env, flag string }{
		{vLLM, first, "--gpu-ids index"},
		{vLLM, noGPU, ""},
		{"ValueError: invalid literal for int() with base 10: 'x'", first, ""},
		{"ValueError: invalid literal for int() with base 10: 'MIG-1'", "GORUN_DEVICE=0 CUDA_VISIBLE_DEVICES=MIG-1", ""},
		{ordinal, second, "--gpu-visibility node"},
		{"RuntimeError: HIP error: invalid device ordinal", amd, "--gpu-visibility node"},
		{ordinal, first, ""},
		{"set_visible_devices(gpus[hvd.local_rank()], 'GPU')\n   ~~~~^^^^\nIndexError: list index out of range", second, "--gpu-visibility node"},
		{"batches[rank]\nIndexError: list index out of range", second, ""},
		{"Error: Requested GPU with id '1' but only 1GPU(s) available! Raised by Kokkos::initialize().", second, "--gpu-visibility node"},
		{"The client socket has timed out after 60000ms", "TORCHELASTIC_USE_AGENT_STORE=True", "-x TORCHELASTIC_USE_AGENT_STORE=False"},
		{"The client socket has timed out after 60000ms", "TORCHELASTIC_USE_AGENT_STORE=False", ""},
		{ordinal, node, ""},
		{ordinal, noGPU, ""},
		{tooFew, second, "--gpu-visibility node"},
		{tooFew, first, "--gpus-per-rank 2"},
		{noRank, noGPU, "--torch"},
		{"KeyError: 'LOCAL_RANK'", first, "--torch"},
		{noRank, "TORCHELASTIC_RUN_ID=job", ""},
		{duplicate, node, "--gpu-visibility own"},
		{duplicate, second, ""},
		{"CUDA error: CUDA-capable device(s) is/are busy or unavailable", first, "--gpu-busy wait"},
		{"all CUDA-capable devices are busy or unavailable", first, "--gpu-busy wait"},
		{"Fatal error:\nEnvironment variable OMP_NUM_THREADS (8) and the number of threads requested\non the command line (1) have different values.", "", "--unset OMP_NUM_THREADS, or -x OMP_NUM_THREADS=1"},
		{"Segmentation fault", second, ""},
	} {
		got := Hint([]byte("before\n"+c.output+"\nafter\n"), func(name string) string {
			_, rest, _ := strings.Cut(" "+c.env, " "+name+"=")
			value, _, _ := strings.Cut(rest, " ")
			return value
		})
		if _, flag, _ := strings.Cut(got, "try "); flag != c.flag {
			t.Errorf("%q with %s: advice is %q, want %q", c.output, c.env, got, c.flag)
		}
	}
}
