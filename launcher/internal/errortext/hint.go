package errortext

import (
	"cmp"
	"regexp"
	"strings"
)

// Getenv returns a variable of the rank that failed, or "".
type Getenv func(name string) string

// A hintRule describes an error that one of gorun's settings can cause, and the flag that avoids it.
type hintRule struct {
	// messages are regular expressions, matched against output in which all white space has become single spaces.
	// Each starts with plain text, which makes the search fast.
	messages []string
	applies  func(Getenv) bool // whether the rank's environment can have caused the error
	hint     string            // $1 stands for the message's first group
}

// hintRules are tried in order. Keep docs/reference/troubleshooting.md in step.
var hintRules = []hintRule{
	{ // Python's int(), as in vLLM
		[]string{`invalid literal for int\(\) with base 10: 'GPU-`}, seesUUIDs,
		"the program seems to read its GPUs' names as numbers; try --gpu-ids index",
	},
	{ // torch.distributed, and scripts written for torchrun
		[]string{`environment variable (?:RANK|WORLD_SIZE|MASTER_ADDR|MASTER_PORT) expected, but not set`,
			`KeyError: '(?:RANK|LOCAL_RANK|WORLD_SIZE|MASTER_ADDR)'`}, lacksTorch,
		"the program wants torchrun's variables; try --torch",
	},
	{ // JAX
		[]string{`coordinator_address should be defined`}, func(env Getenv) bool { return env("JAX_COORDINATOR_ADDRESS") == "" },
		"jax.distributed.initialize() wants to be told of the job; try --jax",
	},
	{ // PyTorch, in a rank that looks for the store elsewhere than gorun serves it
		[]string{`client socket has (?:timed out|failed to connect)`}, func(env Getenv) bool { return env("TORCHELASTIC_USE_AGENT_STORE") == "True" },
		"if the program chooses the store's address itself, rank 0 must serve the store; try -x TORCHELASTIC_USE_AGENT_STORE=False",
	},
	{ // CUDA and HIP; nccl-tests; Kokkos; a list of GPUs in Python, as in Horovod's examples
		[]string{`invalid device ordinal`, `CUDA_ERROR_INVALID_DEVICE\b`, `Invalid number of GPUs: \d+ requested`,
			`Requested GPU with id`, `local_rank(?:\(\))?\].{0,200}IndexError`}, seesOnlyOwnGPUs,
		"the program seems to choose a GPU by its local rank, but sees only its own; try --gpu-visibility node",
	},
	{ // nccl-tests with -g
		[]string{`Invalid number of GPUs: (\d+) requested`}, func(env Getenv) bool { return hasGPU(env) && env("GORUN_LOCAL_RANK") == "0" },
		"the program wants more GPUs than the rank has; try --gpus-per-rank $1",
	},
	{ // NCCL
		[]string{`Duplicate GPU detected`}, seesOtherGPUs,
		"ranks that see each other's GPUs seem to have chosen the same one; select GORUN_DEVICE, or try --gpu-visibility own",
	},
	{ // a card in exclusive mode
		[]string{`CUDA-capable device(?:s|\(s\)) (?:is/)?are busy or unavailable`}, hasGPU,
		"another process may have this GPU to itself; try --gpu-busy wait",
	},
	{ // GROMACS
		[]string{`OMP_NUM_THREADS \(\d+\) and the number of threads requested on the command line \((\d+)\) have different values`},
		func(Getenv) bool { return true },
		"gorun sets OMP_NUM_THREADS to a rank's cores unless you do; try --unset OMP_NUM_THREADS, or -x OMP_NUM_THREADS=$1",
	},
}

// Hint returns advice for a rank that failed, given the end of its output, or "" if there is none.
func Hint(output []byte, env Getenv) string {
	text := strings.Join(strings.Fields(string(output)), " ") // some programs wrap their messages
	for _, rule := range hintRules {
		if !rule.applies(env) {
			continue
		}
		for _, pattern := range rule.messages {
			message := regexp.MustCompile(pattern) // compiled here, so that a job that succeeds never pays for it
			if match := message.FindStringSubmatchIndex(text); match != nil {
				return string(message.ExpandString(nil, rule.hint, text, match))
			}
		}
	}
	return ""
}

// BindingHint is like Hint, for a rank that gorun has bound. numactl refuses any CPU outside the set that it was started on.
func BindingHint(output []byte) string {
	if !regexp.MustCompile(`libnuma: Warning: cpu argument \S+ (?:is )?out of range`).Match(output) {
		return ""
	}
	return "numactl asks for CPUs other than those that gorun has bound the rank to; try --bind-to none"
}

func hasGPU(env Getenv) bool { return env("GORUN_DEVICE") != "" }

func lacksTorch(env Getenv) bool { return env("TORCHELASTIC_RUN_ID") == "" }

func visibleGPUs(env Getenv) string {
	return cmp.Or(env("ROCR_VISIBLE_DEVICES"), env("CUDA_VISIBLE_DEVICES"))
}

func seesUUIDs(env Getenv) bool { return hasGPU(env) && strings.Contains(visibleGPUs(env), "GPU-") }

func seesOtherGPUs(env Getenv) bool {
	return hasGPU(env) && strings.Count(visibleGPUs(env), ",") > strings.Count(env("GORUN_GPUS"), ",")
}

// seesOnlyOwnGPUs is false for a host's first rank, because that rank's local rank does select its GPU.
func seesOnlyOwnGPUs(env Getenv) bool {
	return hasGPU(env) && !seesOtherGPUs(env) && env("GORUN_LOCAL_RANK") != "0"
}
