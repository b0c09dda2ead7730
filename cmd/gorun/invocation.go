package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// An invocation is a parsed command line. By the time an action runs, job is complete.
type invocation struct {
	job      launcher.Job
	args     []string // as they were typed
	flags    *pflag.FlagSet
	sections []section

	began  time.Time
	ctx    context.Context // ends if a signal comes while gorun waits for a file
	cancel context.CancelCauseFunc

	hostsFromSlurm bool

	// What flags said that does not go straight into job.
	info                      string // a text to print in place of the action
	mappingFile, topologyFile string
	reportPath                string
	result                    launcher.Result // of the job, once it has run
	perUnit                   int
	unit                      mapping.MapBy
	env, mca                  []string // as NAME=VALUE
	fileMCA                   []string // the same, from Open MPI's files
	ignoredSettings           []string // the names given to --ignore-setting
	prefix                    string
	printMap, quiet           bool
	rankfile, appFile         string
	defaultHostfile           string
	commonHosts               []string // those that stand before --app
	fallback                  section  // the hosts of saved defaults
	launcherExec              string
	mapBy                     string // as it was typed
	ppn, noLocal, forks       bool
	torchrun                  torchrun

	// What the user is told of the command line.
	spellings map[string]bool     // of the flags that were typed
	ignored   map[string][]string // what has no effect, by the reason
	origins   []string            // where settings came from
}

// A section is the part of a command line that is about one program.
type section struct {
	args     []string
	ranks    int
	hostfile string
	hosts    []string
	env      []string
	dir      string
}

func newInvocation() *invocation {
	inv := &invocation{job: launcher.Job{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}, began: time.Now(), spellings: map[string]bool{}}
	inv.ctx, inv.cancel = context.WithCancelCause(context.Background())
	return inv
}

// section returns the one that is being parsed.
func (inv *invocation) section() *section { return &inv.sections[len(inv.sections)-1] }

// operands returns the words after the flags.
func (inv *invocation) operands() []string { return inv.sections[0].args }

func (inv *invocation) setStdin(value string) error {
	if inv.job.Stdin = os.Stdin; value == "none" {
		inv.job.Stdin, inv.job.StdinRank = nil, 0
	} else if count(&inv.job.StdinRank, 0, mapping.MaxRanks-1)(value) != nil {
		return errors.New("want a rank, or none")
	}
	return nil
}

var noLocalModifier = regexp.MustCompile(`(?i)[:,]nolocal\b`)

// setMapBy also takes those of Open MPI's values that stand for other flags.
func (inv *invocation) setMapBy(value string) error {
	const rankfile = "rankfile:file="
	if strings.HasPrefix(strings.ToLower(value), rankfile) {
		inv.rankfile, value, _ = strings.Cut(value[len(rankfile):], ":")
		value = ":" + value
	}
	inv.mapBy, inv.noLocal = value, inv.noLocal || noLocalModifier.MatchString(value)
	return inv.job.Placement.Policy.SetMapBy(noLocalModifier.ReplaceAllString(value, ":"))
}

func (inv *invocation) passOnly(value string) error {
	var names []string
	err := variableNames(&names)(value)
	for _, name := range names {
		err = cmp.Or(err, export(&inv.env, name))
	}
	inv.job.NoForwardEnv = true
	return err
}

// finish reads the files that flags name, and completes the job. typedExclusions is how many came from flags.
func (inv *invocation) finish(shared scope, typedExclusions int) error {
	job := &inv.job
	job.Show = inv.show()
	if len(inv.sections) > 1 && inv.typed("-envlist", "-envnone") {
		return errors.New("gorun cannot keep -envlist or -envnone to one of several programs; use -genvlist or -genvnone, and -x for what one program needs")
	}
	if err := inv.finishPolicy(); err != nil {
		return err
	}
	if err := inv.readFiles(); err != nil {
		return err
	}
	for _, s := range inv.sections {
		hosts, err := inv.ownHosts(s)
		if err != nil {
			return err
		}
		job.Placement.Programs = append(job.Placement.Programs, mapping.Program{Ranks: s.ranks, Hosts: hosts, GPUEnv: mapping.GPUVariables(inv.environment(s))})
		if len(s.args) > 0 {
			job.Programs = append(job.Programs, launcher.Program{Args: inv.pythonCommand(s.args), Env: inv.environment(s), Dir: s.dir})
		}
	}
	if shared&hostScope == 0 {
		return nil
	}
	scheduler, err := inv.findHosts()
	if err != nil {
		return err
	}
	if inv.forks && len(inv.listedHosts()) == 0 { // every rank is here anyway, and this is no rehearsal
		job.Method = ""
	}
	if err := inv.applyMCA(scheduler); err != nil {
		return err
	}
	if err := inv.settleExclusions(typedExclusions); err != nil {
		return err
	}
	if err := inv.readNodeVariables(); err != nil {
		return err
	}
	if err := inv.refuseOneOfManyNodes(); err != nil {
		return err
	}
	return inv.finishTorchrun(scheduler)
}

func (inv *invocation) finishPolicy() error {
	policy := &inv.job.Placement.Policy
	if inv.perUnit > 0 {
		if policy.PerUnit > 0 && (policy.PerUnit != inv.perUnit || policy.MapBy != inv.unit) {
			return fmt.Errorf("--map-by asks for %d ranks per %s, and another flag for %d per %s", policy.PerUnit, policy.MapBy, inv.perUnit, inv.unit)
		}
		policy.MapBy, policy.PerUnit = inv.unit, inv.perUnit
	}
	if policy.NoGPU && policy.GPUsPerRank > 0 {
		return errors.New("--no-gpu and --gpus-per-rank contradict each other")
	}
	return nil
}

func (inv *invocation) readFiles() (err error) {
	if path := inv.sections[0].hostfile; path != "" {
		if inv.job.Placement.Hosts, err = load(inv, path, hostfile.Load); err != nil {
			return err
		}
	}
	if inv.commonHosts != nil {
		if inv.job.Placement.Hosts, err = inv.ownHosts(section{hosts: inv.commonHosts}); err != nil {
			return err
		}
	}
	if inv.topologyFile != "" {
		if inv.job.Topology, err = load(inv, inv.topologyFile, topology.Load); err != nil {
			return err
		}
	}
	return inv.readPins()
}

// readPins reads the mapping file or the rankfile, once.
func (inv *invocation) readPins() (err error) {
	path, parse := inv.mappingFile, mapping.ParseFile
	switch {
	case inv.mappingFile != "" && inv.rankfile != "":
		return errors.New("--mapping and --rankfile both pin ranks; give one")
	case inv.rankfile != "":
		path, parse = inv.rankfile, mapping.ParseRankfile
	}
	if path == "" || inv.job.Placement.File != nil {
		return nil
	}
	inv.job.Placement.File, err = load(inv, path, func(path string) (*mapping.File, error) {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return parse(file, path)
	})
	return err
}

// ownHosts returns the hosts that one program has to itself. The first program's hostfile serves the whole job.
func (inv *invocation) ownHosts(s section) ([]hostfile.Host, error) {
	if len(s.hosts) == 0 {
		if s.hostfile == "" || s.hostfile == inv.sections[0].hostfile {
			return nil, nil
		}
		return load(inv, s.hostfile, hostfile.Load)
	}
	list := strings.Join(s.hosts, ",")
	hosts, err := hostfile.ParseList(list)
	if inv.ppn && !strings.ContainsAny(list, ":=") {
		for i := range hosts {
			hosts[i].Slots = max(hosts[i].Slots, inv.perUnit)
		}
	}
	return hosts, err
}

// environment returns what flags add to one program's environment. Later entries win.
func (inv *invocation) environment(s section) []string {
	var env []string
	for _, setting := range inv.mca {
		env = append(env, mcaPrefix+setting)
	}
	env = slices.Concat(env, inv.env, s.env)
	if inv.prefix != "" {
		for _, search := range []struct{ name, dir string }{{"PATH", "bin"}, {"LD_LIBRARY_PATH", "lib"}} {
			path := filepath.Join(inv.prefix, search.dir)
			if rest := cmp.Or(lastValue(env, search.name), os.Getenv(search.name)); rest != "" {
				path += ":" + rest
			}
			env = append(env, search.name+"="+path)
		}
	}
	return env
}

// lastValue returns the value of the last NAME=VALUE entry that has one of the names.
func lastValue(entries []string, names ...string) string {
	for _, entry := range slices.Backward(entries) {
		if name, value, _ := strings.Cut(entry, "="); slices.Contains(names, name) {
			return value
		}
	}
	return ""
}

// portHint returns advice about the first host that is written like "a:2222", if there is one.
func (inv *invocation) portHint() string {
	for _, h := range inv.listedHosts() {
		if hint := h.PortHint(); hint != "" {
			return hint
		}
	}
	return ""
}
