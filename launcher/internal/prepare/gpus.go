package prepare

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/schedgpus"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// inSchedulersJob reports whether a batch system started this process, and so decides which GPUs each node may use.
func inSchedulersJob() bool {
	variables := []string{
		"SLURM_JOB_ID", "SLURM_JOB_NODELIST", "SLURM_NODELIST", "PBS_NODEFILE",
		"LSB_JOBID", "LSB_MCPU_HOSTS", "LSB_HOSTS", "PE_HOSTFILE", "SGE_O_HOST", "FLUX_JOB_ID",
	}
	return slices.ContainsFunc(variables, func(name string) bool { return os.Getenv(name) != "" })
}

// exportedGPUsAreLocal reports whether an exported list of GPUs came from a scheduler or from an outer gorun.
// It is then about this node alone, whose agent inherits it.
func exportedGPUsAreLocal() bool { return inSchedulersJob() || os.Getenv("GORUN_RANK") != "" }

// gpuBusy returns what the job does about GPUs that others use. By default a tool such as hostname is not refused for them.
func (j Job) gpuBusy() mapping.GPUBusy {
	busy := j.Placement.Policy.GPUBusy
	if (busy == "" || busy == mapping.GPUBusyAuto) && j.runsOnlyHostTools() {
		return mapping.GPUBusyAvoid
	}
	return busy
}

// runsOnlyHostTools reports whether all the job's programs are tools, such as hostname or nvidia-smi, that compute nothing on a GPU.
func (j Job) runsOnlyHostTools() bool {
	for _, program := range j.Programs {
		if !code.IsHostTool(program.Args) {
			return false
		}
	}
	return len(j.Programs) > 0
}

// withGPUEnv returns the job's request with the GPUs that the user has chosen, by exporting variables or in a program's Env.
func (j Job) withGPUEnv() mapping.Request {
	request := j.Placement
	if request.GPUEnv == nil {
		request.GPUEnv = mapping.GPUVariables(os.Environ())
		if exportedGPUsAreLocal() {
			maps.DeleteFunc(request.GPUEnv, func(name, _ string) bool { return slices.Contains(environ.Visibility, name) })
		}
	}
	request.Programs = slices.Clone(request.Programs)
	for i, program := range j.Programs {
		env := mapping.GPUVariables(program.Env)
		if env != nil && len(request.Programs) == 0 {
			request.Programs = make([]mapping.Program, 1)
		}
		if env != nil && i < len(request.Programs) {
			request.Programs[i].GPUEnv = env
		}
	}
	return request
}

// hostGPUEnv returns the variables that limit a host's GPUs whatever the user chooses.
func hostGPUEnv(h *pool.Host, granted schedgpus.List) map[string]string {
	found := h.Description()
	env := granted.Narrow(found.Visibility, found.Machine, h.Name)
	if len(env) > 0 && inSchedulersJob() { // schedulers number cards as nvidia-smi does, and not fastest first
		env = maps.Clone(env)
		env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
	}
	return env
}

// An outerRank is the rank of another gorun job that started this process. This job may use that rank's GPUs.
type outerRank struct {
	gpus      []int
	ancestors []int // process ids, among which is that of the agent that holds the outer job's claim
}

// outerRankOn returns the rank that started this process, if it has GPUs and they are on that machine.
func outerRankOn(machine *topology.Machine) (rank outerRank) {
	if os.Getenv("GORUN_DEVICE") == "" {
		return rank
	}
	if name, _ := os.Hostname(); name != machine.Name {
		return rank
	}
	for text := range strings.SplitSeq(os.Getenv("GORUN_GPUS"), ",") {
		if index, err := strconv.Atoi(text); err == nil {
			rank.gpus = append(rank.gpus, index)
		}
	}
	for p, found := proctree.Read(os.Getppid()); found; p, found = proctree.Read(p.Parent) {
		rank.ancestors = append(rank.ancestors, p.PID)
	}
	return rank
}

// withUsage returns a node with what others are doing on it.
func withUsage(node mapping.Node, usage wire.Usage) mapping.Node {
	if len(usage.GPUs)+len(usage.Claims) == 0 {
		return node
	}
	_ = json.Unmarshal(usage.GPUs, &node.Use) // there is none if no GPU is busy
	outer := outerRankOn(node.Machine)
	for _, held := range usage.Claims {
		claim := mapping.Claim{Holder: held.Holder, CPUs: topology.NewCPUSet(held.CPUs...)}
		for _, index := range held.GPUs {
			switch {
			case !slices.Contains(outer.ancestors, held.PID) || !slices.Contains(outer.gpus, index):
				claim.GPUs = append(claim.GPUs, index)
			case index < len(node.Use): // the work on it is the outer rank's own
				node.Use[index].Busy = false
			}
		}
		if len(claim.GPUs) > 0 || !claim.CPUs.IsEmpty() {
			node.Claims = append(node.Claims, claim)
		}
	}
	return node
}

// offLimitGPUs returns the positions of the NVIDIA GPUs that a host's ranks must keep off while others have them. Those are
// all that the job has not been given. There are none if the job may share GPUs, or does not assign real ones.
func (b *startBuilder) offLimitGPUs(host *mapping.Host, machine *topology.Machine) (positions []int) {
	mayShare := takesBusyGPUs(b.job.Placement.Policy) || b.job.Method == option.MethodLocal
	if mayShare || host.VisibleGPUs.Vendor != topology.NVIDIA {
		return nil
	}
	allowed := b.plan.GPUIndexes(host)
	for _, gpu := range machine.GPUs {
		isAllowed := slices.ContainsFunc(allowed, func(index int) bool { return sharesMemory(machine.GPUs[index], gpu) })
		if !isAllowed && gpu.Vendor == topology.NVIDIA && gpu.UUID != "" && gpu.Fault == "" {
			positions = append(positions, gpu.Index)
		}
	}
	return positions
}

// sharesMemory reports whether two GPUs are the same, or are MIG slices of one GPU instance. The driver may list a process
// of one such slice on the others too.
func sharesMemory(a, b topology.GPU) bool {
	instanceOfA, _, _ := strings.Cut(a.DriverID, "/")
	instanceOfB, _, _ := strings.Cut(b.DriverID, "/")
	return a.Index == b.Index || a.MIG && a.CardUUID == b.CardUUID && instanceOfA == instanceOfB
}

// peerAccessDefaults keeps Open MPI from using CUDA IPC among a host's ranks, if some of their cards lack peer access.
// Open MPI tests for that by device number, which means nothing when each rank sees only its own cards.
func peerAccessDefaults(plan *mapping.Plan, ranks []int, machine *topology.Machine) []string {
	if plan.Visibility != mapping.VisibilityOwn {
		return nil
	}
	var cards []topology.GPU
	severalEach := false
	for _, rank := range ranks {
		severalEach = severalEach || len(plan.Ranks[rank].GPUs) > 1
		for _, gpu := range plan.Ranks[rank].GPUs {
			listed := slices.ContainsFunc(cards, func(card topology.GPU) bool { return card.Index == gpu.Index })
			if gpu.UUID != "" && !listed && gpu.Index < len(machine.GPUs) && machine.GPUs[gpu.Index].Vendor == topology.NVIDIA {
				cards = append(cards, machine.GPUs[gpu.Index])
			}
		}
	}
	lacksAPeer := func(card topology.GPU) bool {
		return slices.ContainsFunc(cards, func(other topology.GPU) bool { return !card.HasPeerAccess(other) })
	}
	switch {
	case len(ranks) < 2 || !slices.ContainsFunc(cards, lacksAPeer):
		return nil
	case severalEach:
		return []string{"OMPI_MCA_btl_smcuda_use_cuda_ipc=0"}
	}
	return []string{"OMPI_MCA_btl_smcuda_use_cuda_ipc_same_gpu=0"} // to Open MPI, every rank is on device 0
}
