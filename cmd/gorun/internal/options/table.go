package options

import (
	"slices"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// This file is the table of the flags that several commands share. To add a flag, add a field to a struct in
// launcher/option, and a row here whose setter writes to that field. Then run "make generate-flags".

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
	add := func(scope Scope, table func() []flags.Flag, topic, title, example string) {
		if c.Shared&scope != 0 {
			kept := slices.DeleteFunc(table(), isReplaced)
			groups = append(groups, flags.Group{Topic: topic, Title: title, Example: example, Flags: kept})
		}
	}
	add(HostFlags, v.hostFlags, "hosts", "Choosing hosts",
		"gorun -H node1:8,node2:8 --exclude node2:gpu3 ./app")
	add(HostFlags, v.connectionFlags, "connections", "Reaching hosts",
		"gorun -f nodes.txt --iface ib0 --verbose ./app")
	add(PlacementFlags, v.rankFlags, "ranks", "Placing ranks",
		"gorun -f nodes.txt -n 16 --map-by node ./app")
	add(PlacementFlags, v.gpuFlags, "gpu", "Choosing GPUs",
		"gorun -f nodes.txt -n 4 --gpu-memory 40G --gpu-busy wait ./app")
	add(PlacementFlags, v.bindingFlags, "binding", "Binding ranks to CPUs",
		"gorun -n 4 --cpus-per-rank 8 ./app")
	add(RunFlags, v.programFlags, "programs", "Programs and their environment",
		"gorun -f nodes.txt -x NCCL_DEBUG=INFO --wdir /scratch ./app")
	add(RunFlags, v.fileFlags, "files", "Copying files to and from hosts",
		"gorun -f nodes.txt --sync --fetch out --nproc-per-node gpu train.py")
	add(RunFlags, v.outputFlags, "output", "Input and output",
		"gorun -f nodes.txt --show-ranks 0 --output-dir logs ./app")
	add(RunFlags, v.timeoutFlags, "timeouts", "Time limits, hangs and ending a job",
		"gorun -f nodes.txt --timeout 12h --hang-timeout 10m ./app")
	add(RunFlags, v.restartFlags, "restarts", "Failures and restarts",
		"gorun -f nodes.txt -n 16 --max-restarts 5 --spares ./app")
	add(RunFlags, v.torchrun.Flags, "torchrun", "torchrun's flags, which imply --torch",
		"gorun -H node1,node2 --nnodes 2 --nproc-per-node 8 train.py")
	add(HostFlags, v.mpirunFlags, "mpirun", "mpirun's settings",
		"gorun -np 16 -hostfile nodes.txt -mca btl tcp,self ./app")
	return groups
}

// placementFlags returns the flags of the scope PlacementFlags.
func (v *values) placementFlags() []flags.Flag {
	return slices.Concat(v.rankFlags(), v.gpuFlags(), v.bindingFlags())
}

func (v *values) hostFlags() []flags.Flag {
	job := &v.Job
	return []flags.Flag{
		{Name: "hostfile", Short: "f", Value: "FILE", PerProgram: true, Aliases: []string{"machinefile"}, Exclusive: "hosts",
			Help:    "read the hosts from a file, one on each line",
			Details: `A line is like "node[1-4] slots=8". A name alone gets a slot for each GPU, or for each core if it has none.`,
			Set:     func(path string) error { return flags.String(&v.section().hostfile)(path) }},
		{Name: "host", Short: "H", Value: "LIST", PerProgram: true, Aliases: []string{"hosts"}, Repeatable: true, Exclusive: "hosts",
			Help: "run on these hosts, as in node1,node2", Details: "A name alone gets one slot, and node1:8 gets eight.",
			Set: func(list string) error { return flags.Append(&v.section().hosts)(list) }},
		{Name: "default-hostfile", Value: "FILE",
			Help: "the hostfile to use if no flag or scheduler names hosts", Set: flags.String(&v.hosts.defaultFile)},
		{Name: "nolocal", Aliases: []string{"skip-launch-node"}, Help: "put no rank on this machine", Set: flags.Bool(&v.hosts.noLocal)},
		{Name: "exclude", Value: "LIST", PerProgram: true, Accumulates: true,
			Help: "leave out hosts or GPUs, as in node3,node1:gpu0", Set: v.addExclusions},
		{Name: "mapping", Value: "FILE", Exclusive: "pins",
			Help: "pin ranks to hosts, GPUs and CPUs with a TOML file", Set: flags.String(&v.placement.mappingFile)},
		{Name: "rankfile", Value: "FILE", Aliases: []string{"rf"}, Exclusive: "pins",
			Help: "pin ranks to hosts and cores with an Open MPI rankfile", Set: flags.String(&v.placement.rankfile)},
		{Name: "gpus-per-node", Value: "N",
			Help: "declare that each host has N GPUs", Set: flags.Int(&job.Placement.Policy.GPUsPerNode, 1, hostfile.MaxGPUs)},
		{Name: "topology", Value: "FILE",
			Help: "read the hosts' hardware from a file", Details: "It is for map, topo and rehearsals.",
			Set: flags.String(&v.placement.topologyFile)},
	}
}

func (v *values) connectionFlags() []flags.Flag {
	job := &v.Job
	return []flags.Flag{
		{Name: "launcher", Value: "auto|ssh|openssh|slurm|pbs|lsf|sge|kubectl|local", Aliases: []string{"bootstrap"}, Exclusive: "launcher",
			Help: "how to reach the hosts (default: auto)", Details: "With local, every rank runs on this machine.",
			Set: flags.String(&job.Method)},
		{Name: "launcher-exec", Value: "COMMAND", Aliases: []string{"bootstrap-exec"}, Exclusive: "launcher",
			Help: "run this command in place of ssh", Set: flags.String(&v.hosts.launcherExec)},
		{Name: "no-ssh-fallback",
			Help: "in a scheduler's job, start ranks only through the scheduler", Set: flags.Bool(&job.NoSSHFallback)},
		{Name: "ssh-config", Value: "FILE", Help: "read only this SSH configuration file", Set: flags.String(&job.SSHConfig)},
		{Name: "agent", Value: "PATH", Help: "the gorun binary to use on the hosts", Set: flags.String(&job.Agent)},
		{Name: "connect-timeout", Value: "TIME",
			Help: "how long to try to reach each host (default: 30s)", Set: flags.PositiveDuration(&job.ConnectTimeout)},
		{Name: "iface", Value: "NAME|CIDR", PerProgram: true, Repeatable: true,
			Help: "the networks that ranks use, best first", Details: "Write ^NAME to rule one out.", Set: flags.List(&job.Interfaces)},
		{Name: "network", Value: "auto|tcp|ucx",
			Help: "how Go ranks talk between hosts; ucx uses RDMA", Details: "The default is $GORUN_NETWORK, or else auto.",
			Set: flags.String(&job.Network)},
		{Name: "ports", Value: "LOW-HIGH", Help: "the TCP ports on which gorun and Go ranks may listen", Set: flags.Ports(&job.Ports)},
		{Name: "verbose", Short: "v", Help: "explain each setting, and how hosts were reached", Set: flags.Bool(&job.Verbose)},
	}
}

func (v *values) rankFlags() []flags.Flag {
	policy, placement := &v.Job.Placement.Policy, &v.placement
	perUnit := func(unit mapping.MapBy) flags.Setter {
		return func(value string) error {
			placement.unit = unit
			return flags.Int(&placement.perUnit, 1, mapping.MaxRanks)(value)
		}
	}
	return []flags.Flag{
		{Name: "np", Short: "n", Value: "N", PerProgram: true, Aliases: []string{"ntasks"},
			Help: "the number of ranks (default: one for each slot)",
			Set:  func(value string) error { return flags.Int(&v.section().ranks, 1, mapping.MaxRanks)(value) }},
		{Name: "ntasks-per-node", Short: "N", Value: "N", Aliases: []string{"npernode"},
			Help: "put N ranks on each host", Set: perUnit(mapping.MapByNode)},
		{Name: "ppn", Value: "N", Aliases: []string{"perhost"},
			Help: "like -N, and if --host has only names, give each N slots",
			Set: func(value string) error {
				placement.isPPN = true
				return perUnit(mapping.MapByNode)(value)
			}},
		{Name: "npersocket", Value: "N", Help: "put N ranks on each socket", Set: perUnit(mapping.MapBySocket)},
		{Name: "map-by", Value: "POLICY", Suggestions: "slot node socket numa l3cache hwthread",
			Help: "how to spread the ranks (default: slot)",
			Details: "The policy is slot, core, node, socket, package, numa, l1cache, l2cache, l3cache, hwthread or ppr:N:UNIT. " +
				"It may end in :PE=N, :OVERSUBSCRIBE, :HWTCPUS or :NOLOCAL.",
			Set: v.setMapBy},
		{Name: "rank-by", Value: "ORDER", Suggestions: "slot node fill span",
			Help: "the order in which ranks are numbered", Details: "It is slot, node, fill, core, span, or the unit of --map-by.",
			Set: policy.SetRankBy},
		{Name: "oversubscribe", Help: "allow more ranks than slots", Set: flags.Bool(&policy.Oversubscribe)},
		{Name: "torch",
			Help: "set the variables that torchrun sets", Details: "Each rank then sees all of the job's GPUs on its host.",
			Set: flags.Bool(&policy.Torch)},
		{Name: "jax", Help: "set the variables that jax.distributed.initialize() needs", Set: flags.Bool(&v.Job.JAX)},
	}
}

func (v *values) gpuFlags() []flags.Flag {
	policy := &v.Job.Placement.Policy
	return []flags.Flag{
		{Name: "gpus-per-rank", Value: "N",
			Help: "give each rank N GPUs (default: 1)", Set: flags.Int(&policy.GPUsPerRank, 1, hostfile.MaxGPUs)},
		{Name: "gpu-busy", Value: "auto|avoid|refuse|wait|ignore",
			Help:    "what to do if others are using the GPUs",
			Details: "With wait, the job waits its turn. The default, auto, refuses the job, unless it is detached.",
			Set:     flags.String(&policy.GPUBusy)},
		{Name: "gpu-memory", Value: "SIZE", Help: "use only GPUs with this much memory, as in 40G", Set: policy.GPUFilter.SetMemory},
		{Name: "gpu-model", Value: "TEXT", Help: "use only GPUs with this text in their name", Set: flags.String(&policy.GPUFilter.Model)},
		{Name: "gpu-share", Help: "let ranks share GPUs if there are too few", Set: flags.Bool(&policy.GPUShare)},
		{Name: "no-gpu", Help: "assign no GPUs", Set: flags.Bool(&policy.NoGPU)},
		{Name: "gpu-visibility", Value: "own|node",
			Help: "show a rank its own GPUs (default), or all of the job's on its host", Set: flags.String(&policy.Visibility)},
		{Name: "gpu-ids", Value: "auto|uuid|index",
			Help: "name GPUs to ranks by UUID or by number", Set: flags.String(&policy.GPUIDs)},
	}
}

func (v *values) bindingFlags() []flags.Flag {
	policy := &v.Job.Placement.Policy
	return []flags.Flag{
		{Name: "bind-to", Value: "UNIT", Suggestions: "auto none hwthread core l2cache l3cache numa socket",
			Help: "the CPUs on which a rank may run (default: auto)",
			Details: "With auto, they are the cores near its GPU. " +
				"The other units are none, hwthread, core, l1cache, l2cache, l3cache, numa and socket. One may end in :overload-allowed.",
			Set: policy.SetBindTo},
		{Name: "cpus-per-rank", Value: "N", Aliases: []string{"cpus-per-proc"},
			Help: "bind each rank to N whole cores", Set: flags.Int(&policy.CPUsPerRank, 1, topology.MaxCPUs)},
		{Name: "cpu-set", Value: "CORES", Aliases: []string{"cpu-list", "slot-list"},
			Help: "use only these cores of each host, as in 0-3,8", Set: flags.String(&policy.CoreList)},
		{Name: "use-hwthread-cpus", Help: "count hardware threads in place of cores", Set: flags.Bool(&policy.HWThreads)},
	}
}

func (v *values) programFlags() []flags.Flag {
	job := &v.Job
	return []flags.Flag{
		{Name: "name", Value: "NAME",
			Help: "name the job; other users can see the name", Details: "The limit is 64 bytes.", Set: flags.JobName(&job.Name)},
		{Name: "app", Value: "FILE", Aliases: []string{"configfile"},
			Help: "read the programs and their flags from a file", Set: flags.String(&v.appFile)},
		{Name: "wdir", Value: "DIR", PerProgram: true, Aliases: []string{"wd"},
			Help: "the directory in which ranks start", Set: func(path string) error { return flags.String(&v.section().dir)(path) }},
		{Name: "export", Short: "x", Value: "NAME[=VALUE]", PerProgram: true, Accumulates: true, Secret: true,
			Help: "set a variable for the ranks, or pass on yours", Details: "PREFIX* passes on all that start with PREFIX.",
			Set: func(value string) error { return v.export(&v.section().env, value) }},
		{Name: "env", Value: "NAME VALUE", PerProgram: true, Accumulates: true, Secret: true,
			Help: "set a variable for this program", Set: func(value string) error { return flags.Assignment(&v.section().env)(value) }},
		{Name: "genv", Value: "NAME VALUE", PerProgram: true, Accumulates: true, Secret: true,
			Help: "set a variable for every program", Set: flags.Assignment(&v.env)},
		{Name: "unset", Value: "NAME", PerProgram: true, Accumulates: true,
			Help: "keep a variable from the ranks, even one that gorun sets by default", Details: "A final * matches any ending.",
			Set: flags.Names(&job.Unset)},
		{Name: "genvlist", Value: "NAMES", PerProgram: true, Aliases: []string{"envlist"}, Repeatable: true, Exclusive: "environment",
			Help: "pass on only these variables, and those that other flags name", Set: v.exportOnly},
		{Name: "no-forward-env", Aliases: []string{"genvnone", "envnone"}, Exclusive: "environment",
			Help: "pass on only the variables that flags name", Set: flags.Bool(&job.NoForwardEnv)},
		{Name: "genvall", Aliases: []string{"envall"}, Exclusive: "environment",
			Help: "pass on your environment, which is the default",
			Set:  func(value string) error { job.NoForwardEnv = value != "true"; return nil }},
		{Name: "allow-clean-env",
			Help: "run even if a wrapper drops the rank's variables", Set: flags.Bool(&job.AllowCleanEnv)},
		{Name: "prefix", Value: "DIR", Help: "put DIR/bin first in PATH, and DIR/lib in LD_LIBRARY_PATH", Set: flags.String(&v.prefix)},
		{Name: "mpi", Value: "auto|pmi|pmix|none",
			Help: "the start-up protocols to offer MPI programs (default: auto)", Set: flags.String(&job.MPI)},
	}
}

func (v *values) fileFlags() []flags.Flag {
	job := &v.Job
	return []flags.Flag{
		{Name: "sync",
			Help: "copy this directory to the hosts first", Details: "Files that git ignores are left out.", Set: flags.Bool(&job.Sync)},
		{Name: "stage", Value: "PATH", PerProgram: true, Accumulates: true,
			Help: "copy this file or directory, and the program, to the hosts", Set: flags.Append(&job.Stage)},
		{Name: "fetch", Value: "PATH", PerProgram: true, Accumulates: true,
			Help: "copy this path back when the job ends", Set: flags.Append(&job.Fetch)},
		{Name: "replace-staged", Help: "let --sync and --stage change the files of a running job", Set: flags.Bool(&job.ReplaceStaged)},
		{Name: "allow-different-programs",
			Help: "run even if the hosts' copies of the program differ", Set: flags.Bool(&job.AllowDifferentPrograms)},
	}
}

func (v *values) outputFlags() []flags.Flag {
	job := &v.Job
	return []flags.Flag{
		{Name: "stdin", Value: "RANK|none", Help: "the rank that reads piped input (default: 0)", Set: v.setStdin},
		{Name: "tag-output", Short: "l", Aliases: []string{"prepend-rank"},
			Help: "start each line of output with its rank", Set: flags.Bool(&job.TagOutput)},
		{Name: "timestamp-output", Help: "start each line of output with the time", Set: flags.Bool(&job.TimestampOutput)},
		{Name: "fold", Help: "if several ranks print the same line, show it once", Set: flags.Bool(&job.FoldOutput)},
		{Name: "show-ranks", Value: "LIST|none", Help: "show only these ranks' output, as in 0,4-7", Set: flags.Ranks(&job.OutputRanks)},
		{Name: "merge-stderr-to-stdout", Help: "send each rank's standard error to its standard output", Set: flags.Bool(&job.MergeStderr)},
		{Name: "output-dir", Value: "DIR", Aliases: []string{"output-filename"},
			Help: "also write each rank's output to a file in DIR", Set: flags.String(&job.OutputDir)},
		{Name: "print-map", Aliases: []string{"display-map", "report-bindings"}, Exclusive: "table",
			Help: "print every rank's host, GPUs and CPUs first", Set: flags.Bool(&v.printMap)},
		{Name: "quiet", Short: "q", Exclusive: "table",
			Help:    "do not print each host's ranks and GPUs first",
			Details: "Warnings and errors are still printed.",
			Set:     flags.Bool(&v.quiet)},
		{Name: "report", Value: "FILE", Help: "write the result as JSON, however the job ends", Set: flags.String(&v.ReportPath)},
		{Name: "profile", Value: "FILE", Help: "write a timeline of Go ranks' calls, and print a summary", Set: flags.String(&job.Profile)},
	}
}

func (v *values) timeoutFlags() []flags.Flag {
	job := &v.Job
	return []flags.Flag{
		{Name: "timeout", Value: "TIME", Help: "end the job after this long, as in 90m or 12h", Set: flags.Duration(&job.Timeout)},
		{Name: "time-limit", Value: "TIME", Help: "like --timeout, but counted from the ranks' start", Set: flags.Duration(&job.TimeLimit)},
		{Name: "hang-timeout", Value: "TIME",
			Help: "end the job if no rank prints for this long", Details: "gorun first shows the ranks' stacks.",
			Set: flags.Duration(&job.HangTimeout)},
		{Name: "stall-warning", Value: "TIME",
			Help: "warn if Go or Python ranks wait for this long (default: 60s)", Details: "0 means never.",
			Set: flags.DurationOrOff(&job.StallWarning)},
		{Name: "trace-collectives",
			Help: "at a hang, name the first collective on which PyTorch's ranks disagree", Set: flags.Bool(&job.TraceCollectives)},
		{Name: "heartbeat-timeout", Value: "TIME",
			Help: "give up on a host that is silent for this long (default: 30s)", Details: "0 means never.",
			Set: flags.DurationOrOff(&job.HeartbeatTimeout)},
		{Name: "grace", Value: "TIME",
			Help: "how long ranks get to exit before they are killed", Details: "The default is 10s, or 30s with the flags of torchrun.",
			Set: flags.DurationOrOff(&job.Grace)},
		{Name: "stop-signal", Value: "SIG",
			Help: "end a job by sending this signal to each rank's program alone", Set: flags.Signal(&job.StopSignal)},
		{Name: "leftovers", Value: "auto|end|wait|keep",
			Help: "what to do with processes that outlive the ranks (default: auto)", Set: flags.String(&job.Leftovers)},
	}
}

func (v *values) restartFlags() []flags.Flag {
	job := &v.Job
	return []flags.Flag{
		{Name: "max-restarts", Value: "N", Aliases: []string{"max_restarts"},
			Help: "restart the job after a failure, up to N times", Set: flags.Int(&job.MaxRestarts, 0, maxRestarts)},
		{Name: "spares",
			Help: "if a host dies, restart on an unused one", Details: "The job also starts without hosts that are down.",
			Set: flags.Bool(&job.Placement.Spares)},
		{Name: "min-ranks", Value: "N",
			Help: "like --spares, and let the job shrink to N ranks", Set: flags.Int(&job.Placement.MinRanks, 1, mapping.MaxRanks)},
		{Name: "max-repeats", Value: "N",
			Help: "stop restarting once N attempts in a row have had the same error", Set: flags.Int(&job.MaxRepeats, 1, maxRestarts)},
		{Name: "restart-delay", Value: "TIME",
			Help: "the pause before a restart", Details: "By default it grows while the job keeps failing at once.",
			Set: flags.DurationOrOff(&job.RestartDelay)},
		{Name: "health-check", Value: "COMMAND",
			Help: "a test that each host must pass before the job and each restart", Set: flags.String(&job.HealthCheck)},
		{Name: "use-faulty-gpus", Help: "use GPUs even if they need a reset or a replacement", Set: flags.Bool(&job.UseFaultyGPUs)},
		{Name: "keep-going", Help: "let the other ranks go on when one fails", Set: flags.Bool(&job.KeepGoing)},
	}
}

func (v *values) mpirunFlags() []flags.Flag {
	return []flags.Flag{
		{Name: "mca", Value: "KEY VALUE", PerProgram: true, Aliases: []string{"gmca", "omca", "gomca", "prtemca"}, Accumulates: true,
			Help: "set an MCA parameter of Open MPI", Set: flags.Assignment(&v.mca.Given)},
		{Name: "ignore-setting", Value: "NAME", PerProgram: true, Accumulates: true,
			Help: "ignore an MCA key, or a variable of another launcher", Details: "A final * matches any ending.",
			Set: flags.Names(&v.translator.Ignored)},
		{Name: "allow-run-as-root", Help: "no effect: root needs no permission", Set: flags.Bool(new(bool))},
	}
}

// infoFlags returns the flags that print a text in place of running a command.
func (v *values) infoFlags(c Command) []flags.Flag {
	show := func(name string) flags.Setter {
		return func(string) error { return flags.String(&v.Info)(name) }
	}
	table := []flags.Flag{
		{Name: "help", Short: "h", Help: "print the common flags and some examples", Set: show("help")},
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
