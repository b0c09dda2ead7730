package options

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/foreign"
	"github.com/gorun-hpc/gorun/mapping"
)

// A layer holds the settings of one source, such as a file of saved defaults.
type layer struct {
	settings      []flags.Setting
	overridesPins bool // it is stronger than a mapping file
}

// A layering applies the layers that are weaker than the command line, from the strongest to the weakest.
// Each sets only what the stronger ones have left open.
type layering struct {
	*values
	flags   *flags.Set
	decided map[string]bool // the flags that a stronger layer has set
	origins []string        // where each setting came from, for --verbose
}

func (l *layering) applyAll(siteDefaults string) error {
	saved, err := readDefaults(l.Files, siteDefaults)
	if err != nil {
		return err
	}
	l.decided = map[string]bool{}
	var typed []string
	for _, name := range l.flags.Given() {
		l.decided[name] = true
		typed = append(typed, "--"+name)
	}
	if len(typed) > 0 {
		l.origins = append(l.origins, "from the command line: "+strings.Join(typed, " "))
	}
	// A typed -mca for the interfaces or the remote shell counts as the flag that it stands for.
	if len(l.Job.Interfaces) == 0 {
		l.Job.Interfaces = foreign.Interfaces(l.mca.Given)
	}
	l.decided["iface"] = len(l.Job.Interfaces) > 0
	l.decided["launcher-exec"] = l.decided["launcher-exec"] || foreign.RemoteShell(l.mca.Given) != nil

	layers, err := l.gather(saved)
	if err != nil {
		return err
	}
	for _, weaker := range layers {
		if err := l.apply(weaker); err != nil {
			return err
		}
	}
	return nil
}

// gather returns the layers, the strongest first. saved holds the settings of each file of saved defaults.
func (l *layering) gather(saved [][]flags.Setting) ([]layer, error) {
	translator := l.translator
	for _, s := range slices.Concat(saved...) {
		if s.Name == "ignore-setting" { // it must be known before the stronger layers are read
			translator.Ignored = append(translator.Ignored, s.Value)
		}
	}
	mca, err := l.mca.Gather(saved, func(path string) (string, error) { return load(l.Files, path, readOptionalText) })
	if err != nil {
		return nil, err
	}

	var refusals []error
	collect := func(settings []flags.Setting, err error) []flags.Setting {
		refusals = append(refusals, err)
		return settings
	}
	var forTorchrun []flags.Setting
	if l.isForTorchrun(l.sections[0].args) {
		forTorchrun = l.torchrun.Variables(l.isSized())
	}
	layers := []layer{
		{settings: forTorchrun},
		{settings: collect(translator.MCAParameters(mca.Typed, true)), overridesPins: true},
		{settings: append(collect(translator.MCAParameters(mca.Variables, true)), collect(translator.Variables())...)},
		// Open MPI's files are written for mpirun, so their harmless keys are not worth a warning at every launch.
		{settings: collect(translator.MCAParameters(mca.Files, false))},
		{settings: mca.Exports()},
	}
	for i, file := range saved {
		layers = append(layers, layer{settings: file}, layer{settings: collect(translator.MCAParameters(mca.Saved[i], true))})
	}
	return layers, errors.Join(refusals...)
}

// apply sets those of a layer's settings that no stronger layer overrides.
func (l *layering) apply(weaker layer) error {
	if len(weaker.settings) == 0 {
		return nil
	}
	if err := l.loadPins(); err != nil {
		return err
	}
	var effective []flags.Setting
	for _, s := range weaker.settings {
		switch f := l.flags.Find(s.Name); {
		case f == nil: // this command does not take the flag
		case s.ForeignName != "" && l.translator.PlacesNoRanks && isPlacementFlag(s.Name):
		case l.isOverridden(f, s.Value, weaker.overridesPins):
			l.origins = append(l.origins, describe(f, s)+", is overridden")
		default:
			effective = append(effective, s)
		}
	}

	merge := l.setAside()
	for _, s := range effective {
		f := l.flags.Find(s.Name)
		err := f.Apply(l.translateValue(s.Name, s.Value))
		switch {
		case err == nil:
			l.origins = append(l.origins, describe(f, s))
		case s.ForeignName != "":
			return fmt.Errorf("%s, as --%s %.80q: %w%s", s.Origin, s.Name, s.Value, err, foreign.IgnoreAdvice(s.ForeignName))
		default:
			return fmt.Errorf("%s: %s %.80q: %w", s.Origin, keyOf(s.Name), s.Value, err)
		}
	}
	merge()
	for _, s := range effective {
		l.decided[s.Name] = true
	}
	return nil
}

func isPlacementFlag(name string) bool {
	return slices.ContainsFunc(newValues().placementFlags(), func(f flags.Flag) bool { return f.Name == name })
}

// setAside prepares the values for a weaker layer. Setters write to the last section and append to lists in which
// later entries win, so the layer gets an empty section and empty lists. merge puts those beneath the stronger ones.
func (l *layering) setAside() (merge func()) {
	policy := &l.Job.Placement.Policy
	stronger, env, mca, unset := *policy, l.env, l.mca.Given, l.Job.Unset
	l.sections, l.env, l.mca.Given = append(l.sections, section{}), nil, nil
	return func() {
		// The modifiers of a weaker --map-by may have changed these three.
		policy.CPUsPerRank = cmp.Or(stronger.CPUsPerRank, policy.CPUsPerRank)
		policy.CoreList = cmp.Or(stronger.CoreList, policy.CoreList)
		if l.decided["oversubscribe"] {
			policy.Oversubscribe = stronger.Oversubscribe
		}

		weaker := *l.section()
		l.sections = l.sections[:len(l.sections)-1]
		weakerEnv := slices.DeleteFunc(append(l.env, weaker.env...), func(entry string) bool {
			return slices.ContainsFunc(unset, func(pattern string) bool { return flags.NameMatches(pattern, variableName(entry)) })
		})
		l.env, l.mca.Given = append(weakerEnv, env...), append(l.mca.Given, mca...)
		if weaker.hostfile != "" || weaker.hosts != nil {
			l.hosts.fallback = weaker
		}
		for i := range l.sections {
			s := &l.sections[i]
			s.ranks, s.dir = cmp.Or(s.ranks, weaker.ranks), cmp.Or(s.dir, weaker.dir)
		}
	}
}

// isOverridden reports whether a stronger layer has set a flag, or has set something that this value would contradict.
func (l *layering) isOverridden(f *flags.Flag, value string, overridesPins bool) bool {
	policy, pins, decided := l.Job.Placement.Policy, l.Job.Placement.File, l.decided[f.Name]
	if f.Accumulates {
		return false
	}
	if pins != nil && !overridesPins && pins.Decides(keyOf(f.Name)) {
		return true
	}
	for name, isSet := range l.decided {
		if isSet && f.Exclusive != "" && l.flags.Find(name).Exclusive == f.Exclusive {
			return true
		}
	}
	switch f.Name {
	case "np", "mpi":
		return decided || l.torchrun.Used()
	case "map-by", "ntasks-per-node", "ppn", "npersocket":
		return policy.MapBy != "" || l.placement.perUnit > 0 || l.torchrun.Used()
	case "grace":
		return decided || l.decided["shutdown-timeout"]
	case "output-dir":
		return decided || l.decided["log-dir"]
	case "cpus-per-rank":
		return policy.CPUsPerRank > 0
	case "bind-to":
		return decided || !overridesPins && value == string(mapping.BindNone) && policy.CPUsPerRank > 0
	case "no-gpu":
		return decided || policy.GPUsPerRank+policy.GPUsPerNode > 0
	case "gpus-per-rank":
		return decided || policy.NoGPU
	case "gpu-visibility":
		return decided || policy.Torch
	}
	return decided
}

// describe gives a setting and its origin, for --verbose.
func describe(f *flags.Flag, s flags.Setting) string {
	if f.Secret {
		s.Value = variableName(s.Value)
	}
	return strings.TrimSuffix("--"+s.Name+" "+s.Value, " true") + ", from " + s.Origin
}
