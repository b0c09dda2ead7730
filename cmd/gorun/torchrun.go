package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping"
)

// torchrunGrace is how long torchrun lets a rank save after TERM.
const torchrunGrace = 30 * time.Second

// torchrun holds what torchrun's flags said.
type torchrun struct {
	used               bool
	minNodes, maxNodes int
	nodesOrigin        string // the variable that gave those, if no flag did
	endpoint           string // where other nodes would join a torchrun
	nodes              int    // how many the job is to use
	perNode            int
	device             string // gpu, cpu or auto, in place of perNode
	module, noPython   bool
	shownLocalRanks    []int
	redirects, tee     string // which streams go only to the logs, and which are shown too
}

func (inv *invocation) torchrunOptions() []flagSpec {
	t, job := &inv.torchrun, &inv.job
	ignored := func(name, value, help, why string) flagSpec {
		return flagSpec{name: name, value: value, help: help, set: func(string) error { inv.ignore("--"+name, why); return nil }}
	}
	meeting := func(name string) flagSpec {
		return ignored(name, "VALUE", "no effect: gorun chooses where ranks meet", "gorun chooses where the ranks meet; see --iface and --ports")
	}
	endpoint := func(name string) flagSpec {
		o := meeting(name)
		warn := o.set
		o.set = func(value string) error { t.endpoint = value; return warn(value) }
		return o
	}
	unneeded := func(name string) flagSpec {
		return ignored(name, "VALUE", "no effect: gorun watches the ranks itself", "gorun starts and watches the ranks itself")
	}
	variable := func(name string) func(string) error {
		return func(value string) error { inv.env = append(inv.env, name+"="+value); return nil }
	}
	options := []flagSpec{
		{name: "nnodes", value: "N[:MAX]", common: true, help: "use N of the hosts, or as many as work up to MAX", set: t.setNodes},
		{name: "nproc-per-node", value: "N", common: true, help: "ranks on each host (1); also gpu, cpu or auto", set: t.setPerNode},
		{name: "standalone", help: "use one host", set: func(string) error { return t.setNodes("1") }},
		{name: "module", short: "m", help: "the program is a Python module", set: toggle(&t.module)},
		{name: "no-python", help: "run a .py program directly", set: toggle(&t.noPython)},
		{name: "run-path", help: "run a .py program with Python, as is the default", set: toggle(new(bool))},
		{name: "node-rank", value: "0", help: "only 0: one gorun starts every host", set: inv.setNodeRank},
		{name: "rdzv-id", value: "ID", help: "set TORCHELASTIC_RUN_ID", set: variable("TORCHELASTIC_RUN_ID")},
		{name: "role", value: "NAME", help: "set ROLE_NAME", set: variable("ROLE_NAME")},
		{name: "log-dir", value: "DIR", help: "the same as --output-dir", set: text(&job.OutputDir)},
		{name: "tee", short: "t", value: "N", help: "unless 0, the same as --tag-output",
			set: func(value string) error { t.tee, job.TagOutput = value, job.TagOutput || value != "0"; return nil }},
		{name: "redirects", short: "r", value: "N", help: "if 3, send the output only to --log-dir", set: text(&t.redirects)},
		{name: "local-ranks-filter", value: "LIST", help: "show the output of only these local ranks", set: t.setShown},
		endpoint("master-addr"), meeting("master-port"), meeting("local-addr"),
		endpoint("rdzv-endpoint"), meeting("rdzv-backend"), meeting("rdzv-conf"),
		ignored("numa-binding", "MODE", "no effect: use --bind-to", "gorun binds each rank near its GPU itself; see --bind-to"),
		unneeded("monitor-interval"), unneeded("start-method"), unneeded("event-log-handler"),
		{name: "logs-specs", value: "default", help: "only the default: gorun writes the logs itself", set: checkLogsSpecs},
	}
	for i, o := range options {
		if spelt := strings.ReplaceAll(o.name, "-", "_"); spelt != o.name {
			options[i].aliases = []string{spelt}
		}
		options[i].set = func(value string) error {
			t.used, job.Placement.Policy.Torch = true, true
			return o.set(value)
		}
	}
	return options
}

func (t *torchrun) setNodes(value string) error {
	least, most, ranged := strings.Cut(value, ":")
	if !ranged {
		most = least
	}
	if count(&t.minNodes, 1, mapping.MaxRanks)(least) != nil || count(&t.maxNodes, t.minNodes, mapping.MaxRanks)(most) != nil {
		return errors.New("want a number of hosts, or MIN:MAX")
	}
	return nil
}

func (t *torchrun) setPerNode(value string) error {
	if t.device, t.perNode = "", 0; slices.Contains([]string{"gpu", "cpu", "auto"}, value) {
		t.device = value
	} else if count(&t.perNode, 1, hostfile.MaxSlots)(value) != nil {
		return fmt.Errorf("want a number from 1 to %d, or gpu, cpu or auto", hostfile.MaxSlots)
	}
	return nil
}

func (t *torchrun) setShown(value string) error {
	for word := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == ' ' }) {
		rank, err := strconv.Atoi(word)
		if err != nil || rank < 0 {
			return errors.New("want local ranks, as in 0,1")
		}
		t.shownLocalRanks = append(t.shownLocalRanks, rank)
	}
	return nil
}

func (inv *invocation) setNodeRank(value string) error {
	if value != "0" {
		return errors.New("each gorun would run the whole job; run it once, with every host in --hostfile or --host")
	}
	return nil
}

func checkLogsSpecs(value string) error {
	if value != "default" {
		return errors.New("gorun loads no plug-in to place the logs; use --log-dir")
	}
	return nil
}

// redirect obeys --redirects where there are logs to take the output. Otherwise the output is shown, so none is lost.
func (inv *invocation) redirect() {
	const bothStreams = "3"
	switch t := inv.torchrun; {
	case t.redirects == "" || t.redirects == "0" || t.tee == bothStreams:
	case t.redirects == bothStreams && cmp.Or(t.tee, "0") == "0" && inv.job.OutputDir != "":
		inv.job.OutputRanks = []int{}
	default:
		inv.ignore("--redirects", "the output is still shown; gorun hides it only for --redirects 3 with --log-dir, or see --show-ranks")
	}
}

// pythonCommand returns the command that runs a program as torchrun would.
func (inv *invocation) pythonCommand(args []string) []string {
	t := inv.torchrun
	python := []string{cmp.Or(os.Getenv("PYTHON_EXEC"), "python3"), "-u"}
	switch {
	case t.module:
		return slices.Concat(python, []string{"-m"}, args)
	case (t.used || inv.job.JAX) && !t.noPython && strings.HasSuffix(args[0], ".py"):
		if len(inv.job.Stage) > 0 { // it is the program, to the user
			inv.job.Stage = append(inv.job.Stage, args[0])
		}
		return append(python, args...)
	}
	return args
}

// finishTorchrun turns nodes and ranks a node into a placement on the job's hosts, once those are known.
func (inv *invocation) finishTorchrun(scheduler hostfile.Scheduler) error {
	t, request := &inv.torchrun, &inv.job.Placement
	if !t.used {
		return nil
	}
	policy, program := &request.Policy, &request.Programs[0]
	sizedOtherwise := program.Ranks > 0 || policy.MapBy != "" || request.File != nil
	switch {
	case t.module && t.noPython:
		return errors.New("--module and --no-python contradict each other")
	case len(request.Programs) > 1:
		return errors.New("torchrun's flags serve one program; put -- before it if ':' is one of its arguments")
	case (t.perNode > 0 || t.device != "") && (program.Ranks > 0 || policy.MapBy != ""):
		return errors.New("--nproc-per-node settles the number of ranks, and so do -n, -N and --map-by; give one")
	case t.perNode == 0 && t.device == "" && !sizedOtherwise:
		t.perNode = 1
	}
	inv.job.PassInterrupt, inv.job.Grace = true, cmp.Or(inv.job.Grace, torchrunGrace)
	if request.File == nil || !request.File.Settles("gpu_ids") {
		policy.GPUIDs = cmp.Or(policy.GPUIDs, mapping.GPUIDsIndex)
	}
	if t.device == "cpu" {
		policy.NoGPU, policy.HWThreads = true, true
	}
	if t.device != "" {
		// A bare name in --host is one slot, and a scheduler's job for torchrun has one task a node.
		if !strings.ContainsAny(strings.Join(inv.sections[0].hosts, ","), ":=") {
			leaveSlotsOpen(program.Hosts)
		}
		if scheduler != "" {
			leaveSlotsOpen(request.Hosts)
		}
	}

	hosts, err := workingHosts(*request)
	if err != nil {
		return err
	}
	if len(hosts) < t.minNodes {
		return fmt.Errorf("%s asks for %d hosts, and the job has %d; run gorun once, with every host in --hostfile or --host, or in a scheduler's allocation",
			cmp.Or(t.nodesOrigin, "--nnodes"), t.minNodes, len(hosts))
	}
	t.nodes = min(len(hosts), cmp.Or(t.maxNodes, len(hosts)))
	if t.perNode > 0 {
		// torchrun knows no slots. The other hosts remain as spares.
		policy.MapBy, policy.PerUnit, policy.Oversubscribe, program.Ranks = mapping.MapByNode, t.perNode, true, t.nodes*t.perNode
	} else if err := excludeBeyond(request, hosts, t.nodes); err != nil {
		return err
	}
	if t.minNodes < t.maxNodes {
		request.MinRanks = cmp.Or(request.MinRanks, t.minNodes*max(policy.PerUnit, 1))
	}
	inv.showLocalRanks(program.Ranks)
	inv.redirect()
	return nil
}

// workingHosts returns those that may get a rank.
func workingHosts(request mapping.Request) ([]hostfile.Host, error) {
	hosts, err := request.AllHosts()
	return slices.DeleteFunc(hosts, func(h hostfile.Host) bool { return h.Slots == hostfile.None }), err
}

// excludeBeyond leaves the job its first n hosts. An exclusion is by name, so it cannot part the ports of one.
func excludeBeyond(request *mapping.Request, hosts []hostfile.Host, n int) error {
	kept := map[string]bool{}
	for _, h := range hosts[:n] {
		kept[h.Name] = true
	}
	for _, h := range hosts[n:] {
		if kept[h.Name] {
			return fmt.Errorf("--nnodes would use only some of the ports of %s; list only those, or give --nproc-per-node a number", h.Name)
		}
		request.Exclude = append(request.Exclude, mapping.Exclusion{Host: h.Name})
	}
	return nil
}

func leaveSlotsOpen(hosts []hostfile.Host) {
	for i := range hosts {
		hosts[i].Slots = 0
	}
}

func (inv *invocation) showLocalRanks(size int) {
	t := inv.torchrun
	if t.shownLocalRanks == nil {
		return
	}
	if t.perNode == 0 {
		inv.ignore("--local-ranks-filter", "it needs a number for --nproc-per-node; use --show-ranks")
		return
	}
	inv.job.OutputRanks = []int{}
	for rank := range size {
		if slices.Contains(t.shownLocalRanks, rank%t.perNode) {
			inv.job.OutputRanks = append(inv.job.OutputRanks, rank)
		}
	}
}
