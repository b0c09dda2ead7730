package foreign

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/mapping"
)

// A Line holds those facts about a command line that its Job does not show.
type Line struct {
	Command   string          // the subcommand, or ""
	Args      []string        // all that follows the subcommand
	Spellings map[string]bool // gorun's flags as they were typed, such as "-genv"
	MapBy     string          // the value of --map-by as it was typed
	Forks     bool            // --launcher was Hydra's "fork"

	Program    []string // the first program and its arguments
	HostList   string   // the first program's --host
	NamesHosts bool     // the first program has --host or --hostfile
	HostCount  int      // how many hosts the job's lists have, wherever they came from
	HasSlots   bool     // a hostfile or a list of the user's gives some host several slots

	DeepSpeedFile string // the file of variables that deepspeed would read, if there is one and the line may be deepspeed's
}

// Has reports whether the line has one of these flags, with one dash or two.
func (l Line) Has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return l.Spellings["-"+name] || l.Spellings["--"+name] })
}

// IsForHydra reports whether the line has a flag that only Hydra has. With two dashes, the first four are gorun's own.
func (l Line) IsForHydra() bool {
	return l.Spellings["-launcher"] || l.Spellings["-ppn"] || l.Spellings["-perhost"] || l.Spellings["-hosts"] ||
		l.Has("genv", "genvall", "genvnone", "genvlist", "env", "envall", "prepend-rank", "configfile", "bootstrap")
}

// Differences returns a warning for each way in which a line means something else to gorun than to the launcher
// that it was written for.
func Differences(line Line, job *launcher.Job, torchrun *Torchrun) []launcher.Event {
	policy, hosts, first := job.Placement.Policy, job.Placement.Hosts, job.Placement.Programs[0]
	mapUnit, _, _ := strings.Cut(strings.ToLower(line.MapBy), ":")
	hasSlots := func(h hostfile.Host) bool { return h.Slots != 0 }
	usesBareNames := len(hosts) > 1 && len(first.Hosts) == 0 && !slices.ContainsFunc(hosts, hasSlots)
	bindsToDomain := policy.BindTo == mapping.BindSocket || policy.BindTo == mapping.BindNUMA ||
		strings.HasSuffix(string(policy.BindTo), "cache")

	var warnings []launcher.Event
	warnIf := func(applies bool, format string, args ...any) {
		if applies {
			warnings = append(warnings, launcher.LauncherDiffers{Difference: fmt.Sprintf(format, args...)})
		}
	}
	warnIf(line.IsForHydra() && first.Ranks > 1 && policy.MapBy == "" && usesBareNames,
		"ranks fill each host of the file in turn, where Hydra deals them round; for that, add --map-by node")
	warnIf(line.Has("ntasks") && line.Has("N"),
		"-N is ranks on each host, as for mpirun, and not srun's number of nodes")
	warnIf(mapUnit == "core" && policy.BindTo == "" && policy.CPUsPerRank == 0,
		"--map-by core does not bind each rank to one core, as it does for mpirun; for that, add --bind-to core")
	warnIf(mapUnit == "core" && policy.BindTo == mapping.BindHWThread,
		"neighbouring ranks get the threads of one core, where mpirun gives each a core's first; --bind-to core keeps them apart")
	warnIf(strings.Contains(mapUnit, "pe-list") && strings.Contains(policy.CoreList, "-"),
		"a range in pe-list is each of its cores, where Open MPI 5 puts one rank on a range")
	warnIf(policy.HWThreads && policy.BindTo == mapping.BindCore && policy.CPUsPerRank == 0,
		"each rank gets a core of its own while there are some, as from Open MPI 4; Open MPI 5 first fills a core's threads")
	warnIf(mapUnit == "package" && policy.RankBy == "",
		"ranks are numbered round a host's packages, as by Open MPI 4; for Open MPI 5's order, add --rank-by fill")
	warnIf(slices.Contains([]string{"slot", "core", "node"}, mapUnit) && bindsToDomain,
		"ranks are bound by their GPUs, or else to each %s in even blocks, which is not mpirun's order; see gorun map", policy.BindTo)
	warnIf(line.Spellings["-profile"],
		"-profile takes the next word as the file for a timeline, where Hydra's is a switch for profiling itself")
	warnIf(line.Has("output-filename"),
		"--output-filename is --output-dir, whose files have gorun's names and not mpirun's")
	// A sweep gives each task one host, as torchrun would.
	warnIf(torchrun.maxNodes == 0 && torchrun.nodes > 1 && torchrun.setsRanksPerNode() && line.Command != "sweep",
		"the job uses all %d hosts, where torchrun without --nnodes uses one; for that, add --nnodes 1", torchrun.nodes)
	warnIf(torchrun.minNodes < torchrun.maxNodes && policy.PerUnit == 0,
		"hosts may differ in size, so the MIN of --nnodes counts as --min-ranks %d; to count hosts, give --nproc-per-node a number",
		job.Placement.MinRanks)
	warnIf(torchrun.defaultsToOneRank && torchrun.maxNodes == 0 && line.HasSlots && line.Command != "sweep",
		"each host gets one rank, as under torchrun, where deepspeed fills its slots; for that, add --nproc-per-node auto")
	warnIf(line.DeepSpeedFile != "",
		"%s is not read, as it is by deepspeed; export its variables, or give each with -x", text.Word(line.DeepSpeedFile))
	warnIf(line.Forks && line.HostCount > 0,
		"-launcher fork is --launcher local, a rehearsal: it takes declared GPUs on trust, and does not look for other jobs")
	return warnings
}
