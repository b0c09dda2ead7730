package options

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/foreign"
	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A builder completes the job from the values of all layers.
type builder struct {
	*values
	typedExclusions   int      // how many of the job's exclusions come from the command line; they are the first
	typedExcludeLists []string // the values that those come from
}

func (b *builder) build(shared Scope) error {
	switch {
	case b.printMap:
		b.Job.Show = option.ShowRanks
	case b.quiet:
		b.Job.Show = option.ShowNothing
	}
	if len(b.sections) > 1 && b.line.Has("envlist", "envnone") {
		return errors.New("gorun cannot keep -envlist or -envnone to one of several programs; " +
			"use -genvlist or -genvnone, and -x for what one program needs")
	}
	if err := b.setPolicy(); err != nil {
		return err
	}
	if err := b.readFiles(); err != nil {
		return err
	}
	if err := b.addPrograms(); err != nil || shared&HostFlags == 0 {
		return err
	}
	scheduler, err := b.findHosts()
	if err != nil {
		return err
	}
	first := b.sections[0]
	b.line.Program, b.line.HostList = first.args, strings.Join(first.hosts, ",")
	b.line.NamesHosts = first.hosts != nil || first.hostfile != ""
	b.line.HostCount = len(listedHosts(b.Job.Placement))
	b.line.HasSlots = scheduler == "" && slices.ContainsFunc(listedHosts(b.Job.Placement), func(h hostfile.Host) bool { return h.Slots > 1 })
	b.line.DeepSpeedFile = b.findDeepSpeedFile()
	if b.line.IsForHydra() && b.Job.StopSignal == 0 {
		b.Job.PassInterrupt = true
	}
	if b.line.Forks && b.line.HostCount == 0 { // every rank runs here anyway, so this is a real job and not a rehearsal
		b.Job.Method = ""
	}
	remoteShell, err := b.mca.Apply(&b.Job, scheduler, b.line.HostCount > 0)
	if err != nil {
		return err
	}
	if err := b.setRemoteShell(remoteShell); err != nil {
		return err
	}
	if err := b.checkTypedExclusions(scheduler); err != nil {
		return err
	}
	if err := b.adjustExclusions(); err != nil {
		return err
	}
	if err := b.torchrun.Apply(b.line, scheduler); err != nil || !b.needsLogins() {
		return err
	}
	return b.translator.CheckLogins()
}

// findDeepSpeedFile returns the file of variables that deepspeed would read, for a line that may have been written for it:
// one that has a hostfile, and that runs a Python script with no number of ranks.
func (b *builder) findDeepSpeedFile() string {
	first := b.sections[0]
	if first.hostfile == "" || len(first.args) == 0 || b.isSized() || !b.torchrun.Used() && !strings.HasSuffix(first.args[0], ".py") {
		return ""
	}
	name := cmp.Or(os.Getenv("DS_ENV_FILE"), ".deepspeed_env")
	for _, path := range []string{name, filepath.Join(os.Getenv("HOME"), name)} {
		if _, err := load(b.Files, path, os.Stat); err == nil {
			return path
		}
	}
	return ""
}

func (b *builder) setPolicy() error {
	policy, given := &b.Job.Placement.Policy, b.placement
	if given.perUnit > 0 {
		if policy.PerUnit > 0 && (policy.PerUnit != given.perUnit || policy.MapBy != given.unit) {
			return fmt.Errorf("--map-by asks for %d ranks per %s, and another flag for %d per %s",
				policy.PerUnit, policy.MapBy, given.perUnit, given.unit)
		}
		policy.MapBy, policy.PerUnit = given.unit, given.perUnit
	}
	if policy.NoGPU && policy.GPUsPerRank > 0 {
		return errors.New("--no-gpu and --gpus-per-rank contradict each other")
	}
	return nil
}

// readFiles reads the hosts of the whole job, its topology and its pins.
func (b *builder) readFiles() (err error) {
	if path := b.sections[0].hostfile; path != "" {
		if b.Job.Placement.Hosts, err = load(b.Files, path, hostfile.Load); err != nil {
			return err
		}
	}
	if b.hosts.forApp != nil {
		if b.Job.Placement.Hosts, err = b.parseHostLists(b.hosts.forApp); err != nil {
			return err
		}
	}
	if path := b.placement.topologyFile; path != "" {
		if b.Job.Topology, err = load(b.Files, path, topology.Load); err != nil {
			return err
		}
	}
	return b.loadPins()
}

func (b *builder) addPrograms() error {
	job := &b.Job
	for _, s := range b.sections {
		hosts, err := b.programHosts(s)
		if err != nil {
			return err
		}
		env := b.environment(s)
		job.Placement.Programs = append(job.Placement.Programs, mapping.Program{Ranks: s.ranks, Hosts: hosts, GPUEnv: mapping.GPUVariables(env)})
		if len(s.args) > 0 {
			job.Programs = append(job.Programs, launcher.Program{Args: b.torchrun.Command(s.args), Env: env, Dir: s.dir})
		}
	}
	return nil
}

// environment returns what flags add to one program's environment. Later entries win.
func (b *builder) environment(s section) []string {
	var env []string
	for _, parameter := range b.mca.Given {
		env = append(env, foreign.MCAPrefix+parameter)
	}
	env = slices.Concat(env, b.env, s.env)
	if b.prefix == "" {
		return env
	}
	for _, search := range []struct{ name, dir string }{{"PATH", "bin"}, {"LD_LIBRARY_PATH", "lib"}} {
		path := filepath.Join(b.prefix, search.dir)
		if rest := cmp.Or(flags.LastValue(env, search.name), os.Getenv(search.name)); rest != "" {
			path += ":" + rest
		}
		env = append(env, search.name+"="+path)
	}
	return env
}

// setRemoteShell sets the program that stands in for ssh. --launcher-exec overrides command, which MCA parameters name.
func (b *builder) setRemoteShell(command []string) error {
	job, launcherExec := &b.Job, b.hosts.launcherExec
	if launcherExec != "" {
		command = strings.Fields(launcherExec)
		if job.Method == option.MethodSSH { // to Hydra, "ssh" means the system's client
			job.Method = option.MethodOpenSSH
		}
	}
	switch {
	case command == nil:
	case job.Method == option.MethodLocal, job.Method == option.MethodSlurm:
		if launcherExec != "" {
			b.translator.NoEffect("--launcher-exec", "it stands in for ssh, which --launcher "+string(job.Method)+" does not use")
		}
	case job.Method == option.MethodSSH:
		return errors.New("the built-in client of --launcher ssh cannot take -mca's ssh agent or arguments; use --launcher openssh")
	default:
		job.SSHCommand = command
	}
	return nil
}
