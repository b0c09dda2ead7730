package slurm

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/environ"
)

// Steps divides nodes among job steps. There is one step, except that none can span the parts of a
// heterogeneous job, or both nodes with GPUs and nodes without.
func (j *Job) Steps(nodes []*Node) []*Step {
	type kind struct {
		part    int
		hasGPUs bool
	}
	var steps []*Step
	byKind := map[kind]*Step{}
	for _, node := range nodes {
		k := kind{node.part, len(node.gpus) > 0}
		if byKind[k] == nil {
			byKind[k] = &Step{job: j, shells: map[string]*Shell{}, done: make(chan struct{})}
			steps = append(steps, byKind[k])
		}
		byKind[k].add(node)
	}
	return steps
}

// request returns srun's options for a step that holds all that the job has on some nodes, and the node of each task.
func (j *Job) request(nodes []*Node) (options, tasks []string) {
	options = []string{
		"--job-name=gorun", "--quiet", "--label", "--export=ALL", "--mpi=none",
		"--overlap", "--whole", "--mem=0", "--cpu-bind=none",
		"--no-kill", "--kill-on-bad-exit=0", "--wait=0", // one node's end is not the others'
	}
	first := nodes[0]
	if j.heterogeneous {
		options = append(options, "--het-group="+strconv.Itoa(first.part))
	}
	tasksOn := func(*Node) int { return 1 }
	nodeCount := "--nodes=" + strconv.Itoa(len(nodes))
	switch gpus := strconv.Itoa(len(first.gpus)); {
	case len(first.gpus) == 0: // shares of GPUs come with the job
		options = append(options, nodeCount, "--ntasks-per-node=1")
	case len(nodes) == 1:
		options = append(options, nodeCount, "--gpus="+gpus)
	case j.isEven(first):
		options = append(options, nodeCount, "--ntasks-per-node=1", "--gpus-per-node="+gpus)
	default:
		// No option gives nodes different numbers of GPUs. A task for each GPU does, and all but a node's first only wait for stdin's end.
		// The first is close to every GPU, having all the CPUs; --gpu-bind=none would leave it none in Slurm 22.05.
		// From 23.11.4 on, srun refuses --nodes beside this distribution. It counts the nodes in the list.
		options = append(options, "--distribution=arbitrary", "--overcommit", "--gpus-per-task=1", "--gpu-bind=closest")
		tasksOn = func(node *Node) int { return len(node.gpus) }
	}
	for _, node := range nodes {
		tasks = append(tasks, slices.Repeat([]string{node.Name}, tasksOn(node))...)
	}
	return append(options, "--ntasks="+strconv.Itoa(len(tasks))), tasks
}

// excluded returns the nodes that a step must be told to leave out. Slurm 24.11 counts the GPUs of all the job's
// other nodes towards --gpus, and if those are more than the step asks for, the step waits for ever.
func (j *Job) excluded(nodes []*Node) (names []string) {
	if len(nodes) > 1 || len(nodes[0].gpus) == 0 {
		return nil
	}
	for name, node := range j.nodes {
		if node != nodes[0] && node.part == nodes[0].part {
			names = append(names, name)
		}
	}
	return names
}

// isEven reports whether all the nodes of a part have as many GPUs as one of them. Otherwise
// Slurm refuses a --gpus-per-node above the average, even for nodes that have so many.
func (j *Job) isEven(like *Node) bool {
	for _, node := range j.nodes {
		if node.part == like.part && len(node.gpus) != len(like.gpus) {
			return false
		}
	}
	return true
}

// forSrun lists the prefixes of the Slurm variables that srun inherits. They find the cluster and the job, or set up
// the site's plug-ins. srun would take most others for options, though they describe some other step.
var forSrun = []string{
	"SLURM_CONF", "SLURM_CLUSTER", "SLURM_WORKING_CLUSTER", "SLURM_JWT", "SLURM_SACK_",
	"SLURM_JOB", "SLURM_ARRAY_", "SLURM_SUBMIT_", "SLURM_RESTART_COUNT", "SLURM_NODELIST", "SLURM_NODE_ALIASES", "SLURM_HET_SIZE",
	"SLURM_SPANK", "SLURM_CONTAINER", "SLURM_NETWORK", "SLURM_CPU_FREQ_REQ", "SLURM_GPU_FREQ", "SLURM_PROFILE", "SLURM_ACCTG_FREQ",
}

func srunEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, "SLURM_") || strings.HasPrefix(name, "SRUN_") {
			return !slices.ContainsFunc(forSrun, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		}
		return slices.Contains(environ.Visibility, name)
	})
}
