// Package slurmenv says where in a Slurm job this process runs. Slurm's variables alone can mislead, because they are
// inherited by later jobs, so it also checks /proc. Start reading at [InStep].
package slurmenv

import (
	"bytes"
	"cmp"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// Job returns the job's id, or "" outside Slurm.
func Job() string { return cmp.Or(os.Getenv("SLURM_JOB_ID"), os.Getenv("SLURM_JOBID")) }

// Getenv is like os.Getenv, but hides the variables about a step unless this process runs in that step. A batch script
// inherits them from the shell that submitted it, and salloc's own shell has them although srun did not start it.
// In a rank, it also hides the count of tasks that gorun has set, which is not parallel to the job's list of nodes.
func Getenv(name string) string {
	if (strings.HasPrefix(name, "SLURM_STEP") || strings.HasPrefix(name, "SLURM_PTY_")) && !InStep() {
		return ""
	}
	if name == "SLURM_TASKS_PER_NODE" && os.Getenv("GORUN_RANK") != "" && !InStep() {
		return ""
	}
	return os.Getenv(name)
}

// InStep reports whether this process descends from a task of srun.
var InStep = sync.OnceValue(func() bool {
	const firstSpecial = 0xfffffff0 // the numbers of the batch, extern and interactive steps
	step, err := strconv.ParseUint(os.Getenv("SLURM_STEP_ID"), 10, 32)
	if err != nil || step >= firstSpecial {
		return false
	}
	_, parent := stat(taskPID())
	title, _ := os.ReadFile("/proc/" + parent + "/cmdline")
	m := regexp.MustCompile(`^slurmstepd: \[(\d+)\.(\w+)`).FindStringSubmatch(string(title))
	// The step daemon's title names the job and the step. Where a container hides the daemon, the variables are trusted.
	// The job's id is not compared in a heterogeneous job, because each part has an id of its own.
	return m == nil || m[2] != "batch" && (m[1] == Job() || os.Getenv("SLURM_HET_SIZE") != "")
})

// Tasks returns the number of tasks in this process's step, or 0 outside a step.
func Tasks() int {
	n, _ := strconv.Atoi(Getenv("SLURM_STEP_NUM_TASKS"))
	return n
}

// HasTerminal reports whether this is the one task that srun --pty gives the terminal.
func HasTerminal() bool { return Getenv("SLURM_PTY_PORT") != "" && os.Getenv("SLURM_PROCID") == "0" }

// UnderTask reports whether this process descends from the one that Slurm started. In a container it cannot tell, and returns false.
func UnderTask() bool {
	if taskPID() == "" {
		return false
	}
	pid := strconv.Itoa(os.Getppid())
	for pid != "" && pid != taskPID() {
		_, pid = stat(pid)
	}
	return pid != ""
}

// TaskIsStopped reports whether the process that Slurm started is stopped.
func TaskIsStopped() bool {
	state, _ := stat(taskPID())
	return state == "T"
}

// NarrowedCPUs returns this process's CPUs, such as "0-3,8", if they differ from those of the process that Slurm started,
// as they do after taskset. Otherwise it returns "".
func NarrowedCPUs() string {
	allowed := func(pid string) string {
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		_, rest, _ := strings.Cut(string(status), "Cpus_allowed_list:\t")
		list, _, _ := strings.Cut(rest, "\n")
		return list
	}
	if own := allowed("self"); UnderTask() && own != allowed(taskPID()) {
		return own
	}
	return ""
}

func taskPID() string { return os.Getenv("SLURM_TASK_PID") }

// stat returns a process's state and parent, or empty strings if it cannot be read.
func stat(pid string) (state, parent string) {
	text, _ := os.ReadFile("/proc/" + pid + "/stat")
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if pid == "" || len(fields) < 2 {
		return "", ""
	}
	return fields[0], fields[1]
}
