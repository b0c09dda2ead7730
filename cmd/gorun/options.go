package main

import (
	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A scope is a set of the groups of shared options.
type scope int

const (
	hostScope      scope = 1 << iota // which hosts, and how to reach them
	placementScope                   // where ranks go
	runScope                         // how ranks run

	allScopes = hostScope | placementScope | runScope
)

// A flagSpec is a flag that several commands share. Help, the manual and completions are made from these too.
type flagSpec struct {
	name    string
	short   string
	value   string // a placeholder, or the choices as "a|b"; empty for a switch
	help    string
	aliases []string
	set     func(string) error

	common     bool // --help has room to explain it
	perProgram bool // it may differ between a job's programs, or adds to a list
}

type flagGroup struct {
	scope   scope
	title   string
	options []flagSpec
}

func (inv *invocation) flagGroups() []flagGroup {
	return []flagGroup{
		{hostScope, "Hosts", inv.hostOptions()},
		{placementScope, "Ranks, GPUs and CPUs", inv.placementOptions()},
		{runScope, "Running", inv.runOptions()},
		{runScope, "torchrun's, which imply --torch", inv.torchrunOptions()},
	}
}

func (inv *invocation) hostOptions() []flagSpec {
	job := &inv.job
	return []flagSpec{
		{name: "hostfile", short: "f", value: "FILE", common: true, perProgram: true, aliases: []string{"machinefile"},
			help: `hosts, one a line: "node[1-4] slots=8"`,
			set:  func(path string) error { return text(&inv.section().hostfile)(path) }},
		{name: "host", short: "H", value: "LIST", common: true, perProgram: true, aliases: []string{"hosts"},
			help: "hosts and slots, as in a:2,b; replaces the file's",
			set:  func(list string) error { inv.section().hosts = append(inv.section().hosts, list); return nil }},
		{name: "default-hostfile", value: "FILE", help: "hosts for a job that gets none from flags or a scheduler", set: text(&inv.defaultHostfile)},
		{name: "nolocal", aliases: []string{"skip-launch-node"}, help: "put no rank on this machine", set: toggle(&inv.noLocal)},
		{name: "exclude", value: "LIST", common: true, perProgram: true, help: "hosts and GPUs to leave out: n[3-4],n1:gpu0",
			set: func(list string) error {
				more, err := mapping.ParseExclusions(list)
				job.Placement.Exclude = append(job.Placement.Exclude, more...)
				return err
			}},
		{name: "mapping", value: "FILE",
			help: "TOML that pins ranks to hosts, GPUs and CPUs", set: text(&inv.mappingFile)},
		{name: "rankfile", value: "FILE", aliases: []string{"rf"}, help: "Open MPI's file of each rank's host and cores", set: text(&inv.rankfile)},
		{name: "gpus-per-node", value: "N",
			help: "declare that each host has N GPUs", set: count(&job.Placement.Policy.GPUsPerNode, 1, hostfile.MaxGPUs)},
		{name: "topology", value: "FILE",
			help: "take each host's hardware from a file", set: text(&inv.topologyFile)},
		{name: "launcher", value: "auto|ssh|openssh|slurm|pbs|lsf|sge|kubectl|local", common: true, aliases: []string{"bootstrap"},
			help: "how to reach hosts; local rehearses them here", set: text(&job.Method)},
		{name: "launcher-exec", value: "COMMAND", aliases: []string{"bootstrap-exec"}, help: "run this in place of ssh", set: text(&inv.launcherExec)},
		{name: "no-ssh-fallback", help: "in a scheduler's job, start ranks only through the scheduler", set: toggle(&job.NoSSHFallback)},
		{name: "ssh-config", value: "FILE", help: "read this in place of ~/.ssh/config", set: text(&job.SSHConfig)},
		{name: "agent", value: "PATH", help: "the gorun binary to use on the hosts", set: text(&job.Agent)},
		{name: "connect-timeout", value: "TIME", help: "how long to try each host (30s)", set: positiveDuration(&job.ConnectTimeout)},
		{name: "iface", value: "NAME|CIDR", perProgram: true,
			help: "networks for ranks, best first; ^NAME rules one out", set: list(&job.Interfaces)},
		{name: "network", value: "auto|tcp|ucx", help: "how Go ranks talk between hosts; ucx is for RDMA", set: text(&job.Network)},
		{name: "ports", value: "LOW-HIGH", help: "the TCP ports on which gorun and Go ranks may listen", set: portRange(&job.Ports)},
		{name: "mca", value: "KEY VALUE", perProgram: true, aliases: []string{"gmca", "omca", "gomca", "prtemca"},
			help: "set OMPI_MCA_KEY; mpirun's own keys also apply to gorun", set: assignment(&inv.mca)},
		{name: "ignore-setting", value: "NAME", perProgram: true,
			help: "neither obey nor refuse this MCA key, or variable of another launcher", set: variableNames(&inv.ignoredSettings)},
		{name: "verbose", short: "v", common: true, help: "explain the settings, and the way to each host", set: toggle(&job.Verbose)},
		{name: "allow-run-as-root", help: "accepted for mpirun's sake; root needs no permission", set: toggle(new(bool))},
	}
}

func (inv *invocation) placementOptions() []flagSpec {
	policy := &inv.job.Placement.Policy
	perUnit := func(unit mapping.MapBy) func(string) error {
		return func(value string) error { inv.unit = unit; return count(&inv.perUnit, 1, mapping.MaxRanks)(value) }
	}
	return []flagSpec{
		{name: "np", short: "n", value: "N", common: true, perProgram: true, aliases: []string{"ntasks"},
			help: "number of ranks (default: fill every slot)",
			set:  func(value string) error { return count(&inv.section().ranks, 1, mapping.MaxRanks)(value) }},
		{name: "ntasks-per-node", short: "N", value: "N", common: true, aliases: []string{"npernode"},
			help: "put N ranks on each host", set: perUnit(mapping.MapByNode)},
		{name: "ppn", value: "N", aliases: []string{"perhost"},
			help: "like -N, and bare names in --host get N slots, as in mpiexec",
			set:  func(value string) error { inv.ppn = true; return perUnit(mapping.MapByNode)(value) }},
		{name: "npersocket", value: "N", help: "put N ranks on each socket", set: perUnit(mapping.MapBySocket)},
		{name: "map-by", value: "POLICY", common: true,
			help: "slot (default), node, ppr:N:node, ppr:N:socket", set: inv.setMapBy},
		{name: "rank-by", value: "ORDER", help: "number the ranks by slot, node, fill or span", set: policy.SetRankBy},
		{name: "oversubscribe", common: true, help: "allow more ranks than slots", set: toggle(&policy.Oversubscribe)},
		{name: "gpus-per-rank", value: "N", common: true,
			help: "GPUs for each rank (1)", set: count(&policy.GPUsPerRank, 1, hostfile.MaxGPUs)},
		{name: "gpu-share", common: true, help: "let ranks share GPUs where there are too few", set: toggle(&policy.GPUShare)},
		{name: "gpu-busy", value: "auto|avoid|refuse|wait|ignore", help: "what to do about GPUs that others use (auto)", set: text(&policy.GPUBusy)},
		{name: "no-gpu", common: true, help: "assign no GPUs", set: toggle(&policy.NoGPU)},
		{name: "gpu-visibility", value: "own|node", common: true,
			help: "a rank sees its own GPUs (default), or its host's", set: text(&policy.Visibility)},
		{name: "gpu-ids", value: "auto|uuid|index",
			help: "name GPUs to ranks by UUID or by number (auto)", set: text(&policy.GPUIDs)},
		{name: "bind-to", value: "UNIT", common: true,
			help: "auto (cores by the GPU), none, core, numa, socket", set: policy.SetBindTo},
		{name: "cpus-per-rank", value: "N", aliases: []string{"cpus-per-proc"},
			help: "bind each rank to N whole cores", set: count(&policy.CPUsPerRank, 1, topology.MaxCPUs)},
		{name: "cpu-set", value: "CORES", aliases: []string{"cpu-list", "slot-list"}, help: "use only these of each host's cores, as in 0-3,8", set: text(&policy.CoreList)},
		{name: "use-hwthread-cpus", help: "count hardware threads in place of cores", set: toggle(&policy.HWThreads)},
		{name: "torch", common: true, help: "set torchrun's variables; implies visibility node", set: toggle(&inv.job.Placement.Policy.Torch)},
		{name: "jax", help: "set what jax.distributed.initialize() needs", set: toggle(&inv.job.JAX)},
	}
}

func (inv *invocation) runOptions() []flagSpec {
	job := &inv.job
	return []flagSpec{
		{name: "app", value: "FILE", aliases: []string{"configfile"}, help: "take the programs, and their flags, from a file's lines", set: text(&inv.appFile)},
		{name: "export", short: "x", value: "NAME[=VALUE]", common: true, perProgram: true,
			help: "pass a variable to this program's ranks",
			set:  func(value string) error { return export(&inv.section().env, value) }},
		{name: "env", value: "NAME VALUE", perProgram: true, help: "set a variable for this program",
			set: func(value string) error { return assignment(&inv.section().env)(value) }},
		{name: "genv", value: "NAME VALUE", perProgram: true, help: "set a variable for every program", set: assignment(&inv.env)},
		{name: "unset", value: "NAME", perProgram: true, help: "keep a variable from the ranks, even one of gorun's defaults", set: variableNames(&job.Unset)},
		{name: "genvlist", value: "NAMES", perProgram: true, aliases: []string{"envlist"}, help: "pass on only these variables", set: inv.passOnly},
		{name: "no-forward-env", aliases: []string{"genvnone", "envnone"},
			help: "pass on only the variables that flags name", set: toggle(&job.NoForwardEnv)},
		{name: "genvall", aliases: []string{"envall"}, help: "pass on the environment, as is the default",
			set: func(value string) error { job.NoForwardEnv = value != "true"; return nil }},
		{name: "prefix", value: "DIR", help: "put DIR/bin and DIR/lib first in the ranks' search paths", set: text(&inv.prefix)},
		{name: "wdir", value: "DIR", perProgram: true, aliases: []string{"wd"}, help: "where this program's ranks start",
			set: func(path string) error { return text(&inv.section().dir)(path) }},
		{name: "stage", value: "PATH", perProgram: true, help: "send the program and this file or directory to the hosts",
			set: func(path string) error { job.Stage = append(job.Stage, path); return nil }},
		{name: "replace-staged", help: "let --stage change files that a running job has staged", set: toggle(&job.ReplaceStaged)},
		{name: "allow-different-programs", help: "run although hosts' copies of the program or script differ", set: toggle(&job.AllowDifferentPrograms)},
		{name: "mpi", value: "auto|pmi|pmix|none", help: "what to offer MPI programs", set: text(&job.MPI)},
		{name: "stdin", value: "RANK|none", help: "which rank reads standard input (0)", set: inv.setStdin},
		{name: "tag-output", short: "l", common: true, aliases: []string{"prepend-rank"},
			help: "start each line of output with its rank", set: toggle(&job.TagOutput)},
		{name: "timestamp-output", help: "start each line of output with the time", set: toggle(&job.TimestampOutput)},
		{name: "fold", help: "show a line that many ranks print once, with their ranks", set: toggle(&job.FoldOutput)},
		{name: "show-ranks", value: "LIST|none", help: "show only these ranks' output, as in 0,4-7", set: rankList(&job.OutputRanks)},
		{name: "merge-stderr-to-stdout", help: "make each rank's standard error its standard output", set: toggle(&job.MergeStderr)},
		{name: "output-dir", value: "DIR", common: true, aliases: []string{"output-filename"},
			help: "copy each rank's output to a file in DIR", set: text(&job.OutputDir)},
		{name: "print-map", common: true, aliases: []string{"display-map", "report-bindings"},
			help: "print every rank's host, GPUs and CPUs", set: toggle(&inv.printMap)},
		{name: "quiet", short: "q", common: true, help: "do not print the table of hosts", set: toggle(&inv.quiet)},
		{name: "timeout", value: "TIME", common: true, help: "end the job after this long, with status 124", set: duration(&job.Timeout, 0)},
		{name: "hang-timeout", value: "TIME",
			help: "show the stacks and fail, when no rank has written for this long", set: duration(&job.HangTimeout, 0)},
		{name: "grace", value: "TIME", help: "the wait between TERM and KILL (10s; 30s for torchrun)", set: duration(&job.Grace, never)},
		{name: "stop-signal", value: "SIG", help: "end a job by sending this to each rank's program alone", set: signalName(&job.StopSignal)},
		{name: "leftovers", value: "auto|end|wait|keep", help: "what to do with processes that outlive the ranks", set: text(&job.Leftovers)},
		{name: "heartbeat-timeout", value: "TIME",
			help: "how long a host may be silent (30s); 0 is for ever", set: duration(&job.HeartbeatTimeout, never)},
		{name: "stall-warning", value: "TIME",
			help: "describe ranks that wait this long (60s); 0 is never", set: duration(&job.StallWarning, never)},
		{name: "max-restarts", value: "N", aliases: []string{"max_restarts"}, common: true, help: "start again after a failure, up to N times", set: count(&job.MaxRestarts, 0, maxRestarts)},
		{name: "restart-delay", value: "TIME",
			help: "the pause before a restart (default: grows while the job fails at once)", set: duration(&job.RestartDelay, never)},
		{name: "spares", common: true, help: "do without dead hosts, and restart on idle ones", set: toggle(&job.Placement.Spares)},
		{name: "min-ranks", value: "N",
			help: "like --spares, and the job may shrink to N ranks", set: count(&job.Placement.MinRanks, 1, mapping.MaxRanks)},
		{name: "keep-going", help: "a failed rank ends no other", set: toggle(&job.KeepGoing)},
		{name: "report", value: "FILE", help: "write the result as JSON, however the job ends", set: text(&inv.reportPath)},
		{name: "profile", value: "FILE", help: "write a timeline of Go ranks' calls for Perfetto, and print a summary", set: text(&job.Profile)},
	}
}

const maxRestarts = 1_000_000

func (inv *invocation) show() option.Show {
	switch {
	case inv.printMap:
		return option.ShowRanks
	case inv.quiet:
		return option.ShowNothing
	}
	return option.ShowSummary
}
