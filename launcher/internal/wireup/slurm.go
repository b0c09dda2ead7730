package wireup

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
)

// hasSlurmJob reports whether a program inherits the id of a Slurm job. Libraries take that to mean that they are srun's tasks.
func hasSlurmJob(p mpi.Program) bool {
	return p.Getenv("SLURM_JOB_ID") != "" || p.Getenv("SLURM_JOBID") != ""
}

// addSlurmVariables describes the world as srun describes a job step. It sets no SLURM_STEP_ID, because no such step
// exists: Open MPI would look for srun's PMI server, and a rank's own srun or gorun would take itself to be in that step.
func (s *Server) addSlurmVariables(set *variables) {
	layout := s.layout
	counts := make([]int, len(layout.Hosts))
	for _, host := range layout.HostOf {
		counts[host]++
	}
	set.addNumber(len(layout.HostOf), "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS")
	set.addNumber(len(layout.Hosts), "SLURM_NNODES", "SLURM_STEP_NUM_NODES")
	set.addNumber(layout.Self, "SLURM_NODEID")
	set.add(strings.Join(layout.Hosts, ","), "SLURM_STEP_NODELIST")
	set.add(text.Join(layout.LocalRanks(), ",", strconv.Itoa), "SLURM_GTIDS")
	set.add(slurmCounts(counts), "SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE")
	// To Slurm this is an upper limit. Lightning refuses a job of several tasks that lacks it.
	set.addNumber(slices.Max(counts), "SLURM_NTASKS_PER_NODE")
}

// slurmCounts writes numbers as Slurm does, as in "4(x2),1".
func slurmCounts(counts []int) string {
	var runs []string
	for len(counts) > 0 {
		n := 1
		for n < len(counts) && counts[n] == counts[0] {
			n++
		}
		run := strconv.Itoa(counts[0])
		if n > 1 {
			run += "(x" + strconv.Itoa(n) + ")"
		}
		runs, counts = append(runs, run), counts[n:]
	}
	return strings.Join(runs, ",")
}
