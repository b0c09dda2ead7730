package main

import "strings"

const (
	noDaemons      = "gorun starts none of that launcher's daemons"
	noDebugger     = "start the debugger as the ranks' program, or use gorun status --stacks"
	noDVM          = "gorun keeps no daemons between jobs"
	noXML          = "use --report for the result as JSON, and --output-dir for the output"
	noNameServer   = "names are published within one job only"
	wholeJob       = "use --keep-going, or --max-restarts to start the whole job again"
	noWrapper      = "to start the ranks under a wrapper, put it before the program"
	noLauncherExec = "give the program and its arguments with --launcher-exec"
	noOtherSignals = "gorun passes on USR1 and USR2, and no others"
	noChildStatus  = "a spawned rank that fails is a failure of the job"
	noTuneFile     = "give the file's settings with --mca and -x, or save them as defaults"
)

// listFlags take several values with commas between, and each has its own fate.
var listFlags = []string{"display", "output", "runtime-options", "forward-signals"}

// foreignFlags holds the flags of Open MPI 4 and 5 and of Hydra that are not gorun's own.
// Keep docs/migrating.md in step.
var foreignFlags = rules{
	// Hosts, and how to reach them.
	{"rmk=slurm rmk=pbs rmk=lsf rmk=sge rmk=user", 1, alreadySo},
	{"rmk", 1, refused("give that scheduler's hosts with --hostfile")},
	{"add-host add-hostfile", 1, refused("list all the hosts with --host or --hostfile")},
	{"order-nodes", 1, refused("put the hostfile in that order")},
	{"max-vm-size", 1, refused("list fewer hosts")},
	{"novm do-not-resolve hetero-nodes noprefix no-app-prefix disable-x no-ready-msg", 0, alreadySo},
	{"hybrid-hosts", 0, warnedOf("gorun sends its agent where it is absent, and --stage sends the program")},
	{"enable-x", 0, refused("gorun forwards no X11 display; pass one that the hosts reach with -x DISPLAY")},
	{"localhost", 1, warnedOf("gorun finds the address by which hosts reach it; see --iface")},
	{"disable-hostname-propagation", 0, alreadySo},
	{"launch-agent=orted launch-agent=prted demux topolib pmix-prefix personality", 1, warnedOf(noDaemons)},
	{"launch-agent", 1, refused(noWrapper)},
	{"app-pmix-prefix", 1, refused("use --prefix, or -x LD_LIBRARY_PATH")},
	{"report-uri report-events", 1, refused("gorun serves none of Open MPI's tools; see gorun status")},
	{"spawn-timeout", 1, obeyedAs("connect-timeout=$")},
	{"fwd-mpirun-port use-regexp enable-instant-on-support set-sid pmi-port", 0, warnedOf(noDaemons)},
	{"hnp dvm-uri keepalive singleton test-suicide", 1, refused(noDVM)},
	{"dvm system-server", 0, refused(noDVM)},
	{"ompi-server nameserver", 1, refused(noNameServer)},

	// Placement.
	{"c", 1, obeyedAs("np=$")},
	{"pernode", 0, obeyedAs("ntasks-per-node=1")},
	{"ppr", 1, obeyedAs("map-by=ppr:$")},
	{"bynode rr loadbalance", 0, obeyedAs("map-by=node")},
	{"byslot", 0, obeyedAs("map-by=slot")},
	{"bycore", 0, obeyedAs("map-by=core")},
	{"bysocket", 0, obeyedAs("map-by=socket")},
	{"nooversubscribe", 0, obeyedAs("oversubscribe=false")},
	{"binding", 1, obeyedAs("bind-to=$")},
	{"bind-to-core", 0, obeyedAs("bind-to=core")},
	{"bind-to-socket", 0, obeyedAs("bind-to=socket")},
	{"bind-to-none", 0, obeyedAs("bind-to=none")},
	{"gpus-per-proc=auto membind=none membind=firsttouch", 1, alreadySo},
	{"gpus-per-proc=0", 1, obeyedAs("no-gpu")},
	{"gpus-per-proc", 1, obeyedAs("gpus-per-rank=$")},
	{"membind", 1, refused("a bound rank prefers its local memory; for another policy, start it under numactl")},
	{"rankmap", 1, refused("use --rankfile, or a hostfile of host:1 lines")},
	{"cf cartofile", 1, refused("gorun finds each host's layout itself; see gorun topo")},
	{"do-not-launch", 0, refused("write gorun map in place of gorun")},

	// The ranks' environment.
	{"pmixmca gpmixmca", 2, obeyedAs("genv=PMIX_MCA_$")},
	{"set-env", 1, obeyedAs("genv=$")},
	{"unset-env", 1, obeyedAs("unset=$")},
	{"memory-alloc-kinds", 1, refused("ask for them in the info of MPI_Session_init")},
	{"append-env prepend-env", 2, refused("give the whole value with -x")},
	{"tune am amca", 1, refused(noTuneFile)},
	{"path", 1, refused("give the program's path, or use -x PATH=DIR:$PATH")},
	{"tmpdir", 1, obeyedAs("genv=TMPDIR=$")},
	{"set-cwd-to-session-dir", 0, refused("use --wdir")},
	{"s preload-binary", 0, refused("use --stage")},
	{"preload-files", 1, refused("use --stage")},
	{"index-argv-by-rank", 0, refused("ranks keep their argv[0]; gorun status tells them apart")},
	{"usize", 1, refused("gorun works out MPI_UNIVERSE_SIZE itself")},
	{"pset gpu-support", 1, refused("gorun does not pass it to MPI")},

	// Output.
	{"output=tag* output=rank", 1, obeyedAs("tag-output")},
	{"output=timestamp", 1, obeyedAs("timestamp-output")},
	{"output=merge*", 1, obeyedAs("merge-stderr-to-stdout")},
	{"output=dir=* output=directory=* output-directory", 1, obeyedAs("output-dir=$")},
	{"output prepend-pattern", 1, refused("use --tag-output, --timestamp-output or --output-dir")},
	{"outfile-pattern errfile-pattern", 1, refused("use --output-dir")},
	{"xml", 0, refused(noXML)},
	{"xml-file", 1, refused(noXML)},
	{"xterm", 1, refused("use --show-ranks, or --output-dir")},
	{"display=topo* display=cpus*", 1, refused("use gorun topo")},
	{"display", 1, obeyedAs("print-map")},
	{"display-allocation display-devel-allocation display-devel-map display-diffable-map", 0, obeyedAs("print-map")},
	{"display-topo", 0, refused("use gorun topo")},
	{"debug-devel debug-daemons debug-daemons-file leave-session-attached show-progress", 0, obeyedAs("verbose")},
	{"info", 0, refused("use --version")},
	{"report-pid", 1, refused("gorun status lists the running jobs, with their process IDs")},
	{"output-proctable print-all-exitcodes", 0, warnedOf("see gorun status for a running job, and --report for how it ended")},

	// Failures and debugging.
	{"disable-recovery get-stack-traces report-state-on-timeout", 0, alreadySo},
	{"disable-auto-cleanup", 0, obeyedAs("keep-going")},
	{"enable-recovery continuous", 0, refused(wholeJob)},
	{"with-ft=0", 1, alreadySo},
	{"with-ft runtime-options", 1, refused(wholeJob)},
	{"report-child-jobs-separately", 0, refused(noChildStatus)},
	{"forward-signals=sigusr1 forward-signals=sigusr2 forward-signals=usr1 forward-signals=usr2", 1, alreadySo},
	{"forward-signals", 1, refused(noOtherSignals)},
	{"debug tv stop-on-exec stop-in-init stop-in-app", 0, refused(noDebugger)},
	{"debugger", 1, refused(noDebugger)},
	{"d", 0, refused("use --verbose or, for aprun's depth, --cpus-per-rank")},
}

// launcherMCAKeys holds the MCA keys that are addressed to mpirun. Any other is for the ranks' library alone.
var launcherMCAKeys = rules{
	// See mca.go.
	{names: "plm_rsh_agent plm_ssh_agent orte_rsh_agent plm_rsh_args plm_ssh_args"},
	{names: "oob_tcp_if_include oob_tcp_if_exclude prte_if_include prte_if_exclude orte_set_default_slots prte_set_default_slots"},
	{names: "mca_base_env_list"},
	// The ranks read these.
	{names: "orte_base_help_aggregate orte_tmpdir_base hwloc_base_mem_* ess_base_stream_buffering"},
	// gorun behaves so anyway. Slurm sets the first two in every job.
	{names: "plm_slurm_args=--external-launcher plm_slurm_warning plm_rsh_no_tree_spawn=1 plm_ssh_no_tree_spawn=1 " +
		"orte_keep_fqdn_hostnames=1 prte_keep_fqdn_hostnames=1 orte_abort_on_non_zero_status=1 orte_allowed_exit_without_sync=0 " +
		"orte_enable_recovery=0 orte_no_vm state_novm_select rmaps_base_no_oversubscribe=1 orte_hetero_nodes ras_base_multiplier=1 " +
		"orte_max_vm_size=-1 prte_max_vm_size=-1"},

	{names: "orte_default_hostfile=none prte_default_hostfile=none"},
	{names: "orte_default_hostfile prte_default_hostfile", fate: obeyedAs("default-hostfile=$")},
	{names: "orte_default_dash_host prte_default_dash_host", fate: obeyedAs("host=$")},
	{names: "orte_rankfile rmaps_rank_file_path", fate: obeyedAs("rankfile=$")},
	{names: "rmaps_base_mapping_policy rmaps_base_schedule_policy rmaps_default_mapping_policy", fate: obeyedAs("map-by=$")},
	{names: "rmaps_base_ranking_policy rmaps_default_ranking_policy", fate: obeyedAs("rank-by=$")},
	{names: "hwloc_base_binding_policy hwloc_default_binding_policy", fate: obeyedAs("bind-to=$")},
	{names: "rmaps_base_pattern rmaps_ppr_pattern", fate: obeyedAs("map-by=ppr:$")},
	{names: "rmaps_base_n_pernode rmaps_ppr_n_pernode", fate: obeyedAs("ntasks-per-node=$")},
	{names: "rmaps_base_n_persocket rmaps_ppr_n_persocket", fate: obeyedAs("npersocket=$")},
	{names: "rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank", fate: obeyedAs("cpus-per-rank=$")},
	{names: "hwloc_base_cpu_list hwloc_base_cpu_set hwloc_base_slot_list hwloc_default_cpu_list", fate: obeyedAs("cpu-set=$")},
	{names: "rmaps_base_pernode rmaps_ppr_pernode", fate: obeyedAs("ntasks-per-node=1")},
	{names: "rmaps_base_bynode", fate: obeyedAs("map-by=node")},
	{names: "rmaps_base_byslot rmaps_base_bycore", fate: obeyedAs("map-by=slot")},
	{names: "hwloc_base_bind_to_core", fate: obeyedAs("bind-to=core")},
	{names: "hwloc_base_bind_to_socket", fate: obeyedAs("bind-to=socket")},
	{names: "hwloc_base_use_hwthreads_as_cpus", fate: obeyedAs("use-hwthread-cpus")},
	{names: "rmaps_base_oversubscribe", fate: obeyedAs("oversubscribe")},
	{names: "rmaps_base_no_schedule_local", fate: obeyedAs("nolocal")},
	{names: "hwloc_base_report_bindings rmaps_base_display_map", fate: obeyedAs("print-map")},
	{names: "orte_tag_output", fate: obeyedAs("tag-output")},
	{names: "orte_timestamp_output", fate: obeyedAs("timestamp-output")},
	{names: "iof_base_redirect_app_stderr_to_stdout", fate: obeyedAs("merge-stderr-to-stdout")},
	{names: "odls_base_sigkill_timeout", fate: obeyedAs("grace=$")},
	{names: "orte_startup_timeout=0"},
	{names: "orte_startup_timeout", fate: obeyedAs("connect-timeout=$")},

	{names: "orte_abort_on_non_zero_status=0 prte_abort_on_non_zero_status=0", fate: obeyedAs("keep-going")},
	{names: "orte_output_filename", fate: obeyedAs("output-dir=$")},

	// These would change what runs, where it runs, or what it leaves.
	{names: "orte_enable_recovery orte_max_restarts prte_enable_recovery prte_max_restarts prte_enable_ft " +
		"prte_default_runtime_options state_base_recoverable state_base_continuous state_base_autorestart", fate: refused(wholeJob)},
	{names: "orte_launch_agent=orted prte_launch_agent=prted", fate: warnedOf(noDaemons)},
	{names: "orte_launch_agent prte_launch_agent orte_fork_agent prte_fork_agent odls_base_exec_agent", fate: refused(noWrapper)},
	{names: "plm_slurm_args", fate: refused("give srun's options to sbatch or salloc")},
	{names: "plm_rsh_pass_libpath plm_ssh_pass_libpath", fate: refused("use -x LD_LIBRARY_PATH")},
	{names: "plm=isolated ras ras_base_multiplier ras_simulator_num_nodes ras_slurm_enable_dyn_alloc ras_slurm_use_entire_allocation " +
		"orte_max_vm_size prte_max_vm_size orte_allocation_required prte_allocation_required orte_soft_locations",
		fate: refused("name the job's hosts with --host or --hostfile")},
	{names: "rmaps=round_robin rmaps=ppr rmaps=rank_file", fate: warnedOf("gorun chooses the mapper from the other settings")},
	{names: "rmaps rmaps_dist_device rmaps_rank_file_physical rmaps_resilient_fault_grp_file rmaps_base_inherit rmaps_default_inherit " +
		"rmaps_base_topology hwloc_base_topo_file hwloc_use_topo_file", fate: refused("place the ranks with --map-by, --rankfile or --mapping")},
	{names: "orte_do_not_launch prte_do_not_launch", fate: refused("write gorun map in place of gorun")},
	{names: "orte_xml_output orte_xml_file prte_xml_output orte_xterm prte_xterm orte_report_events", fate: refused(noXML)},
	{names: "orte_server", fate: refused(noNameServer)},
	{names: "orte_allowed_exit_without_sync prte_allowed_exit_without_sync", fate: refused("a rank that leaves out MPI_Finalize fails the job")},
	{names: "orte_report_child_jobs_separately prte_report_child_jobs_separately", fate: refused(noChildStatus)},
	{names: "ess_base_forward_signals ess_hnp_forward_signals", fate: refused(noOtherSignals)},
	{names: "odls_base_signal_direct_children_only", fate: refused("use --stop-signal")},
	{names: "mca_base_envar_file_prefix", fate: refused(noTuneFile)},

	{names: "plm", fate: warnedOf("--launcher chooses how hosts are reached")},
	{names: "orte_* prte_* hwloc* rmaps* plm_* ras ras_* oob* iof* odls* routed* rtc* errmgr* ess ess_* filem* grpcomm* rml* regx* state state_* schizo*",
		fate: warnedOf(noDaemons)},
}

// launcherVariables holds the variables that Hydra, Intel's mpiexec or mpirun reads.
var launcherVariables = rules{
	// Packages hostfile and launcher read these, or a scheduler sets them to say what gorun does anyway.
	{names: "HYDRA_HOST_FILE I_MPI_HYDRA_HOST_FILE HYDRA_RMK HYDRA_USER_PROVIDED_BINDING HYDRA_LAUNCH_END " +
		"HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS=--external-launcher " +
		"HYDRA_ENV=all HYDRA_MEMBIND=none HYDRA_MEMBIND=firsttouch MPIEXEC_TIMEOUT=-1 OMPI_ALLOW_RUN_AS_ROOT*"},
	{names: "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS=-oconnectionattempts=10 I_MPI_HYDRA_ENV=all I_MPI_PERHOST=allcores"}, // the first is Kubeflow's
	{names: "HYDRA_LAUNCHER=rsh HYDRA_BOOTSTRAP=rsh I_MPI_HYDRA_BOOTSTRAP=rsh HYDRA_LAUNCHER=ssh HYDRA_BOOTSTRAP=ssh I_MPI_HYDRA_BOOTSTRAP=ssh HYDRA_LAUNCHER=ll " +
		withValues("HYDRA_LAUNCHER_EXEC HYDRA_BOOTSTRAP_EXEC I_MPI_HYDRA_BOOTSTRAP_EXEC", "ssh rsh srun blaunch qrsh pbs_tmrsh"),
		fate: warnedOf("--launcher chooses how hosts are reached")},
	{names: "HYDRA_LAUNCHER=fork HYDRA_BOOTSTRAP=fork I_MPI_HYDRA_BOOTSTRAP=fork", fate: obeyedAs("launcher=fork")},
	{names: "HYDRA_LAUNCHER=manual HYDRA_LAUNCHER=persist", fate: refused(noDVM)},
	{names: "HYDRA_LAUNCHER HYDRA_BOOTSTRAP I_MPI_HYDRA_BOOTSTRAP"},

	{names: "MPIEXEC_TIMEOUT I_MPI_JOB_TIMEOUT", fate: obeyedAs("timeout=$")},
	{names: "MPIEXEC_PORT_RANGE MPIEXEC_PORTRANGE", fate: obeyedAs("ports=$")},
	{names: "HYDRA_BINDING", fate: obeyedAs("bind-to=$")},
	{names: "HYDRA_MAPPING", fate: obeyedAs("map-by=$")},
	{names: "HYDRA_IFACE I_MPI_HYDRA_IFACE", fate: obeyedAs("iface=$")},
	{names: "I_MPI_PERHOST", fate: obeyedAs("ppn=$")},
	{names: "HYDRA_ENV=none", fate: obeyedAs("no-forward-env")},
	{names: "HYDRA_DEBUG", fate: obeyedAs("verbose")},
	{names: "HYDRA_TOPO_DEBUG", fate: obeyedAs("print-map")},

	{names: "HYDRA_LAUNCHER_EXEC HYDRA_BOOTSTRAP_EXEC HYDRA_LAUNCHER_EXTRA_ARGS I_MPI_HYDRA_BOOTSTRAP_EXEC*", fate: refused(noLauncherExec)},
	{names: "HYDRA_CONFIG_FILE", fate: refused("use --app, or saved defaults")},
	{names: "HYDRA_ENV I_MPI_HYDRA_ENV", fate: refused("use --no-forward-env and -x")},
	{names: "HYDRA_MEMBIND", fate: refused("start the ranks under numactl")},
	{names: "HYDRA_TOPOLIB HYDRA_HOSTNAME_PROPAGATION HYDRA_PROXY_* HYDRA_LAUNCHER_* HYDRA_USE_* I_MPI_HYDRA_*", fate: warnedOf(noDaemons)},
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
