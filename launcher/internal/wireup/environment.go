package wireup

import (
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/pmix"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// variables is a list of NAME=VALUE.
type variables []string

// add gives each of names the value.
func (v *variables) add(value string, names ...string) {
	for _, name := range names {
		*v = append(*v, name+"="+value)
	}
}

func (v *variables) addNumber(value int, names ...string) { v.add(strconv.Itoa(value), names...) }

// describesMPIWorld reports whether ranks get the variables of mpirun and Hydra. Under torchrun a process that starts MPI
// is a world of its own, and mpi4py warns of variables that say otherwise.
func (s *Server) describesMPIWorld() bool {
	return s.layout.MPI != option.MPINone || s.layout.Rendezvous == nil || !s.layout.Rendezvous.Torchrun
}

func (s *Server) hostVariables() (set, defaults variables) {
	layout := s.layout
	size, localSize := len(layout.HostOf), len(s.localRank)
	if s.describesMPIWorld() {
		set.addNumber(size, "OMPI_COMM_WORLD_SIZE")
		set.addNumber(layout.Universe, "OMPI_UNIVERSE_SIZE")
		set.addNumber(localSize, "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
	}
	if s.pmi != nil || s.host.pmix != nil {
		defaults.add("y", "GFORTRAN_UNBUFFERED_PRECONNECTED") // as Hydra does; else output to a pipe comes late, or never
	}
	if s.pmi != nil {
		set.addNumber(Descriptor, "PMI_FD")
		set.addNumber(size, "PMI_SIZE")
		set.add("1", "MPIR_CVAR_PMI_VERSION") // MPICH 5 refuses to choose when PMIx is offered too
		if layout.World > 0 {
			set.add("1", "PMI_SPAWNED")
		}
	}
	if s.host.pmix != nil {
		needed, preferred := s.host.pmix.Variables(layout.World)
		set, defaults = append(set, needed...), append(defaults, preferred...)
		if layout.Crowded {
			defaults.add("1", "OMPI_MCA_mpi_yield_when_idle")
		}
	}
	if len(layout.Interfaces) > 0 {
		defaults = append(defaults, interfaceDefaults(layout.Interfaces, rdmaPorts())...)
		excludes := func(p mpi.Program) bool { return p.Getenv("OMPI_MCA_btl_tcp_if_exclude") != "" }
		if !slices.ContainsFunc(layout.Programs, excludes) { // Open MPI refuses to have both
			defaults.add(strings.Join(layout.Interfaces, ","), "OMPI_MCA_btl_tcp_if_include")
		}
	}
	if slices.ContainsFunc(layout.Programs, hasSlurmJob) {
		s.addSlurmVariables(&set)
	}
	if layout.Rendezvous != nil {
		s.addRendezvous(&set, &defaults)
	}
	return set, slices.Clip(defaults)
}

func (s *Server) rankVariables(rank int) variables {
	const maxPerRank = 15
	program := s.layout.Programs[s.layout.ProgramOf[rank]]
	set := append(make(variables, 0, len(s.set)+maxPerRank), s.set...)
	if s.describesMPIWorld() {
		set.addNumber(rank, "OMPI_COMM_WORLD_RANK")
		set.addNumber(s.localRank[rank], "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK", "MPI_LOCALRANKID")
	}
	if s.pmi != nil {
		set.addNumber(rank, "PMI_RANK")
	}
	if s.host.pmix != nil {
		set.addNumber(rank, "PMIX_RANK")
		set = append(set, pmix.CommandVariables(program.Args, program.Dir)...)
	}
	if hasSlurmJob(program) {
		set.addNumber(rank, "SLURM_PROCID")
		set.addNumber(s.localRank[rank], "SLURM_LOCALID")
	}
	if rendezvous := s.layout.Rendezvous; rendezvous != nil && !rendezvous.JAX {
		set.addNumber(rank, "RANK", "ROLE_RANK")
		set.addNumber(s.localRank[rank], "LOCAL_RANK")
	}
	return set
}

// addRendezvous adds the variables by which PyTorch's or JAX's ranks find rank 0.
func (s *Server) addRendezvous(set, defaults *variables) {
	layout, rendezvous := s.layout, s.layout.Rendezvous
	if rendezvous.Interface != "" {
		// Left alone, these listen where the host's name resolves to, which is often 127.0.1.1.
		defaults.add(rendezvous.Interface, "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME")
	}
	if rendezvous.JAX {
		set.add(net.JoinHostPort(rendezvous.Address, strconv.Itoa(rendezvous.Port)), "JAX_COORDINATOR_ADDRESS")
		// JAX has no variables for rank and size. Where this one exists, it reads Open MPI's.
		set.add("", "OMPI_MCA_orte_hnp_uri")
		return
	}
	set.add(rendezvous.Address, "MASTER_ADDR")
	set.addNumber(rendezvous.Port, "MASTER_PORT")
	set.addNumber(len(layout.HostOf), "WORLD_SIZE", "ROLE_WORLD_SIZE")
	set.addNumber(len(s.localRank), "LOCAL_WORLD_SIZE")
	set.addNumber(layout.Self, "GROUP_RANK")
	set.addNumber(len(layout.Hosts), "GROUP_WORLD_SIZE")
	set.add("default", "ROLE_NAME")
	set.add(layout.Job, "TORCHELASTIC_RUN_ID")
	set.addNumber(layout.Attempt, "TORCHELASTIC_RESTART_COUNT")
	set.addNumber(layout.MaxRestarts, "TORCHELASTIC_MAX_RESTARTS")
	set.add(map[bool]string{true: "True", false: "False"}[rendezvous.AgentStore], "TORCHELASTIC_USE_AGENT_STORE")
	defaults.add("1", "TORCH_NCCL_ASYNC_ERROR_HANDLING")
}

// interfaceDefaults keeps libraries' TCP traffic on some interfaces. UCX has one list for all its devices,
// so that also names the RDMA ports.
func interfaceDefaults(names, rdmaPorts []string) (defaults variables) {
	defaults.add("="+strings.Join(names, ","), "NCCL_SOCKET_IFNAME") // without the sign, they would be prefixes
	defaults.add(names[0], "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME", "FI_TCP_IFACE", "FI_SOCKETS_IFACE")
	defaults.add(strings.Join(slices.Concat(rdmaPorts, names), ","), "UCX_NET_DEVICES")
	return defaults
}

// rdmaPorts returns the names of all of this host's RDMA ports, such as "mlx5_0:1".
func rdmaPorts() (names []string) {
	const devices = "/sys/class/infiniband/"
	paths, _ := filepath.Glob(devices + "*/ports/*") // the pattern is valid
	for _, path := range paths {
		names = append(names, strings.Replace(strings.TrimPrefix(path, devices), "/ports/", ":", 1))
	}
	return names
}
