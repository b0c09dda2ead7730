package foreign

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping"
)

// Flags returns torchrun's flags. Each may be written with _ for -, and makes the job one of torchrun's.
func (t *Torchrun) Flags() []flags.Flag {
	noEffect := func(name, value, help, why string) flags.Flag {
		return flags.Flag{Name: name, Value: value, Help: help, Set: func(value string) error {
			if name == "master-addr" || name == "rdzv-endpoint" {
				t.endpoint = value
			}
			t.translator.NoEffect("--"+name, why)
			return nil
		}}
	}
	rendezvous := func(name string) flags.Flag {
		return noEffect(name, "VALUE", "no effect: gorun chooses where ranks meet", "gorun chooses where the ranks meet; see --iface and --ports")
	}
	monitoring := func(name string) flags.Flag {
		return noEffect(name, "VALUE", "no effect: gorun watches the ranks itself", "gorun starts and watches the ranks itself")
	}
	filters := func(name string) flags.Flag {
		return noEffect(name, "LIST", "no effect: use grep on the logs", "gorun keeps no filtered copy of the output; use grep on the files of --log-dir")
	}
	variable := func(name string) flags.Setter {
		return func(value string) error { return flags.Append(t.env)(name + "=" + value) }
	}
	table := []flags.Flag{
		{Name: "nnodes", Value: "N[:MAX]", Help: "use N of the hosts (default: all)",
			Details: "With :MAX, use up to MAX hosts, and let the job shrink to N.",
			Set:     t.setNodes},
		{Name: "nproc-per-node", Value: "N", Help: "run N PyTorch ranks on each host, as torchrun does",
			Details: "The default is 1. Write gpu or auto to fill the slots, normally one for each GPU, or cpu to fill the hardware threads.",
			Set:     t.setPerNode},
		{Name: "standalone", Help: "use only the first host", Set: func(string) error { return t.setNodes("1") }},
		{Name: "module", Short: "m", Help: "the program is a Python module", Set: flags.Bool(&t.module)},
		{Name: "no-python", Help: "run a .py program directly", Set: flags.Bool(&t.noPython)},
		{Name: "run-path", Help: "run the program with Python, whatever its name", Set: flags.Bool(&t.runPath)},
		{Name: "use-env", Help: "no effect: LOCAL_RANK is always set", Set: flags.Bool(new(bool))},
		{Name: "virtual-local-rank", Help: "show each rank only its own GPU, with LOCAL_RANK=0", Set: t.setVirtualLocalRank},
		{Name: "shutdown-timeout", Value: "TIME", Help: "the same as --grace", Set: flags.DurationOrOff(&t.grace)},
		{Name: "signals-to-handle", Value: "LIST", Help: "accepted if gorun passes on these signals anyway", Set: checkSignals},
		{Name: "node-rank", Value: "0", Help: "must be 0, because one gorun starts every host", Set: t.setNodeRank},
		{Name: "rdzv-id", Value: "ID", Help: "set TORCHELASTIC_RUN_ID", Set: variable("TORCHELASTIC_RUN_ID")},
		{Name: "role", Value: "NAME", Help: "set ROLE_NAME", Set: variable("ROLE_NAME")},
		{Name: "log-dir", Value: "DIR", Help: "the same as --output-dir", Set: flags.String(&t.logDir)},
		{Name: "tee", Short: "t", Value: "N", Help: "unless 0, the same as --tag-output", Set: t.setTee},
		{Name: "redirects", Short: "r", Value: "N", Help: "if 3, send the output only to --log-dir", Set: flags.String(&t.redirects)},
		{Name: "local-ranks-filter", Value: "LIST", Help: "show the output of only these local ranks", Set: t.setShownRanks},
		rendezvous("master-addr"), rendezvous("master-port"), rendezvous("local-addr"),
		rendezvous("rdzv-endpoint"), rendezvous("rdzv-backend"), rendezvous("rdzv-conf"),
		noEffect("numa-binding", "MODE", "no effect: use --bind-to", "gorun binds each rank near its GPU itself; see --bind-to"),
		monitoring("monitor-interval"), monitoring("start-method"), monitoring("event-log-handler"),
		filters("duplicate-stdout-filters"), filters("duplicate-stderr-filters"),
		noEffect("log-line-prefix-template", "TEXT", "no effect: lines get gorun's tags", "gorun has its own form of tag; see --tag-output"),
		{Name: "logs-specs", Value: "default", Help: "must be default: gorun writes the logs itself", Set: checkLogsSpecs},
	}
	for i, f := range table {
		if alias := strings.ReplaceAll(f.Name, "-", "_"); alias != f.Name {
			table[i].Aliases = []string{alias}
		}
		table[i].Set = func(value string) error {
			t.used, t.job.Placement.Policy.Torch = true, true
			return f.Set(value)
		}
	}
	return table
}

// allFlags returns Flags, and the flag that torchrun shares with gorun.
func (t *Torchrun) allFlags() []flags.Flag {
	return append(t.Flags(), flags.Flag{Name: "max-restarts", Value: "N"})
}

// Expand returns the names of the flags that a word may abbreviate. torchrun takes any start of a name that is unique.
func (t *Torchrun) Expand(word string) (names []string) {
	for _, f := range t.allFlags() {
		if strings.HasPrefix(f.Name, strings.ReplaceAll(word, "_", "-")) {
			names = append(names, f.Name)
		}
	}
	return names
}

func (t *Torchrun) setVirtualLocalRank(value string) error {
	err := flags.Bool(&t.virtualLocalRank)(value)
	if t.virtualLocalRank {
		*t.env = append(*t.env, "LOCAL_RANK=0")
	}
	return err
}

func checkSignals(value string) error {
	passedOn := []string{"SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"}
	for _, name := range flags.SplitList(value) {
		if !slices.Contains(passedOn, strings.TrimSpace(name)) {
			return errors.New("gorun passes on only " + strings.Join(passedOn, ", "))
		}
	}
	return nil
}

func (t *Torchrun) setNodes(value string) error {
	least, most, ok := flags.ParseRange(value, ":", 1, mapping.MaxRanks)
	if !ok {
		return errors.New("want a number of hosts, or MIN:MAX")
	}
	t.minNodes, t.maxNodes = least, most
	return nil
}

func (t *Torchrun) setPerNode(value string) error {
	t.device, t.perNode = "", 0
	if slices.Contains([]string{"gpu", "cpu", "auto"}, value) {
		t.device = value
	} else if err := flags.Int(&t.perNode, 1, hostfile.MaxSlots)(value); err != nil {
		return fmt.Errorf("want a number from 1 to %d, or gpu, cpu or auto", hostfile.MaxSlots)
	}
	return nil
}

func (t *Torchrun) setTee(value string) error {
	t.tee = value
	t.job.TagOutput = t.job.TagOutput || value != "0"
	return nil
}

func (t *Torchrun) setShownRanks(value string) error {
	for _, item := range flags.SplitList(value) {
		rank, err := strconv.Atoi(item)
		if err != nil || rank < 0 {
			return errors.New("want local ranks, as in 0,1")
		}
		t.shownLocalRanks = append(t.shownLocalRanks, rank)
	}
	return nil
}

func (t *Torchrun) setNodeRank(value string) error {
	if value != "0" {
		return errors.New("each gorun would run the whole job; run it once, with every host in --hostfile or --host")
	}
	t.hasNodeRank = true
	return nil
}

func checkLogsSpecs(value string) error {
	if value != "default" {
		return errors.New("gorun loads no plug-in to place the logs; use --log-dir")
	}
	return nil
}
