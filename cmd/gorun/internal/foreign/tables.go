package foreign

import "strings"

// The advice and explanations that several rules share.
const (
	noDaemons      = "gorun starts none of that launcher's daemons"
	noDebugger     = "start the debugger as the ranks' program, or use gorun status --stacks"
	noDVM          = "gorun keeps no daemons between jobs"
	noXML          = "use --report for the result as JSON, and --output-dir for the output"
	noNameServer   = "names are published within one job only"
	noRankRestart  = "use --keep-going, or --max-restarts to start the whole job again"
	noWrapper      = "to start the ranks under a wrapper, put it before the program"
	noLauncherExec = "give the program and its arguments with --launcher-exec"
	noOtherSignals = "gorun passes on USR1 and USR2, and no others"
	noChildStatus  = "a spawned rank that fails is a failure of the job"
	noTuneFile     = "give the file's settings with --mca and -x, or save them as defaults"
)

// listFlags take several values separated by commas, and each value has its own rule.
var listFlags = []string{"display", "output", "runtime-options", "forward-signals"}

// mpirunFlags holds the flags of Open MPI 4 and 5 and of Hydra that are not gorun's own.
// Keep docs/migrating.md in step.
var mpirunFlags = rules{
	// Hosts, and how to reach them.
	{"rmk=slurm rmk=pbs rmk=lsf rmk=sge rmk=user", 1, noop},
	{"rmk", 1, refuse("give that scheduler's hosts with --hostfile")},
	{"add-host add-hostfile", 1, refuse("list all the hosts with --host or --hostfile")},
	{"order-nodes", 1, refuse("put the hostfile in that order")},
	{"max-vm-size", 1, refuse("list fewer hosts")},
	{"novm do-not-resolve hetero-nodes noprefix no-app-prefix disable-x no-ready-msg", 0, noop},
	{"hybrid-hosts", 0, warn("gorun sends its agent where it is absent, and --stage sends the program")},
	{"enable-x", 0, refuse("gorun forwards no X11 display; pass one that the hosts reach with -x DISPLAY")},
	{"localhost", 1, warn("gorun finds the address by which hosts reach it; see --iface")},
	{"disable-hostname-propagation", 0, noop},
	{"launch-agent=orted launch-agent=prted demux topolib pmix-prefix personality", 1, warn(noDaemons)},
	{"launch-agent", 1, refuse(noWrapper)},
	{"app-pmix-prefix", 1, refuse("use --prefix, or -x LD_LIBRARY_PATH")},
	{"report-uri report-events", 1, refuse("gorun serves none of Open MPI's tools; see gorun status")},
	{"spawn-timeout", 1, useFlag("connect-timeout=$")},
	{"fwd-mpirun-port use-regexp enable-instant-on-support set-sid pmi-port", 0, warn(noDaemons)},
	{"hnp dvm-uri keepalive singleton test-suicide", 1, refuse(noDVM)},
	{"dvm system-server", 0, refuse(noDVM)},
	{"ompi-server nameserver", 1, refuse(noNameServer)},

	// Placement.
	{"c", 1, useFlag("np=$")},
	{"pernode", 0, useFlag("ntasks-per-node=1")},
	{"ppr", 1, useFlag("map-by=ppr:$")},
	{"bynode rr loadbalance", 0, useFlag("map-by=node")},
	{"byslot", 0, useFlag("map-by=slot")},
	{"bycore", 0, useFlag("map-by=core")},
	{"bysocket", 0, useFlag("map-by=socket")},
	{"nooversubscribe", 0, useFlag("oversubscribe=false")},
	{"binding", 1, useFlag("bind-to=$")},
	{"bind-to-core", 0, useFlag("bind-to=core")},
	{"bind-to-socket", 0, useFlag("bind-to=socket")},
	{"bind-to-none", 0, useFlag("bind-to=none")},
	{"gpus-per-proc=auto membind=none membind=firsttouch", 1, noop},
	{"gpus-per-proc=0", 1, useFlag("no-gpu")},
	{"gpus-per-proc", 1, useFlag("gpus-per-rank=$")},
	{"membind", 1, refuse("a bound rank prefers its local memory; for another policy, start it under numactl")},
	{"rankmap", 1, refuse("use --rankfile, or a hostfile of host:1 lines")},
	{"cf cartofile", 1, refuse("gorun finds each host's layout itself; see gorun topo")},
	{"do-not-launch", 0, refuse("write gorun map in place of gorun")},

	// The ranks' environment.
	{"pmixmca gpmixmca", 2, useFlag("genv=PMIX_MCA_$")},
	{"set-env", 1, useFlag("genv=$")},
	{"unset-env", 1, useFlag("unset=$")},
	{"memory-alloc-kinds", 1, refuse("ask for them in the info of MPI_Session_init")},
	{"append-env prepend-env", 2, refuse("give the whole value with -x")},
	{"tune am amca", 1, refuse(noTuneFile)},
	{"path", 1, refuse("give the program's path, or use -x PATH=DIR:$PATH")},
	{"tmpdir", 1, useFlag("genv=TMPDIR=$")},
	{"set-cwd-to-session-dir", 0, refuse("use --wdir")},
	{"s preload-binary", 0, refuse("use --stage")},
	{"preload-files", 1, refuse("use --stage")},
	{"index-argv-by-rank", 0, refuse("ranks keep their argv[0]; gorun status tells them apart")},
	{"usize", 1, refuse("gorun works out MPI_UNIVERSE_SIZE itself")},
	{"pset gpu-support", 1, refuse("gorun does not pass it to MPI")},

	// Output.
	{"output=tag* output=rank", 1, useFlag("tag-output")},
	{"output=timestamp", 1, useFlag("timestamp-output")},
	{"output=merge*", 1, useFlag("merge-stderr-to-stdout")},
	{"output=dir=* output=directory=* output-directory", 1, useFlag("output-dir=$")},
	{"output prepend-pattern", 1, refuse("use --tag-output, --timestamp-output or --output-dir")},
	{"outfile-pattern errfile-pattern", 1, refuse("use --output-dir")},
	{"xml", 0, refuse(noXML)},
	{"xml-file", 1, refuse(noXML)},
	{"xterm", 1, refuse("use --show-ranks, or --output-dir")},
	{"display=topo* display=cpus*", 1, refuse("use gorun topo")},
	{"display", 1, useFlag("print-map")},
	{"display-allocation display-devel-allocation display-devel-map display-diffable-map", 0, useFlag("print-map")},
	{"display-topo", 0, refuse("use gorun topo")},
	{"debug-devel debug-daemons debug-daemons-file leave-session-attached show-progress", 0, useFlag("verbose")},
	{"info", 0, refuse("use --version")},
	{"report-pid", 1, refuse("gorun status lists the running jobs, with their process IDs")},
	{"output-proctable print-all-exitcodes", 0, warn("see gorun status for a running job, and --report for how it ended")},

	// Failures and debugging.
	{"disable-recovery get-stack-traces report-state-on-timeout", 0, noop},
	{"disable-auto-cleanup", 0, useFlag("keep-going")},
	{"enable-recovery continuous", 0, refuse(noRankRestart)},
	{"with-ft=0", 1, noop},
	{"with-ft runtime-options", 1, refuse(noRankRestart)},
	{"report-child-jobs-separately", 0, refuse(noChildStatus)},
	{"forward-signals=sigusr1 forward-signals=sigusr2 forward-signals=usr1 forward-signals=usr2", 1, noop},
	{"forward-signals", 1, refuse(noOtherSignals)},
	{"debug tv stop-on-exec stop-in-init stop-in-app", 0, refuse(noDebugger)},
	{"debugger", 1, refuse(noDebugger)},
}

// launcherMCAKeys holds the MCA keys that are addressed to mpirun. Any other key is for the ranks' MPI library.
// A rule with no action accepts its keys in silence.
var launcherMCAKeys = rules{
	// MCA.Apply and MCASources.Exports obey these.
	{names: "plm_rsh_agent plm_ssh_agent orte_rsh_agent plm_rsh_args plm_ssh_args"},
	{names: "oob_tcp_if_include oob_tcp_if_exclude prte_if_include prte_if_exclude orte_set_default_slots prte_set_default_slots"},
	{names: "mca_base_env_list"},
	// The ranks read these.
	{names: "orte_base_help_aggregate orte_tmpdir_base hwloc_base_mem_* ess_base_stream_buffering ess_singleton_*"},
	// gorun behaves so anyway. Slurm sets the first two in every job.
	{names: "plm_slurm_args=--external-launcher plm_slurm_warning plm_rsh_no_tree_spawn=1 plm_ssh_no_tree_spawn=1 " +
		"orte_keep_fqdn_hostnames=1 prte_keep_fqdn_hostnames=1 orte_abort_on_non_zero_status=1 orte_allowed_exit_without_sync=0 " +
		"orte_enable_recovery=0 orte_no_vm state_novm_select rmaps_base_no_oversubscribe=1 orte_hetero_nodes ras_base_multiplier=1 " +
		"orte_max_vm_size=-1 prte_max_vm_size=-1"},

	{names: "plm_slurm_args=--cpu-bind=none " + withValues("ras", "slurm tm pbs lsf gridengine")},

	{names: "orte_default_hostfile=none prte_default_hostfile=none"},
	{names: "orte_default_hostfile prte_default_hostfile", action: useFlag("default-hostfile=$")},
	{names: "orte_default_dash_host prte_default_dash_host", action: useFlag("host=$")},
	{names: "orte_rankfile rmaps_rank_file_path", action: useFlag("rankfile=$")},
	{names: "rmaps_base_mapping_policy rmaps_base_schedule_policy rmaps_default_mapping_policy", action: useFlag("map-by=$")},
	{names: "rmaps_base_ranking_policy rmaps_default_ranking_policy", action: useFlag("rank-by=$")},
	{names: "hwloc_base_binding_policy hwloc_default_binding_policy", action: useFlag("bind-to=$")},
	{names: "rmaps_base_pattern rmaps_ppr_pattern", action: useFlag("map-by=ppr:$")},
	{names: "rmaps_base_n_pernode rmaps_ppr_n_pernode", action: useFlag("ntasks-per-node=$")},
	{names: "rmaps_base_n_persocket rmaps_ppr_n_persocket", action: useFlag("npersocket=$")},
	{names: "rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank", action: useFlag("cpus-per-rank=$")},
	{names: "hwloc_base_cpu_list hwloc_base_cpu_set hwloc_base_slot_list hwloc_default_cpu_list", action: useFlag("cpu-set=$")},
	{names: "rmaps_base_pernode rmaps_ppr_pernode", action: useFlag("ntasks-per-node=1")},
	{names: "rmaps_base_bynode", action: useFlag("map-by=node")},
	{names: "rmaps_base_byslot rmaps_base_bycore", action: useFlag("map-by=slot")},
	{names: "hwloc_base_bind_to_core", action: useFlag("bind-to=core")},
	{names: "hwloc_base_bind_to_socket", action: useFlag("bind-to=socket")},
	{names: "hwloc_base_use_hwthreads_as_cpus", action: useFlag("use-hwthread-cpus")},
	{names: "rmaps_base_oversubscribe", action: useFlag("oversubscribe")},
	{names: "rmaps_base_no_schedule_local", action: useFlag("nolocal")},
	{names: "hwloc_base_report_bindings rmaps_base_display_map", action: useFlag("print-map")},
	{names: "orte_tag_output", action: useFlag("tag-output")},
	{names: "orte_timestamp_output", action: useFlag("timestamp-output")},
	{names: "iof_base_redirect_app_stderr_to_stdout", action: useFlag("merge-stderr-to-stdout")},
	{names: "odls_base_sigkill_timeout", action: useFlag("grace=$")},
	{names: "orte_startup_timeout=0"},
	{names: "orte_startup_timeout", action: useFlag("connect-timeout=$")},

	{names: "orte_abort_on_non_zero_status=0 prte_abort_on_non_zero_status=0", action: useFlag("keep-going")},
	{names: "orte_output_filename", action: useFlag("output-dir=$")},

	// These would change what runs, where it runs, or what it leaves.
	{names: "orte_enable_recovery orte_max_restarts prte_enable_recovery prte_max_restarts prte_enable_ft " +
		"prte_default_runtime_options state_base_recoverable state_base_continuous state_base_autorestart", action: refuse(noRankRestart)},
	{names: "orte_launch_agent=orted prte_launch_agent=prted", action: warn(noDaemons).forLogins()},
	{names: "orte_launch_agent prte_launch_agent", action: refuse(noWrapper).forLogins()},
	{names: "orte_fork_agent prte_fork_agent odls_base_exec_agent", action: refuse(noWrapper)},
	{names: "plm_slurm_args", action: refuse("give srun's options to sbatch or salloc").forLogins()},
	{names: "plm_rsh_pass_libpath plm_ssh_pass_libpath", action: refuse("use -x LD_LIBRARY_PATH").forLogins()},
	{names: "plm=isolated", action: refuse("it allows no host but this machine").forLogins()},
	{names: "orte_max_vm_size prte_max_vm_size", action: refuse("name the job's hosts with --host or --hostfile").forLogins()},
	{names: "ras ras_base_multiplier ras_simulator_num_nodes ras_slurm_enable_dyn_alloc ras_slurm_use_entire_allocation " +
		"orte_allocation_required prte_allocation_required orte_soft_locations",
		action: refuse("name the job's hosts with --host or --hostfile")},
	{names: "rmaps=round_robin rmaps=ppr rmaps=rank_file", action: warn("gorun chooses the mapper from the other settings")},
	{names: "rmaps rmaps_dist_device rmaps_rank_file_physical rmaps_resilient_fault_grp_file rmaps_base_inherit rmaps_default_inherit " +
		"rmaps_base_topology hwloc_base_topo_file hwloc_use_topo_file",
		action: refuse("place the ranks with --map-by, --rankfile or --mapping")},
	{names: "orte_do_not_launch prte_do_not_launch", action: refuse("write gorun map in place of gorun")},
	{names: "orte_xml_output orte_xml_file prte_xml_output orte_xterm prte_xterm orte_report_events", action: refuse(noXML)},
	{names: "orte_server", action: refuse(noNameServer)},
	{names: "orte_allowed_exit_without_sync prte_allowed_exit_without_sync",
		action: refuse("a rank that leaves out MPI_Finalize fails the job")},
	{names: "orte_report_child_jobs_separately prte_report_child_jobs_separately", action: refuse(noChildStatus)},
	{names: "ess_base_forward_signals ess_hnp_forward_signals", action: refuse(noOtherSignals)},
	{names: "odls_base_signal_direct_children_only", action: refuse("use --stop-signal")},
	{names: "mca_base_envar_file_prefix", action: refuse(noTuneFile)},

	{names: "plm", action: warn("--launcher chooses how hosts are reached").forLogins()},
	{names: "plm_* oob* routed*", action: warn(noDaemons).forLogins()},
	{names: "orte_* prte_* hwloc* rmaps* ras ras_* iof* odls* rtc* errmgr* ess ess_* " +
		"filem* grpcomm* rml* regx* state state_* schizo*",
		action: warn(noDaemons)},
}

// launcherVariables holds the variables that Hydra, Intel's mpiexec or mpirun reads.
var launcherVariables = rules{
	// Packages hostfile and launcher read these, or a scheduler sets them to say what gorun does anyway.
	{names: "HYDRA_HOST_FILE I_MPI_HYDRA_HOST_FILE HYDRA_RMK HYDRA_USER_PROVIDED_BINDING HYDRA_LAUNCH_END " +
		"HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS=--external-launcher " +
		"HYDRA_ENV=all HYDRA_MEMBIND=none HYDRA_MEMBIND=firsttouch MPIEXEC_TIMEOUT=-1 OMPI_ALLOW_RUN_AS_ROOT*"},
	{names: "I_MPI_HYDRA_ENV=all I_MPI_PERHOST=allcores"},
	{names: "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS=-oconnectionattempts=10"}, // Kubeflow sets this
	{names: "HYDRA_LAUNCHER=ll " + withValues("HYDRA_LAUNCHER HYDRA_BOOTSTRAP I_MPI_HYDRA_BOOTSTRAP", "rsh ssh") + " " +
		withValues("HYDRA_LAUNCHER_EXEC HYDRA_BOOTSTRAP_EXEC I_MPI_HYDRA_BOOTSTRAP_EXEC", "ssh rsh srun blaunch qrsh pbs_tmrsh"),
		action: warn("--launcher chooses how hosts are reached").forLogins()},
	{names: "HYDRA_LAUNCHER=fork HYDRA_BOOTSTRAP=fork I_MPI_HYDRA_BOOTSTRAP=fork", action: useFlag("launcher=fork")},
	{names: "HYDRA_LAUNCHER=manual HYDRA_LAUNCHER=persist", action: refuse(noDVM)},
	{names: "HYDRA_LAUNCHER HYDRA_BOOTSTRAP I_MPI_HYDRA_BOOTSTRAP"},

	{names: "MPIEXEC_TIMEOUT I_MPI_JOB_TIMEOUT", action: useFlag("timeout=$")},
	{names: "MPIEXEC_PORT_RANGE MPIEXEC_PORTRANGE", action: useFlag("ports=$")},
	{names: "HYDRA_BINDING", action: useFlag("bind-to=$")},
	{names: "HYDRA_MAPPING", action: useFlag("map-by=$")},
	{names: "HYDRA_IFACE I_MPI_HYDRA_IFACE", action: useFlag("iface=$")},
	{names: "I_MPI_PERHOST", action: useFlag("ppn=$")},
	{names: "HYDRA_ENV=none", action: useFlag("no-forward-env")},
	{names: "HYDRA_DEBUG", action: useFlag("verbose")},
	{names: "HYDRA_TOPO_DEBUG", action: useFlag("print-map")},

	{names: "HYDRA_LAUNCHER_EXEC HYDRA_BOOTSTRAP_EXEC HYDRA_LAUNCHER_EXTRA_ARGS I_MPI_HYDRA_BOOTSTRAP_EXEC*",
		action: refuse(noLauncherExec).forLogins()},
	{names: "HYDRA_CONFIG_FILE", action: refuse("use --app, or saved defaults")},
	{names: "HYDRA_ENV I_MPI_HYDRA_ENV", action: refuse("use --no-forward-env and -x")},
	{names: "HYDRA_MEMBIND", action: refuse("start the ranks under numactl")},
	{names: "HYDRA_TOPOLIB HYDRA_HOSTNAME_PROPAGATION HYDRA_PROXY_* HYDRA_LAUNCHER_* HYDRA_USE_* I_MPI_HYDRA_*", action: warn(noDaemons)},
}

// unknownFlags holds advice on flags of launchers whose lines gorun does not take, such as srun. Names have - for _.
var unknownFlags = rules{
	{names: "cpu-bind", action: refuse("use --bind-to")},
	{names: "depth cpus-per-task", action: refuse("use --cpus-per-rank")},
	{names: "gpus-per-task", action: refuse("use --gpus-per-rank")},
	{names: "num-gpus", action: refuse("use --nproc-per-node for the ranks on each host, each of which gets a GPU")},
	{names: "gpus gres gpus-per-host num-accelerators",
		action: refuse("use -N for the ranks on each host, each of which gets a GPU")},
	{names: "num-processes num-proc nprocs world-size", action: refuse("use -n for the number of ranks")},
	{names: "num-nodes num-machines", action: refuse("use --nnodes, and list the hosts with --hostfile or --host")},
	{names: "include nodelist w", action: refuse("use --host, or --exclude for the hosts and GPUs to leave out")},
	{names: "time", action: refuse("use --timeout")},
	{names: "print-completion", action: refuse("use --generate")},
	{names: "chdir", action: refuse("use --wdir")},
	{names: "nodes", action: refuse("use --hostfile or --host, and run gorun once")},
}

// withValues returns a rule's NAME=VALUE for each of the names with each of the values.
func withValues(names, values string) string {
	var patterns []string
	for name := range strings.FieldsSeq(names) {
		for value := range strings.FieldsSeq(values) {
			patterns = append(patterns, name+"="+value)
		}
	}
	return strings.Join(patterns, " ")
}
