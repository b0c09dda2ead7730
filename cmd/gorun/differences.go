package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping"
)

// hydrasOwn are spellings that show a command line to have been written for Hydra.
var hydrasOwn = []string{"-genv", "-genvall", "-genvnone", "-genvlist", "-env", "-envall", "-prepend-rank", "-configfile", "-bootstrap", "-launcher"}

// typed reports whether the line has one of these flags, with one dash or two. Only with one is -launcher Hydra's.
func (inv *invocation) typed(spellings ...string) bool {
	return slices.ContainsFunc(spellings, func(s string) bool { return inv.spellings[s] || inv.spellings["-"+s] && s != "-launcher" })
}

// differences returns a line for each way in which the flags mean something else than to the launcher that they were written for.
func (inv *invocation) differences() []string {
	job, policy, torchrun := inv.job, inv.job.Placement.Policy, inv.torchrun
	typed := inv.typed
	mapUnit, _, _ := strings.Cut(strings.ToLower(inv.mapBy), ":")
	hosts, sized := job.Placement.Hosts, inv.sections[0].ranks > 1
	bindsToDomain := policy.BindTo == mapping.BindSocket || policy.BindTo == mapping.BindNUMA || strings.HasSuffix(string(policy.BindTo), "cache")
	var lines []string
	for _, d := range []struct {
		applies bool
		text    string
	}{
		{typed(hydrasOwn...) && sized && policy.MapBy == "" && len(hosts) > 1 && len(job.Placement.Programs[0].Hosts) == 0 &&
			!slices.ContainsFunc(hosts, func(h hostfile.Host) bool { return h.Slots != 0 }),
			"ranks fill each host of the file in turn, where Hydra deals them round; for that, add --map-by node"},
		{typed("-ntasks") && typed("-N"),
			"-N is ranks on each host, as for mpirun, and not srun's number of nodes"},
		{mapUnit == "core" && policy.BindTo == "" && policy.CPUsPerRank == 0,
			"--map-by core does not bind each rank to one core, as it does for mpirun; for that, add --bind-to core"},
		{mapUnit == "core" && policy.BindTo == mapping.BindHWThread,
			"neighbouring ranks get the threads of one core, where mpirun gives each a core's first; --bind-to core keeps them apart"},
		{strings.Contains(mapUnit, "pe-list") && strings.Contains(policy.CoreList, "-"),
			"a range in pe-list is each of its cores, where Open MPI 5 puts one rank on a range"},
		{policy.HWThreads && policy.BindTo == mapping.BindCore && policy.CPUsPerRank == 0,
			"each rank gets a core of its own while there are some, as from Open MPI 4; Open MPI 5 first fills a core's threads"},
		{mapUnit == "package" && policy.RankBy == "",
			"ranks are numbered round a host's packages, as by Open MPI 4; for Open MPI 5's order, add --rank-by fill"},
		{slices.Contains([]string{"slot", "core", "node"}, mapUnit) && bindsToDomain,
			"ranks are bound by their GPUs, or else to each " + string(policy.BindTo) + " in even blocks, which is not mpirun's order; see gorun map"},
		{inv.spellings["-profile"],
			"-profile takes the next word as the file for a timeline, where Hydra's is a switch for profiling itself"},
		{typed("-output-filename"),
			"--output-filename is --output-dir, whose files have gorun's names and not mpirun's"},
		{torchrun.maxNodes == 0 && torchrun.nodes > 1 && (torchrun.perNode > 0 || torchrun.device != ""),
			fmt.Sprintf("the job uses all %d hosts, where torchrun without --nnodes uses one; for that, add --nnodes 1", torchrun.nodes)},
		{torchrun.minNodes < torchrun.maxNodes && policy.PerUnit == 0,
			fmt.Sprintf("hosts may differ in size, so the MIN of --nnodes counts as --min-ranks %d; to count hosts, give --nproc-per-node a number", job.Placement.MinRanks)},
		{inv.forks && len(inv.listedHosts()) > 0,
			"-launcher fork is --launcher local, a rehearsal: it takes declared GPUs on trust, and does not look for other jobs"},
	} {
		if d.applies {
			lines = append(lines, d.text)
		}
	}
	return lines
}
