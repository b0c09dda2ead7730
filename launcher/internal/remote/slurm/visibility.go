package slurm

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/slurmenv"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
)

// Inside reports whether this process is a task of a job step on the node, and its ranks are to use that task's share of it.
func (j *Job) Inside(node *Node) bool {
	switch {
	case node != j.Here() || !slurmenv.InStep():
		return false
	case len(node.gpus) > 0 && os.Getenv("SLURM_STEP_GPUS") == "":
		return false // as under srun --gres=none, which leaves the GPUs to later steps
	}
	// From an interactive shell gorun uses the whole job, unless the job is one node and the step is one task.
	return !slurmenv.HasTerminal() || slurmenv.Tasks() == 1 && len(j.nodes) == 1
}

// Prelude returns shell commands that limit each node's agent to the GPUs and CPUs that it may use.
// The warning is not empty if a variable of the job's script can't be obeyed.
func (j *Job) Prelude() (commands, warning string) {
	byCommand := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(j.nodes)) {
		node, command := j.nodes[name], ""
		switch {
		case len(node.mps) > 0 && j.confinesGPUs:
			command = "unset CUDA_VISIBLE_DEVICES GPU_DEVICE_ORDINAL; g_granted=yes"
		case len(node.mps) > 0: // Slurm's own value, if it gives one, is always 0: the card's number in the MPS server
			command = "export CUDA_VISIBLE_DEVICES=" + strings.Join(node.mps, ",")
		case node == j.Here():
			command, warning = j.narrowing(node)
		}
		if node == j.Here() && !j.Inside(node) {
			if cpus := slurmenv.NarrowedCPUs(); cpus != "" {
				command = "taskset -cp " + text.ShellQuote(cpus) + " $$ >/dev/null; " + command
			}
		}
		if command != "" {
			byCommand[command] = append(byCommand[command], text.ShellQuote(name))
		}
	}
	commands = "g_granted=\ncase $SLURMD_NODENAME in\n"
	for _, command := range slices.Sorted(maps.Keys(byCommand)) {
		commands += strings.Join(byCommand[command], "|") + ") " + command + " ;;\n"
	}
	commands += "esac\n"
	if j.managesGPUs {
		// A node on which nothing grants a GPU must use none.
		anyGrant := "$g_granted${SLURM_STEP_GPUS-}${" + strings.Join(environ.Visibility, "-}${") + "-}"
		commands += `[ -n "` + anyGrant + `" ] || export CUDA_VISIBLE_DEVICES= ROCR_VISIBLE_DEVICES=` + "\n"
	}
	return commands, warning
}

// narrowing returns the command by which this node's agent gets the visibility that the job's script has set.
func (j *Job) narrowing(node *Node) (command, warning string) {
	granted := slices.Concat(node.gpus, node.shards)
	if j.confinesGPUs {
		for i := range granted {
			granted[i] = strconv.Itoa(i)
		}
	}
	var settings []string
	for _, name := range environ.Visibility {
		value, set := os.LookupEnv(name)
		if !set || slurmenv.InStep() && !j.Inside(node) && isTasksOwn(value) {
			continue
		}
		if j.managesGPUs && namesOthers(value, granted) {
			warning = fmt.Sprintf("%s=%s is not obeyed, as it names a GPU that Slurm job %s does not have on %s; the job's are [%s]",
				name, value, j.ID, node.Name, strings.Join(granted, ","))
			value = strings.Join(granted, ",")
		}
		settings = append(settings, name+"="+text.ShellQuote(value))
	}
	if len(settings) == 0 {
		return "", ""
	}
	return "export " + strings.Join(settings, " "), warning
}

// isTasksOwn reports whether a list of GPUs is as Slurm gave it to this task.
func isTasksOwn(list string) bool {
	return list != "" && (list == os.Getenv("SLURM_STEP_GPUS") || list == os.Getenv("GPU_DEVICE_ORDINAL"))
}

// namesOthers reports whether a list holds a GPU's number that is not among those granted.
func namesOthers(list string, granted []string) bool {
	return slices.ContainsFunc(strings.Split(list, ","), func(item string) bool {
		n, err := strconv.Atoi(strings.TrimSpace(item))
		return err == nil && n >= 0 && !slices.Contains(granted, strconv.Itoa(n))
	})
}
