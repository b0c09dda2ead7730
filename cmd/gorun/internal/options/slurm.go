package options

import (
	"cmp"
	"os"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/slurmenv"
	"github.com/gorun-hpc/gorun/mapping"
)

// widenSlurmSlots makes room for the ranks that flags ask for. A Slurm job that was written for a launcher such as torchrun
// has one task, and so one slot, on each node. Such a node may take up to a rank for each of its CPUs or GPUs.
func widenSlurmSlots(request mapping.Request) {
	lacking, hosts := 0, request.Hosts
	for _, program := range request.Programs {
		lacking += program.Ranks
	}
	perNode := 0
	if request.Policy.MapBy == mapping.MapByNode {
		perNode = request.Policy.PerUnit
	}
	for _, host := range hosts {
		lacking -= max(host.Slots, 0)
	}
	if request.Policy.Oversubscribe || lacking <= 0 && perNode <= 1 {
		return
	}
	limits := slurmLimits(hosts)
	for i, limit := range limits {
		if wanted := min(perNode, limit); wanted > hosts[i].Slots {
			lacking -= wanted - hosts[i].Slots
			hosts[i].Slots = wanted
		}
	}
	for grown := true; grown; { // add one slot to each node in turn, since a node has few GPUs
		grown = false
		for i, limit := range limits {
			if lacking > 0 && hosts[i].Slots < limit {
				hosts[i].Slots++
				lacking, grown = lacking-1, true
			}
		}
	}
}

// slurmLimits returns the most slots that each host may be given, or 0 for a host with several tasks.
func slurmLimits(hosts []hostfile.Host) []int {
	// Without the variables about tasks and steps, each host gets a slot for each of its CPUs.
	byCPUs, _, _ := hostfile.FromEnvironment(func(name string) string {
		if strings.HasPrefix(name, "SLURM_TASKS_PER_NODE") || strings.HasPrefix(name, "SLURM_STEP") {
			return ""
		}
		return slurmenv.Getenv(name)
	})
	cpus := map[string]int{}
	for _, host := range byCPUs {
		cpus[host.Name] = host.Slots
	}
	if here, err := strconv.Atoi(os.Getenv("SLURM_CPUS_ON_NODE")); err == nil {
		cpus[os.Getenv("SLURMD_NODENAME")] = here
	}
	gres := cmp.Or(os.Getenv("SLURM_GPUS_ON_NODE"), os.Getenv("SLURM_GPUS_PER_NODE")) // as in a100:4
	gpus, _ := strconv.Atoi(gres[strings.LastIndex(gres, ":")+1:])
	limits := make([]int, len(hosts))
	for i, host := range hosts {
		if host.Slots == 1 {
			limits[i] = max(cpus[host.Name], gpus)
		}
	}
	return limits
}
