package foreign

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

// torchrunGrace is how long torchrun lets a rank save its state after SIGTERM.
const torchrunGrace = 30 * time.Second

// Torchrun holds what torchrun's flags said, and applies it to a job.
type Torchrun struct {
	job        *launcher.Job
	env        *[]string // the variables for every program
	translator *Translator

	used               bool
	minNodes, maxNodes int
	nodesOrigin        string // the flag or variable that gave minNodes and maxNodes
	hasNodeRank        bool
	endpoint           string // the address at which other nodes would join a torchrun
	nodes              int    // how many hosts the job will use
	perNode            int
	defaultsToOneRank  bool   // no flag has sized the job
	device             string // gpu, cpu or auto, in place of perNode
	module, noPython   bool
	runPath            bool
	virtualLocalRank   bool
	grace              time.Duration // from --shutdown-timeout
	logDir             string
	shownLocalRanks    []int
	redirects, tee     string // which streams go only to the logs, and which are shown as well
}

// NewTorchrun returns a Torchrun whose flags change job, and add variables to env.
func NewTorchrun(job *launcher.Job, env *[]string, translator *Translator) *Torchrun {
	return &Torchrun{job: job, env: env, translator: translator, nodesOrigin: "--nnodes"}
}

// Used reports whether the line has any of torchrun's flags.
func (t *Torchrun) Used() bool { return t.used }

// IsMeant reports whether a line whose program is known is torchrun's: by a flag or, if it is for PyTorch and no flag
// has sized it, by the variable with which Kubeflow gives torchrun its number of ranks.
func (t *Torchrun) IsMeant(program []string, sized bool) bool {
	return t.used || !sized && t.translator.Getenv("PET_NPROC_PER_NODE") != "" && (t.job.Placement.Policy.Torch || isPythonScript(program))
}

func isPythonScript(program []string) bool {
	return len(program) > 0 && strings.HasSuffix(program[0], ".py")
}

// Variables returns the settings of the PET_ variables, each of which stands for a flag of torchrun's.
// Those about other nodes are left to readNodeVariables, as they also concern lines that are not torchrun's.
func (t *Torchrun) Variables(sized bool) (settings []flags.Setting) {
	skipped := []string{"nnodes", "node-rank", "rdzv-endpoint", "master-addr", "logs-specs", "numa-binding", "use-env"}
	if sized {
		skipped = append(skipped, "nproc-per-node")
	}
	if t.maxNodes > 0 {
		skipped = append(skipped, "standalone")
	}
	for _, f := range t.allFlags() {
		name := "PET_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		value := t.translator.Getenv(name)
		if f.Name == "shutdown-timeout" && value == "" {
			name = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
			value = t.translator.Getenv(name)
		}
		if value != "" && (value != "0" || !f.IsSwitch()) && !slices.Contains(skipped, f.Name) {
			settings = append(settings, flags.Setting{Name: f.Name, Value: value, Origin: "$" + name, ForeignName: name})
		}
	}
	return settings
}

func (t *Torchrun) setsRanksPerNode() bool { return t.perNode > 0 || t.device != "" }

// Command returns the command that runs a program as torchrun would.
func (t *Torchrun) Command(args []string) []string {
	python := []string{cmp.Or(os.Getenv("PYTHON_EXEC"), "python3"), "-u"}
	switch {
	case t.module && !t.runPath:
		return slices.Concat(python, []string{"-m"}, args)
	case t.runPath, (t.used || t.job.JAX) && !t.noPython && isPythonScript(args):
		if len(t.job.Stage) > 0 { // --stage sends the program, and to the user that is the script
			t.job.Stage = append(t.job.Stage, args[0])
		}
		return append(python, args...)
	}
	return args
}

// Apply completes the job once its hosts are known.
func (t *Torchrun) Apply(line Line, scheduler hostfile.Scheduler) error {
	if err := t.readNodeVariables(line); err != nil {
		return err
	}
	if err := t.refuseOneOfManyNodes(line); err != nil || !t.used {
		return err
	}
	request := &t.job.Placement
	policy, program := &request.Policy, &request.Programs[0]
	sizedByOtherFlags := program.Ranks > 0 || policy.MapBy != ""
	switch {
	case t.module && t.noPython && !t.runPath:
		return errors.New("--module and --no-python contradict each other")
	case len(request.Programs) > 1:
		return errors.New("torchrun's flags serve one program; put them before it if ':' is one of its arguments")
	case t.setsRanksPerNode() && sizedByOtherFlags:
		return errors.New("--nproc-per-node settles the number of ranks, and so do -n, -N and --map-by; give one")
	case !t.setsRanksPerNode() && !sizedByOtherFlags && request.File == nil:
		t.perNode, t.defaultsToOneRank = 1, true
	}
	t.job.Torchrun, t.job.PassInterrupt = true, true
	t.job.Grace, t.job.OutputDir = cmp.Or(t.job.Grace, t.grace, torchrunGrace), cmp.Or(t.job.OutputDir, t.logDir)
	// torchrun offers MPI nothing, so a process that starts MPI is a world of its own, and waits for no other.
	t.job.MPI = cmp.Or(t.job.MPI, option.MPINone)
	if t.virtualLocalRank {
		policy.Visibility, policy.VirtualLocalRank = mapping.VisibilityOwn, true
	}
	// A sweep is about to give the idle GPUs to its other tasks.
	policy.ShowIdleGPUs = policy.Visibility == "" && line.Command != "sweep"
	if request.File == nil || !request.File.Decides("gpu_ids") {
		policy.GPUIDs = cmp.Or(policy.GPUIDs, mapping.GPUIDsIndex)
	}
	if t.device == "cpu" {
		policy.NoGPU, policy.HWThreads = true, true
	}
	// With a rank for each device, two counts of one slot must not limit the job: a bare name in --host has one slot,
	// and a scheduler's job for torchrun has one task on each node.
	if t.device != "" && !strings.ContainsAny(line.HostList, ":=") {
		clearSlots(program.Hosts)
	}
	if t.device != "" && scheduler != "" {
		clearSlots(request.Hosts)
	}
	if err := t.placeOnNodes(request); err != nil {
		return err
	}
	t.showLocalRanks(program.Ranks)
	t.redirect()
	return nil
}

// readNodeVariables takes the number of nodes from torchrun's variables, as Kubeflow sets them, unless a flag has given it.
// On a line that is not for PyTorch the variables are left alone, since the ranks may be torchruns themselves.
func (t *Torchrun) readNodeVariables(line Line) error {
	request, getenv := &t.job.Placement, t.translator.Getenv
	isBareScript := request.Programs[0].Ranks == 0 && isPythonScript(line.Program)
	if !request.Policy.Torch && !isBareScript {
		return nil
	}
	if nodes := getenv("PET_NNODES"); nodes != "" && t.maxNodes == 0 {
		t.nodesOrigin = "$PET_NNODES"
		if err := t.setNodes(nodes); err != nil {
			return fmt.Errorf("$PET_NNODES %.80q: %w%s", nodes, err, IgnoreAdvice("PET_NNODES"))
		}
	}
	t.endpoint = cmp.Or(t.endpoint, getenv("PET_RDZV_ENDPOINT"), getenv("PET_MASTER_ADDR"))
	if rank := getenv("PET_NODE_RANK"); rank != "" && t.maxNodes > 1 && !t.hasNodeRank {
		if err := t.setNodeRank(rank); err != nil {
			return fmt.Errorf("$PET_NODE_RANK %.80q: %w%s", rank, err, IgnoreAdvice("PET_NODE_RANK"))
		}
	}
	return nil
}

// refuseOneOfManyNodes fails if the line expects other nodes to join it, and gorun has been given none.
// Such lines exist because torchrun is started on each node, whereas gorun is started once for all.
func (t *Torchrun) refuseOneOfManyNodes(line Line) error {
	joinable := t.endpoint != "" && !strings.HasSuffix(t.endpoint, ":0") // no other node could know a port that the kernel chooses
	expectsOthers := t.minNodes > 1 || t.maxNodes > 1 && joinable
	if !expectsOthers || line.NamesHosts || t.job.Placement.File != nil || line.HostCount > 1 {
		return nil
	}
	example := append(strings.Fields("gorun "+line.Command), "--host", "HOST1,HOST2")
	for _, arg := range line.Args {
		example = append(example, quoteForShell(arg))
	}
	return fmt.Errorf("%s asks for other nodes, but gorun knows of only one, and a gorun on each would train alone. "+
		"To use one node, give --nnodes 1. Otherwise run gorun once, in a scheduler's allocation or with every host named:\n  %s",
		t.nodesOrigin, strings.Join(example, " "))
}

func quoteForShell(word string) string {
	if regexp.MustCompile(`^[\w./:=,@%+-]+$`).MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// placeOnNodes turns the number of nodes, and of ranks on each, into a request for the planner.
func (t *Torchrun) placeOnNodes(request *mapping.Request) error {
	hosts, err := request.AllHosts()
	if err != nil {
		return err
	}
	hosts = slices.DeleteFunc(hosts, func(h hostfile.Host) bool { return h.Slots == hostfile.None })
	if len(hosts) < t.minNodes {
		return fmt.Errorf("%s asks for %d hosts, and the job has %d; run gorun once, with every host in --hostfile or --host, "+
			"or in a scheduler's allocation", t.nodesOrigin, t.minNodes, len(hosts))
	}
	t.nodes = min(len(hosts), cmp.Or(t.maxNodes, len(hosts)))
	policy := &request.Policy
	if t.perNode > 0 {
		// torchrun has no slots, so they set no limit. The other hosts remain as spares.
		policy.MapBy, policy.PerUnit, policy.Oversubscribe = mapping.MapByNode, t.perNode, true
		request.Programs[0].Ranks = t.nodes * t.perNode
	} else {
		request.MaxHosts = t.nodes
	}
	if t.minNodes < t.maxNodes {
		request.MinRanks = cmp.Or(request.MinRanks, t.minNodes*max(policy.PerUnit, 1))
	}
	return nil
}

// clearSlots gives each host a slot for each of its GPUs or cores.
func clearSlots(hosts []hostfile.Host) {
	for i := range hosts {
		hosts[i].Slots = 0
	}
}

// showLocalRanks obeys --local-ranks-filter in a job of size ranks.
func (t *Torchrun) showLocalRanks(size int) {
	if t.shownLocalRanks == nil {
		return
	}
	if t.perNode == 0 {
		t.translator.NoEffect("--local-ranks-filter", "it needs a number for --nproc-per-node; use --show-ranks")
		return
	}
	t.job.OutputRanks = []int{}
	for rank := range size {
		if slices.Contains(t.shownLocalRanks, rank%t.perNode) {
			t.job.OutputRanks = append(t.job.OutputRanks, rank)
		}
	}
}

// redirect obeys --redirects if there are logs to take the output. Otherwise the output is shown, so that none is lost.
func (t *Torchrun) redirect() {
	const bothStreams = "3"
	switch {
	case t.redirects == "" || t.redirects == "0" || t.tee == bothStreams:
	case t.redirects == bothStreams && cmp.Or(t.tee, "0") == "0" && t.job.OutputDir != "":
		t.job.OutputRanks = []int{}
	default:
		t.translator.NoEffect("--redirects",
			"the output is still shown; gorun hides it only for --redirects 3 with --log-dir, or see --show-ranks")
	}
}
