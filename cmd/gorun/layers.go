package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gorun-hpc/gorun/internal/slurmenv"
	"github.com/gorun-hpc/gorun/mapping"
)

// A setting is a flag's value that comes from elsewhere than the flag.
type setting struct {
	name, value, origin string
	foreign             string // the MCA key or other launcher's variable that it obeys, if any
}

// A layer holds settings of one strength.
type layer struct {
	settings []setting
	overFile bool // it overrides a mapping file
}

// addUp are the flags whose values from several layers all count.
var addUp = []string{"exclude", "stage", "unset", "export", "env", "genv", "mca", "ignore-setting"}

// rivals are flags of which a stronger one overrides the others too.
var rivals = [][]string{
	{"mapping", "rankfile"}, {"hostfile", "host"}, {"no-forward-env", "genvall", "genvlist"}, {"quiet", "print-map"}, {"launcher", "launcher-exec"},
}

// fillIn gives what flags have left open the values of -mca, other launchers' variables and files, and saved defaults, in that order.
func (p *parser) fillIn() error {
	inv := p.inv
	if len(p.groups) == 0 {
		return nil
	}
	saved, err := p.readDefaults()
	if err != nil {
		return err
	}
	settled := map[string]bool{}
	var typed []string
	p.flags.Visit(func(f *pflag.Flag) { settled[f.Name], typed = true, append(typed, "--"+f.Name) })
	if len(typed) > 0 {
		inv.origins = append(inv.origins, "from the command line: "+strings.Join(typed, " "))
	}
	if len(inv.job.Interfaces) == 0 {
		inv.job.Interfaces = mcaInterfaces(inv.mca)
	}
	settled["iface"] = len(inv.job.Interfaces) > 0
	settled["launcher-exec"] = settled["launcher-exec"] || mcaRemoteShell(inv.mca) != nil

	layers, err := inv.weakerLayers(saved)
	if err != nil {
		return err
	}
	for _, l := range layers {
		if err := p.layUnder(l, settled); err != nil {
			return err
		}
	}
	return nil
}

// weakerLayers returns all that is weaker than flags, the strongest first. saved holds the files of saved defaults.
func (inv *invocation) weakerLayers(saved [][]setting) ([]layer, error) {
	savedMCA := make([][]setting, len(saved))
	for i, file := range saved {
		for _, s := range file {
			switch s.name {
			case "ignore-setting": // it must be known before the stronger layers are read
				inv.ignoredSettings = append(inv.ignoredSettings, s.value)
			case "mca":
				savedMCA[i] = append(savedMCA[i], mcaParameters([]string{s.value}, s.origin+": ")...)
			}
		}
	}
	mca, err := inv.mcaSources(savedMCA)
	if err != nil {
		return nil, err
	}

	var refusals []error
	obey := func(known rules, given []setting, warns bool) []setting {
		settings, err := inv.obey(known, given, warns)
		refusals = append(refusals, err)
		return settings
	}
	layers := []layer{
		{settings: obey(launcherMCAKeys, mca.typed, true), overFile: true},
		{settings: append(obey(launcherMCAKeys, mca.variables, true), obey(launcherVariables, inv.launcherEnvironment(), true)...)},
		{settings: obey(launcherMCAKeys, mca.files, false)}, // the files are for mpirun, so their harmless keys are not worth a line at every launch
		{settings: mca.exports()},
	}
	for i, file := range saved {
		layers = append(layers, layer{settings: file}, layer{settings: obey(launcherMCAKeys, mca.saved[i], true)})
	}
	return layers, errors.Join(refusals...)
}

// layUnder applies those of a layer's settings that nothing stronger has settled, and adds them to settled.
func (p *parser) layUnder(l layer, settled map[string]bool) error {
	inv, policy := p.inv, &p.inv.job.Placement.Policy
	if len(l.settings) == 0 {
		return nil
	}
	if err := inv.readPins(); err != nil {
		return err
	}
	var counting []setting
	for _, s := range l.settings {
		switch {
		case p.flags.Lookup(s.name) == nil: // not for this command
		case inv.overrides(s, settled, l.overFile):
			inv.origins = append(inv.origins, fmt.Sprintf("%s, from %s, is overridden", s, s.origin))
		default:
			counting = append(counting, s)
		}
	}
	// Setters write to the last section and append to lists, so those of the stronger layers are put aside.
	stronger, env, mca, unset := *policy, inv.env, inv.mca, inv.job.Unset
	inv.sections, inv.env, inv.mca = append(inv.sections, section{}), nil, nil
	for _, s := range counting {
		err := p.flags.Lookup(s.name).Value.Set(inv.ownValue(s.name, s.value))
		switch {
		case err == nil:
			inv.origins = append(inv.origins, fmt.Sprintf("%s, from %s", s, s.origin))
		case s.foreign != "":
			return fmt.Errorf("%s, as --%s %.80q: %w%s", s.origin, s.name, s.value, err, ignoreAdvice(s.foreign))
		default:
			return fmt.Errorf("%s: %s %.80q: %w", s.origin, keyOf(s.name), s.value, err)
		}
	}
	policy.CPUsPerRank = cmp.Or(stronger.CPUsPerRank, policy.CPUsPerRank) // --map-by's modifiers set these too
	policy.CoreList = cmp.Or(stronger.CoreList, policy.CoreList)
	if settled["oversubscribe"] {
		policy.Oversubscribe = stronger.Oversubscribe
	}
	for _, s := range counting {
		settled[s.name] = true
	}
	weaker := *inv.section()
	inv.sections = inv.sections[:len(inv.sections)-1]
	kept := slices.DeleteFunc(append(inv.env, weaker.env...), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.ContainsFunc(unset, func(pattern string) bool { return nameMatches(pattern, name) })
	})
	inv.env, inv.mca = append(kept, env...), append(inv.mca, mca...)
	if weaker.hostfile != "" || weaker.hosts != nil {
		inv.fallback = weaker
	}
	for i := range inv.sections {
		s := &inv.sections[i]
		s.ranks, s.dir = cmp.Or(s.ranks, weaker.ranks), cmp.Or(s.dir, weaker.dir)
	}
	return nil
}

// overrides reports whether stronger layers have settled a setting, or something that it would contradict.
func (inv *invocation) overrides(s setting, settled map[string]bool, overFile bool) bool {
	policy, file := inv.job.Placement.Policy, inv.job.Placement.File
	if slices.Contains(addUp, s.name) {
		return false
	}
	if file != nil && !overFile && file.Settles(keyOf(s.name)) {
		return true
	}
	for _, group := range rivals {
		if slices.Contains(group, s.name) && slices.ContainsFunc(group, func(name string) bool { return settled[name] }) {
			return true
		}
	}
	switch s.name {
	case "np":
		return settled[s.name] || inv.torchrun.used
	case "map-by", "ntasks-per-node", "ppn", "npersocket":
		return policy.MapBy != "" || inv.perUnit > 0 || inv.torchrun.used
	case "cpus-per-rank":
		return policy.CPUsPerRank > 0
	case "bind-to":
		return settled[s.name] || !overFile && s.value == string(mapping.BindNone) && policy.CPUsPerRank > 0
	case "no-gpu":
		return settled[s.name] || policy.GPUsPerRank+policy.GPUsPerNode > 0
	case "gpus-per-rank":
		return settled[s.name] || policy.NoGPU
	case "gpu-visibility":
		return settled[s.name] || inv.job.Placement.Policy.Torch
	}
	return settled[s.name]
}

// String leaves out a variable's value, which may be a secret.
func (s setting) String() string {
	if slices.Contains([]string{"export", "env", "genv"}, s.name) {
		s.value, _, _ = strings.Cut(s.value, "=")
	}
	return strings.TrimSuffix("--"+s.name+" "+s.value, " true")
}

// launcherEnvironment returns the variables that may be addressed to another launcher, other than MCA parameters.
func (inv *invocation) launcherEnvironment() []setting {
	var variables []setting
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if (strings.Contains(name, "MPI") || strings.HasPrefix(name, "HYDRA_")) && !inv.ignores(name) { // spares most a search of the rules
			variables = append(variables, setting{name: name, value: value, origin: "$" + name})
		}
	}
	return variables
}

// obey gives MCA keys or variables their fates, and returns the flags that they stand for.
func (inv *invocation) obey(known rules, given []setting, warns bool) ([]setting, error) {
	var flags []setting
	for _, g := range given {
		f, rest, _ := known.find(g.name, g.value)
		whenOn, _, _ := known.find(g.name, "1")
		isOff := truthAsDigit(g.value) == "0" && f == whenOn && !strings.Contains(f.flags, "$") // a switch that is off asks for nothing
		switch {
		case g.value == "" || isOff:
			continue
		case f.refusal != "":
			return nil, fmt.Errorf("%s %.80q is not supported; %s%s", g.origin, g.value, f.refusal, ignoreAdvice(g.name))
		case f.warning != "" && warns:
			inv.ignore(g.origin, f.warning)
		case strings.HasPrefix(f.flags, "ports="): // Hydra writes LOW:HIGH
			rest = strings.Replace(rest, ":", "-", 1)
		}
		for _, s := range f.settings(rest, g.origin) {
			s.foreign = g.name
			flags = append(flags, s)
		}
	}
	return flags, nil
}

// ignores reports whether --ignore-setting names a variable or an MCA key. A key and its variables count as one.
func (inv *invocation) ignores(name string) bool {
	key, _ := cutMCAPrefix(name)
	return slices.ContainsFunc(inv.ignoredSettings, func(pattern string) bool {
		pattern, _ = cutMCAPrefix(pattern)
		return nameMatches(pattern, key)
	})
}

// getenv returns nothing for a variable that gorun has been told to ignore.
func (inv *invocation) getenv(name string) string {
	if inv.ignores(name) {
		return ""
	}
	return slurmenv.Getenv(name)
}

func ignoreAdvice(name string) string { return "; to run without it, add --ignore-setting " + name }

// ignore records that something which the user set has no effect. The job's result must be the same without it.
func (inv *invocation) ignore(what, why string) {
	if inv.ignored == nil {
		inv.ignored = map[string][]string{}
	}
	if !slices.Contains(inv.ignored[why], what) {
		inv.ignored[why] = append(inv.ignored[why], what)
	}
}

// remarks returns what the user is told about the command line before it is acted on.
func (inv *invocation) remarks() []string {
	lines := inv.differences()
	for _, why := range slices.Sorted(maps.Keys(inv.ignored)) {
		lines = append(lines, "ignoring "+strings.Join(inv.ignored[why], ", ")+": "+why)
	}
	if inv.job.Verbose {
		lines = append(lines, inv.origins...)
	}
	return lines
}
