// Package environ builds the ranks' environment, and knows which variables must stay on their host.
package environ

import (
	"maps"
	"slices"
	"strings"
)

// Visibility lists the variables that limit which of a host's GPUs a process sees.
var Visibility = []string{
	"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK",
}

// hostBound lists the other variables that describe one host or one login. A final * stands for any ending.
// Keep docs/reference/running.md in step.
var hostBound = []string{
	"NVIDIA_VISIBLE_DEVICES",
	"HOME", "USER", "LOGNAME", "SHELL", "MAIL", "HOST", "HOSTNAME", "PWD", "OLDPWD", "SHLVL", "_",
	"TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR", "XDG_SESSION_*", "DBUS_SESSION_BUS_ADDRESS",
	"SSH_*", "DISPLAY", "XAUTHORITY", "KRB5CCNAME", "TMUX*", "STY",
	"SGE_HGR_*",
	"SLURMD_NODENAME", "SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_TOPOLOGY_*",
}

// hostDevices lists variables that name a host's network interfaces and devices. Hosts are often alike, so the
// launcher's value serves those that set none of their own.
var hostDevices = []string{
	"NCCL_SOCKET_IFNAME", "NCCL_OOB_NET_IFNAME", "NCCL_IB_HCA", "NCCL_IB_GID_INDEX", "NCCL_TOPO_FILE", "NCCL_GRAPH_FILE",
	"GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME", "HOROVOD_GLOO_IFACE",
	"NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "NVSHMEM_HCA_*", "NVSHMEM_IB_GID_INDEX",
	"UCX_NET_DEVICES", "UCX_IB_GID_INDEX", "FI_TCP_IFACE", "FI_SOCKETS_IFACE", "FI_VERBS_IFACE", "FI_VERBS_DEVICE_NAME",
	"OMPI_MCA_btl_tcp_if_*", "OMPI_MCA_btl_openib_if_*", "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "MV2_IBA_HCA",
	// Scripts use these two for the first host's address as well as for their own.
	"HOST_IP", "NODE_IP",
}

// hostAddresses lists variables that hold a host's own address, which is wrong on any other.
var hostAddresses = []string{
	"VLLM_HOST_IP", "VLLM_NIXL_SIDE_CHANNEL_HOST", "SGLANG_HOST_IP", "POD_IP",
	"MPICH_INTERFACE_HOSTNAME", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME",
}

// processBound lists variables that give a process its place in some outer job. Inherited, they
// would tell every rank that it is the same one.
var processBound = []string{
	"GORUN_RANK", "GORUN_SIZE", "GORUN_LOCAL_*", "GORUN_NODE_RANK", "GORUN_HOST", "GORUN_GPUS", "GORUN_DEVICE",
	"GORUN_NIC", "GORUN_AGENT", "GORUN_ATTEMPT", "GORUN_STAGE_DIR",
	// Ranks are not Slurm's tasks. Libraries take any one of these for a sign that they are, and then need the rest.
	"SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURM_NTASKS*", "SLURM_NPROCS*", "SLURM_TASKS_PER_NODE*",
	"SLURM_STEP*", "SLURM_TASK_PID", "SLURM_CPU_BIND*", "SLURM_DISTRIBUTION", "SLURM_SRUN_COMM_*", "SLURM_PTY_*",
	"RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE",
	"FLUX_TASK_*", "FLUX_JOB_SIZE", "FLUX_PMI_*", "PALS_RANKID", "PALS_LOCAL_RANKID", "PALS_NODEID", "ALPS_APP_PE",
	"JSM_NAMESPACE_*", "MV2_COMM_WORLD_*", "MPIRUN_RANK", "HOROVOD_RANK", "HOROVOD_LOCAL_RANK", "HOROVOD_CROSS_RANK",
	// These tie a process to the MPI launcher or torchrun that started it.
	"PMI_*", "PMIX_*", "HYDI_*", "MPI_LOCALRANKID*", "MPI_LOCALNRANKS*", "TORCHELASTIC_*",
	"OMPI_COMM_WORLD_*", "OMPI_UNIVERSE_SIZE*", "OMPI_APP_CTX_NUM_PROCS*", "OMPI_NUM_APP_CTX*", "OMPI_FIRST_RANKS*",
	"OMPI_PARENT_PORT*", "OMPI_COMMAND*", "OMPI_ARGV*", "OMPI_MCA_initial_wdir*",
	"OMPI_MCA_ess*", "OMPI_MCA_schizo*", "OMPI_MCA_orte_ess_*", "OMPI_MCA_orte_launch*", "OMPI_MCA_orte_hnp_uri*",
	"OMPI_MCA_orte_local_daemon_uri*", "OMPI_MCA_orte_top_session_dir*", "OMPI_MCA_orte_jobfam_session_dir*",
}

// librarySettings lists the exceptions to processBound: they configure a library, and are the user's.
var librarySettings = []string{"PMIX_MCA_*", "PMIX_INSTALL_PREFIX*", "PMIX_PREFIX*", "PMIX_HOME*", "PMIX_ROOT*", "PMIX_DEBUG*", "PMI_DEBUG*"}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		return name == pattern || open && strings.HasPrefix(name, prefix)
	})
}

func isHostBound(name string) bool {
	return slices.Contains(Visibility, name) || matches(hostBound, name)
}

func isProcessBound(name string) bool {
	return matches(processBound, name) && !matches(librarySettings, name)
}

func without(entries []string, drop func(name string) bool) []string {
	return slices.DeleteFunc(slices.Clone(entries), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return drop(name)
	})
}

// Forwarded returns the part of the launcher's environment that goes to every host.
func Forwarded(entries []string) []string {
	return without(entries, func(name string) bool { return isHostBound(name) || isProcessBound(name) })
}

// GPULists returns the entries of the variables in Visibility.
func GPULists(entries []string) []string {
	return without(entries, func(name string) bool { return !slices.Contains(Visibility, name) })
}

// OfHost returns the part of an agent's environment that ranks inherit. With loginOnly it keeps only what a login would
// have set, for an agent that has the launcher's environment and must not pass it on.
func OfHost(entries []string, loginOnly bool) []string {
	return without(entries, func(name string) bool {
		return isProcessBound(name) || loginOnly && !isHostBound(name) && name != "PATH"
	})
}

// Merge returns a host's own variables overridden by the forwarded ones, except for those that name the host's devices
// and addresses.
func Merge(own, forwarded []string, onLaunchingHost bool) Env {
	env := Env{}
	env.Set(own...)
	for _, entry := range forwarded {
		name, value, _ := strings.Cut(entry, "=")
		switch {
		case slices.Contains(Visibility, name) && env[name] != "" && value != "": // it could widen the host's own list
		case slices.Contains(hostAddresses, name) && !onLaunchingHost:
			if env[name] == entry { // srun and blaunch give agents the launcher's environment
				delete(env, name)
			}
		case env[name] == "" || !matches(hostDevices, name):
			env[name] = entry
		}
	}
	return env
}

// Unset returns entries without those whose names match one of patterns, unless they are among kept.
func Unset(entries, patterns, kept []string) []string {
	if len(patterns) == 0 {
		return entries
	}
	return slices.DeleteFunc(slices.Clone(entries), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return matches(patterns, name) && !slices.Contains(kept, entry)
	})
}

// An Env maps each name to its whole NAME=VALUE entry.
type Env map[string]string

// Set adds NAME=VALUE entries, which replace those of the same names.
func (e Env) Set(entries ...string) {
	for _, entry := range entries {
		name, _, _ := strings.Cut(entry, "=")
		e[name] = entry
	}
}

// Lacking returns those entries whose names are not set.
func (e Env) Lacking(entries []string) []string {
	return without(entries, func(name string) bool { return e[name] != "" })
}

// Over returns entries overridden by this environment.
func (e Env) Over(entries []string) []string {
	return slices.AppendSeq(slices.Grow(e.Lacking(entries), len(e)), maps.Values(e))
}

// Get returns a variable's value.
func (e Env) Get(name string) string {
	_, value, _ := strings.Cut(e[name], "=")
	return value
}

// Getter returns a function like Get. It hides the variables that match unset, and entries override everything.
func (e Env) Getter(entries, unset []string) func(name string) string {
	given := Env{}
	given.Set(entries...)
	return func(name string) string {
		if given[name] != "" || matches(unset, name) {
			return given.Get(name)
		}
		return e.Get(name)
	}
}

// Entries returns the environment as exec takes it.
func (e Env) Entries() []string { return slices.Sorted(maps.Values(e)) }
