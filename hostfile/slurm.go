package hostfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textfile"
)

// maxSlurmParts is Slurm's limit for a heterogeneous job.
const maxSlurmParts = 128

// slurmHosts reads a job's nodes. Inside a step, that step's nodes come first.
func slurmHosts(variable string, getenv func(string) string) ([]Host, error) {
	hosts, err := slurmNodes(variable, getenv)
	if err != nil {
		return nil, err
	}
	var step []Host
	if getenv("SLURM_STEP_NODELIST") != "" {
		if step, err = slurmNodes("SLURM_STEP_NODELIST", getenv); err != nil {
			return nil, err
		}
	}
	if len(step) > 0 && len(step) < len(hosts) && isExclusiveStep(hosts, getenv) {
		return step, slurmSlots(step, "", getenv)
	}
	if err := slurmSlots(hosts, "", getenv); err != nil {
		return nil, err
	}
	inStep := map[string]int{}
	for _, host := range step {
		inStep[host.Name] = 1
	}
	slices.SortStableFunc(hosts, func(a, b Host) int { return cmp.Compare(inStep[b.Name], inStep[a.Name]) })
	return hosts, nil
}

// isExclusiveStep reports whether this process's step has only a part of the job's CPUs, as under srun --exact.
// The step of an interactive shell never counts.
func isExclusiveStep(job []Host, getenv func(string) string) bool {
	job = slices.Clone(job)
	here := slices.IndexFunc(job, func(h Host) bool { return h.Name == getenv("SLURMD_NODENAME") })
	cpus, err := strconv.Atoi(getenv("SLURM_CPUS_ON_NODE"))
	return getenv("SLURM_PTY_PORT") == "" && here >= 0 && err == nil &&
		setSlurmSlots(job, getenv("SLURM_JOB_CPUS_PER_NODE")) == nil && cpus < job[here].Slots
}

// slurmParts reads every part of a heterogeneous job. Two parts may share a node.
func slurmParts(variable string, getenv func(string) string) ([]Host, error) {
	parts, err := parseNumber(getenv(variable), 1, maxSlurmParts)
	if err != nil {
		return nil, tokenError(variable, getenv(variable), err)
	}
	all, ours := list{addsSlots: true}, false
	for part := range parts {
		suffix := "_HET_GROUP_" + strconv.Itoa(part)
		id := getenv("SLURM_JOB_ID" + suffix)
		ours = ours || id == "" || id == getenv("SLURM_JOB_ID")
		hosts, err := slurmNodes("SLURM_JOB_NODELIST"+suffix, getenv)
		if err == nil {
			err = slurmSlots(hosts, suffix, getenv)
		}
		for i := 0; err == nil && i < len(hosts); i++ {
			err = all.add(entry{Host: hosts[i], token: hosts[i].Name})
		}
		if err != nil {
			return nil, err
		}
	}
	if !ours { // the variables were inherited from the job that submitted this one
		return slurmHosts("SLURM_JOB_NODELIST", getenv)
	}
	return all.finish(variable)
}

func slurmNodes(variable string, getenv func(string) string) ([]Host, error) {
	l := list{addsSlots: true}
	for _, pattern := range textfile.Items(getenv(variable)) {
		if err := l.add(entry{Host: Host{Name: pattern, Origin: variable}, token: pattern}); err != nil {
			return nil, err
		}
	}
	return l.finish(variable)
}

// slurmSlots gives each host a slot for each of its tasks or, failing that, of its CPUs.
func slurmSlots(hosts []Host, suffix string, getenv func(string) string) (err error) {
	for _, counts := range []string{"SLURM_TASKS_PER_NODE" + suffix, "SLURM_JOB_CPUS_PER_NODE" + suffix} {
		text := getenv(counts)
		if text == "" {
			continue
		}
		err = setSlurmSlots(hosts, text)
		if err == nil {
			break
		}
		err = tokenError(counts, text, err)
		// Inside a step, as under "srun --pty bash", the tasks are the step's, which may have fewer nodes than the job.
		// The CPUs are then tried instead.
		if getenv("SLURM_STEP_ID") == "" {
			break
		}
	}
	return err
}

// setSlurmSlots applies counts such as "4(x2),1".
func setSlurmSlots(hosts []Host, counts string) error {
	mismatch := fmt.Errorf("want a count for each of the %d nodes", len(hosts))
	for item := range strings.SplitSeq(counts, ",") {
		slots, times, repeated := strings.Cut(item, "(x")
		if !repeated {
			times = "1"
		}
		n, err := parseNumber(strings.TrimSuffix(times, ")"), 1, len(hosts))
		if err != nil {
			return mismatch
		}
		for i := range n {
			if err := hosts[i].Set("slots", slots); err != nil {
				return err
			}
		}
		hosts = hosts[n:]
	}
	if len(hosts) > 0 {
		return mismatch
	}
	return nil
}
