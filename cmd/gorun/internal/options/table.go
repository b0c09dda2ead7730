package options

import (
	"slices"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// This file is the table of the flags that several commands share. To add a flag, add a field to a struct in
// launcher/option, and a row here whose setter writes to that field.

// A Scope is a set of groups of shared flags.
type Scope int

// The scopes.
const (
	HostFlags      Scope = 1 << iota // which hosts to use, and how to reach them
	PlacementFlags                   // where ranks go
	RunFlags                         // how ranks run

	AllFlags = HostFlags | PlacementFlags | RunFlags
)

const maxRestarts = 1_000_000

// sharedGroups returns the shared flags that a command takes, less those that one of its own replaces.
func (v *values) sharedGroups(c Command) []flags.Group {
	isReplaced := func(shared flags.Flag) bool {
		return slices.ContainsFunc(c.Flags, func(own flags.Flag) bool { return own.Name == shared.Name })
	}
	var groups []flags.Group
	add := func(scope Scope, title string, table func() []flags.Flag) {
		if c.Shared&scope != 0 {
			groups = append(groups, flags.Group{Title: title, Flags: slices.DeleteFunc(table(), isReplaced)})
		}
	}
	add(HostFlags, "Hosts", v.hostFlags)
	add(PlacementFlags, "Ranks, GPUs and CPUs", v.placementFlags)
	add(RunFlags, "Running", v.runFlags)
	add(RunFlags, "torchrun's, which imply --torch", v.torchrun.Flags)
	return groups
}

func (v *values) hostFlags() []flags.Flag {
	job := &v.Job
	return []flags.Flag{
		{Name: "hostfile", Short: "f", Value: "FILE", Common: true, PerProgram: true, Aliases: []string{"machinefile"}, Exclusive: "hosts",
			Help: `hosts, one a line: "node[1-4] slots=8"`, Set: func(path string) error { return flags.String(&v.section().hostfile)(path) }},
		{Name: "host", Short: "H", Value: "LIST", Common: true, PerProgram: true, Aliases: []string{"hosts"},
			Repeatable: true, Exclusive: "hosts",
			Help: "hosts and slots, as in a:2,b; replaces the file's",
			Set:  func(list string) error { return flags.Append(&v.section().hosts)(list) }},
		{Name: "default-hostfile", Value: "FILE",
			Help: "hosts for a job that gets none from flags or a scheduler", Set: flags.String(&v.hosts.defaultFile)},
		{Name: "nolocal", Aliases: []string{"skip-launch-node"}, Help: "put no rank on this machine", Set: flags.Bool(&v.hosts.noLocal)},
		{Name: "exclude", Value: "LIST", Common: true, PerProgram: true, Accumulates: true,
			Help: "hosts and GPUs to leave out: n[3-4],n1:gpu0", Set: v.addExclusions},
		{Name: "mapping", Value: "FILE", Exclusive: "pins",
			Help: "TOML that pins ranks to hosts, GPUs and CPUs", Set: flags.String(&v.placement.mappingFile)},
		{Name: "rankfile", Value: "FILE", Aliases: []string{"rf"}, Exclusive: "pins",
			Help: "Open MPI's file of each rank's host and cores", Set: flags.String(&v.placement.rankfile)},
		{Name: "gpus-per-node", Value: "N",
			Help: "declare that each host has N GPUs", Set: flags.Int(&job.Placement.Policy.GPUsPerNode, 1, hostfile.MaxGPUs)},
		{Name: "topology", Value: "FILE", Help: "take each host's hardware from a file", Set: flags.String(&v.placement.topologyFile)},
		{Name: "launcher", Value: "auto|ssh|openssh|slurm|pbs|lsf|sge|kubectl|local", Common: true, Aliases: []string{"bootstrap"},
			Exclusive: "launcher", Help: "how to reach hosts; local rehearses them here", Set: flags.String(&job.Method)},
		{Name: "launcher-exec", Value: "COMMAND", Aliases: []string{"bootstrap-exec"}, Exclusive: "launcher",
			Help: "run this in place of ssh", Set: flags.String(&v.hosts.launcherExec)},
		{Name: "no-ssh-fallback", Help: "in a scheduler's job, start ranks only through the scheduler", Set: flags.Bool(&job.NoSSHFallback)},
		{Name: "ssh-config", Value: "FILE", Help: "read this in place of ~/.ssh/config", Set: flags.String(&job.SSHConfig)},
		{Name: "agent", Value: "PATH", Help: "the gorun binary to use on the hosts", Set: flags.String(&job.Agent)},
		{Name: "connect-timeout", Value: "TIME", Help: "how long to try each host (30s)", Set: flags.PositiveDuration(&job.ConnectTimeout)},
		{Name: "iface", Value: "NAME|CIDR", PerProgram: true, Repeatable: true,
			Help: "networks for ranks, best first; ^NAME rules one out", Set: flags.List(&job.Interfaces)},
		{Name: "network", Value: "auto|tcp|ucx", Help: "how Go ranks talk between hosts; ucx is for RDMA", Set: flags.String(&job.Network)},
		{Name: "ports", Value: "LOW-HIGH", Help: "the TCP ports on which gorun and Go ranks may listen", Set: flags.Ports(&job.Ports)},
		{Name: "mca", Value: "KEY VALUE", PerProgram: true, Aliases: []string{"gmca", "omca", "gomca", "prtemca"}, Accumulates: true,
			Help: "set OMPI_MCA_KEY; mpirun's own keys also apply to gorun", Set: flags.Assignment(&v.mca.Given)},
		{Name: "ignore-setting", Value: "NAME", PerProgram: true, Accumulates: true,
			Help: "neither obey nor refuse this MCA key, or variable of another launcher", Set: flags.Names(&v.translator.Ignored)},
		{Name: "verbose", Short: "v", Common: true, Help: "explain the settings, and the way to each host", Set: flags.Bool(&job.Verbose)},
		{Name: "allow-run-as-root", Help: "accepted for mpirun's sake; root needs no permission", Set: flags.Bool(new(bool))},
	}
}

func (v *values) placementFlags() []flags.Flag {
	policy, placement := &v.Job.Placement.Policy, &v.placement
	perUnit := func(unit mapping.MapBy) flags.Setter {
		return func(value string) error {
			placement.unit = unit
			return flags.Int(&placement.perUnit, 1, mapping.MaxRanks)(value)
		}
	}
	return []flags.Flag{
		{Name: "np", Short: "n", Value: "N", Common: true, PerProgram: true, Aliases: []string{"ntasks"},
			Help: "number of ranks (default: fill every slot)",
			Set:  func(value string) error { return flags.Int(&v.section().ranks, 1, mapping.MaxRanks)(value) }},
		{Name: "ntasks-per-node", Short: "N", Value: "N", Common: true, Aliases: []string{"npernode"},
			Help: "put N ranks on each host", Set: perUnit(mapping.MapByNode)},
		{Name: "ppn", Value: "N", Aliases: []string{"perhost"},
			Help: "like -N, and bare names in --host get N slots, as in mpiexec", Set: func(value string) error {
				placement.isPPN = true
				return perUnit(mapping.MapByNode)(value)
			}},
		{Name: "npersocket", Value: "N", Help: "put N ranks on each socket", Set: perUnit(mapping.MapBySocket)},
		{Name: "map-by", Value: "POLICY", Common: true, Suggestions: "slot node socket numa l3cache hwthread",
			Help: "slot (default), node, ppr:N:node, ppr:N:socket", Set: v.setMapBy},
		{Name: "rank-by", Value: "ORDER", Suggestions: "slot node fill span",
			Help: "number the ranks by slot, node, fill or span", Set: policy.SetRankBy},
		{Name: "oversubscribe", Common: true, Help: "allow more ranks than slots", Set: flags.Bool(&policy.Oversubscribe)},
		{Name: "gpus-per-rank", Value: "N", Common: true,
			Help: "GPUs for each rank (1)", Set: flags.Int(&policy.GPUsPerRank, 1, hostfile.MaxGPUs)},
		{Name: "gpu-share", Help: "let ranks share GPUs where there are too few", Set: flags.Bool(&policy.GPUShare)},
		{Name: "gpu-memory", Value: "SIZE", Help: "take only GPUs with this much memory, as in 40G", Set: policy.GPUFilter.SetMemory},
		{Name: "gpu-model", Value: "TEXT", Help: "take only GPUs with this in their name", Set: flags.String(&policy.GPUFilter.Model)},
		{Name: "gpu-busy", Value: "auto|avoid|refuse|wait|ignore",
			Help: "what to do about GPUs that others use (auto)", Set: flags.String(&policy.GPUBusy)},
		{Name: "no-gpu", Common: true, Help: "assign no GPUs", Set: flags.Bool(&policy.NoGPU)},
		{Name: "gpu-visibility", Value: "own|node", Common: true,
			Help: "a rank sees its own GPUs (default), or its host's", Set: flags.String(&policy.Visibility)},
		{Name: "gpu-ids", Value: "auto|uuid|index", Help: "name GPUs to ranks by UUID or by number (auto)", Set: flags.String(&policy.GPUIDs)},
		{Name: "bind-to", Value: "UNIT", Common: true, Suggestions: "auto none hwthread core l2cache l3cache numa socket",
			Help: "auto (cores by the GPU), none, core, numa, socket", Set: policy.SetBindTo},
		{Name: "cpus-per-rank", Value: "N", Aliases: []string{"cpus-per-proc"},
			Help: "bind each rank to N whole cores", Set: flags.Int(&policy.CPUsPerRank, 1, topology.MaxCPUs)},
		{Name: "cpu-set", Value: "CORES", Aliases: []string{"cpu-list", "slot-list"},
			Help: "use only these of each host's cores, as in 0-3,8", Set: flags.String(&policy.CoreList)},
		{Name: "use-hwthread-cpus", Help: "count hardware threads in place of cores", Set: flags.Bool(&policy.HWThreads)},
		{Name: "torch", Common: true, Help: "set torchrun's variables; implies visibility node", Set: flags.Bool(&policy.Torch)},
		{Name: "jax", Help: "set what jax.distributed.initialize() needs", Set: flags.Bool(&v.Job.JAX)},
	}
}

func (v *values) runFlags() []flags.Flag {
	job := &v.Job
	return []flags.Flag{
		{Name: "name", Value: "NAME", Help: "name the job; other users see this on its GPUs", Set: flags.JobName(&job.Name)},
		{Name: "app", Value: "FILE", Aliases: []string{"configfile"},
			Help: "take the programs, and their flags, from a file's lines", Set: flags.String(&v.appFile)},
		{Name: "export", Short: "x", Value: "NAME[=VALUE]", Common: true, PerProgram: true, Accumulates: true, Secret: true,
			Help: "pass a variable to this program's ranks", Set: func(value string) error { return v.export(&v.section().env, value) }},
		{Name: "env", Value: "NAME VALUE", PerProgram: true, Accumulates: true, Secret: true,
			Help: "set a variable for this program", Set: func(value string) error { return flags.Assignment(&v.section().env)(value) }},
		{Name: "genv", Value: "NAME VALUE", PerProgram: true, Accumulates: true, Secret: true,
			Help: "set a variable for every program", Set: flags.Assignment(&v.env)},
		{Name: "unset", Value: "NAME", PerProgram: true, Accumulates: true,
			Help: "keep a variable from the ranks, even one of gorun's defaults", Set: flags.Names(&job.Unset)},
		{Name: "genvlist", Value: "NAMES", PerProgram: true, Aliases: []string{"envlist"}, Repeatable: true, Exclusive: "environment",
			Help: "pass on only these variables", Set: v.exportOnly},
		{Name: "no-forward-env", Aliases: []string{"genvnone", "envnone"}, Exclusive: "environment",
			Help: "pass on only the variables that flags name", Set: flags.Bool(&job.NoForwardEnv)},
		{Name: "genvall", Aliases: []string{"envall"}, Exclusive: "environment",
			Help: "pass on the environment, as is the default", Set: func(value string) error { job.NoForwardEnv = value != "true"; return nil }},
		{Name: "prefix", Value: "DIR", Help: "put DIR/bin and DIR/lib first in the ranks' search paths", Set: flags.String(&v.prefix)},
		{Name: "wdir", Value: "DIR", PerProgram: true, Aliases: []string{"wd"},
			Help: "where this program's ranks start", Set: func(path string) error { return flags.String(&v.section().dir)(path) }},
		{Name: "stage", Value: "PATH", PerProgram: true, Accumulates: true,
			Help: "send the program and this file or directory to the hosts", Set: flags.Append(&job.Stage)},
		{Name: "sync", Help: "send this directory to the hosts, less what git ignores", Set: flags.Bool(&job.Sync)},
		{Name: "fetch", Value: "PATH", PerProgram: true, Accumulates: true,
			Help: "bring this file or directory back when the job ends", Set: flags.Append(&job.Fetch)},
		{Name: "replace-staged", Help: "change files that a running job has staged", Set: flags.Bool(&job.ReplaceStaged)},
		{Name: "allow-different-programs",
			Help: "run although hosts' copies of the program or script differ", Set: flags.Bool(&job.AllowDifferentPrograms)},
		{Name: "mpi", Value: "auto|pmi|pmix|none", Help: "what to offer MPI programs", Set: flags.String(&job.MPI)},
		{Name: "stdin", Value: "RANK|none", Help: "which rank reads standard input (0)", Set: v.setStdin},
		{Name: "tag-output", Short: "l", Common: true, Aliases: []string{"prepend-rank"},
			Help: "start each line of output with its rank", Set: flags.Bool(&job.TagOutput)},
		{Name: "timestamp-output", Help: "start each line of output with the time", Set: flags.Bool(&job.TimestampOutput)},
		{Name: "fold", Help: "show a line that many ranks print once, with their ranks", Set: flags.Bool(&job.FoldOutput)},
		{Name: "show-ranks", Value: "LIST|none", Help: "show only these ranks' output, as in 0,4-7", Set: flags.Ranks(&job.OutputRanks)},
		{Name: "merge-stderr-to-stdout", Help: "make each rank's standard error its standard output", Set: flags.Bool(&job.MergeStderr)},
		{Name: "output-dir", Value: "DIR", Common: true, Aliases: []string{"output-filename"},
			Help: "copy each rank's output to a file in DIR", Set: flags.String(&job.OutputDir)},
		{Name: "print-map", Aliases: []string{"display-map", "report-bindings"}, Exclusive: "table",
			Help: "print every rank's host, GPUs and CPUs", Set: flags.Bool(&v.printMap)},
		{Name: "quiet", Short: "q", Common: true, Exclusive: "table", Help: "do not print the table of hosts", Set: flags.Bool(&v.quiet)},
		{Name: "timeout", Value: "TIME", Common: true, Help: "end the job after this long, with status 124", Set: flags.Duration(&job.Timeout)},
		{Name: "time-limit", Value: "TIME", Help: "like --timeout, but counted from the ranks' start", Set: flags.Duration(&job.TimeLimit)},
		{Name: "hang-timeout", Value: "TIME",
			Help: "show the stacks and fail, when no rank has written for this long", Set: flags.Duration(&job.HangTimeout)},
		{Name: "grace", Value: "TIME", Help: "the wait between TERM and KILL (10s; 30s for torchrun)", Set: flags.DurationOrOff(&job.Grace)},
		{Name: "stop-signal", Value: "SIG", Help: "end a job by sending this to each rank's program alone", Set: flags.Signal(&job.StopSignal)},
		{Name: "leftovers", Value: "auto|end|wait|keep",
			Help: "what to do with processes that outlive the ranks", Set: flags.String(&job.Leftovers)},
		{Name: "heartbeat-timeout", Value: "TIME",
			Help: "how long a host may be silent (30s); 0 is for ever", Set: flags.DurationOrOff(&job.HeartbeatTimeout)},
		{Name: "stall-warning", Value: "TIME",
			Help: "describe ranks that wait this long (60s); 0 is never", Set: flags.DurationOrOff(&job.StallWarning)},
		{Name: "trace-collectives",
			Help: "at a hang, name the first collective on which PyTorch's ranks disagree", Set: flags.Bool(&job.TraceCollectives)},
		{Name: "max-restarts", Value: "N", Aliases: []string{"max_restarts"}, Common: true,
			Help: "start again after a failure, up to N times", Set: flags.Int(&job.MaxRestarts, 0, maxRestarts)},
		{Name: "max-repeats", Value: "N",
			Help: "no further restart once N attempts in a row have had the same error", Set: flags.Int(&job.MaxRepeats, 1, maxRestarts)},
		{Name: "restart-delay", Value: "TIME",
			Help: "the pause before a restart (default: grows while the job fails at once)", Set: flags.DurationOrOff(&job.RestartDelay)},
		{Name: "spares", Help: "do without dead hosts, and restart on idle ones", Set: flags.Bool(&job.Placement.Spares)},
		{Name: "min-ranks", Value: "N",
			Help: "like --spares, and the job may shrink to N ranks", Set: flags.Int(&job.Placement.MinRanks, 1, mapping.MaxRanks)},
		{Name: "health-check", Value: "COMMAND",
			Help: "a test that each host must pass before the job and each restart", Set: flags.String(&job.HealthCheck)},
		{Name: "use-faulty-gpus", Help: "give out cards that need a reset or a replacement", Set: flags.Bool(&job.UseFaultyGPUs)},
		{Name: "keep-going", Help: "a failed rank ends no other", Set: flags.Bool(&job.KeepGoing)},
		{Name: "report", Value: "FILE", Help: "write the result as JSON, however the job ends", Set: flags.String(&v.ReportPath)},
		{Name: "profile", Value: "FILE",
			Help: "write a timeline of Go ranks' calls for Perfetto, and print a summary", Set: flags.String(&job.Profile)},
	}
}

// infoFlags returns the flags that print a text in place of running a command.
func (v *values) infoFlags(c Command) []flags.Flag {
	show := func(name string) flags.Setter {
		return func(string) error { return flags.String(&v.Info)(name) }
	}
	table := []flags.Flag{
		{Name: "help", Short: "h", Help: "print the everyday flags", Set: show("help")},
		{Name: "help-all", Help: "print every flag, with its other spellings", Set: show("help-all")},
	}
	if c.Name != "" {
		return table
	}
	return append(table,
		flags.Flag{Name: "version", Short: "V", Help: "print the version", Set: show("version")},
		flags.Flag{Name: "generate", Value: "man|bash|zsh|fish", Help: "print the manual page, or a shell's completions",
			Set: flags.String(&v.Info)})
}
