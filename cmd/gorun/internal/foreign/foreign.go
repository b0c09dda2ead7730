// Package foreign lets a command line and an environment that were written for another launcher work with gorun.
//
// Each flag, MCA key and variable of Open MPI and Hydra has a rule in tables.go, which translates it to a flag of
// gorun's, accepts it with a warning, or refuses it. Start reading at [Translator], which applies those rules.
// [MCA] and [Torchrun] handle the settings that do not stand for one flag each.
package foreign

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/internal/slurmenv"
	"github.com/gorun-hpc/gorun/launcher"
)

// A Translator turns other launchers' settings into gorun's, and collects those that have no effect.
type Translator struct {
	// Ignored holds the values of --ignore-setting: the MCA keys and variables that are neither obeyed nor refused.
	Ignored []string
	// PlacesNoRanks says that the command neither runs nor plans a job, so that settings about ranks mean nothing to it.
	PlacesNoRanks bool

	forLogins []objection         // see CheckLogins
	noEffect  map[string][]string // maps a reason to the settings that it explains
}

// An objection is a setting whose action is a refusal or a warning.
type objection struct {
	setting flags.Setting
	action  action
}

// IsFlag reports whether a name, without its dashes, has a rule as a flag of mpirun or mpiexec.
func IsFlag(name string) bool {
	_, known := mpirunFlags.arity(name)
	return known
}

// Flag translates a flag for which IsFlag is true, and passes each resulting setting to apply. words holds any value
// that was attached with "=". Flag takes further values from args, and returns the arguments that remain.
func (t *Translator) Flag(typed string, words, args []string, apply func(flags.Setting) error) ([]string, error) {
	name := strings.TrimPrefix(typed[1:], "-")
	arity, _ := mpirunFlags.arity(name)
	taken := min(max(arity-len(words), 0), len(args))
	words = append(words, args[:taken]...)
	values := []string{strings.Join(words, "=")}
	if slices.Contains(listFlags, name) {
		values = strings.Split(values[0], ",")
	}
	for _, value := range values {
		a, matched, _ := mpirunFlags.find(name, value)
		switch {
		case a.refusal != "":
			return nil, fmt.Errorf("%s is not supported; %s", strings.TrimSpace(typed+" "+value), a.refusal)
		case len(words) != arity:
			return nil, fmt.Errorf("%s takes %s", typed, []string{"no value", "a value", "a name and a value"}[arity])
		case a.warning != "":
			t.NoEffect(typed, a.warning)
		case a.flag != "":
			if err := apply(a.setting(matched, typed)); err != nil {
				return nil, err
			}
		}
	}
	return args[taken:], nil
}

// Variables translates the environment's variables for other launchers, apart from MCA parameters.
func (t *Translator) Variables() ([]flags.Setting, error) {
	var variables []flags.Setting
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		mayHaveRule := strings.Contains(name, "MPI") || strings.HasPrefix(name, "HYDRA_") // quicker than a search of the rules
		if mayHaveRule && !t.ignores(name) {
			variables = append(variables, flags.Setting{Name: name, Value: value, Origin: "$" + name})
		}
	}
	return t.translate(launcherVariables, variables, true)
}

// MCAParameters translates MCA parameters. Those that have no effect are reported only if warn is set.
func (t *Translator) MCAParameters(parameters []flags.Setting, warn bool) ([]flags.Setting, error) {
	for _, p := range parameters {
		// In a parameter file, quotes and a comment belong to the value, so `0 # never` must not pass for "on".
		_, err := strconv.Atoi(boolAsDigit(p.Value))
		if err != nil && p.Value != "" && !t.PlacesNoRanks && launcherMCAKeys.isSwitch(p.Name) {
			return nil, fmt.Errorf("%s %.80q: want 1 or 0, with no quotes or comment%s", p.Origin, p.Value, IgnoreAdvice(p.Name))
		}
	}
	isHarmless := func(p flags.Setting) bool { return isForAnotherScheduler(p) || excludesUnusedMappers(p) }
	return t.translate(launcherMCAKeys, slices.DeleteFunc(slices.Clone(parameters), isHarmless), warn)
}

func (t *Translator) translate(table rules, given []flags.Setting, warn bool) ([]flags.Setting, error) {
	var translated []flags.Setting
	for _, g := range given {
		a, matched, _ := table.find(g.Name, g.Value)
		whenOn, _, _ := table.find(g.Name, "1")
		// A switch that is turned off asks for nothing, unless it has a rule of its own for that.
		isOff := boolAsDigit(g.Value) == "0" && a == whenOn && !strings.Contains(a.flag, "$")
		switch {
		case g.Value == "" || isOff, a.warning != "" && !warn:
		case a.flag != "":
			s := a.setting(matched, g.Origin)
			s.ForeignName = g.Name
			if s.Name == "ports" { // Hydra writes LOW:HIGH
				s.Value = strings.Replace(s.Value, ":", "-", 1)
			}
			translated = append(translated, s)
		case a.onlyForLogins:
			t.forLogins = append(t.forLogins, objection{g, a})
		case !t.PlacesNoRanks:
			if err := t.raise(objection{g, a}); err != nil {
				return nil, err
			}
		}
	}
	return translated, nil
}

// raise returns an objection's refusal, or records its warning.
func (t *Translator) raise(o objection) error {
	s := o.setting
	if o.action.refusal != "" {
		return fmt.Errorf("%s %.80q is not supported; %s%s", s.Origin, s.Value, o.action.refusal, IgnoreAdvice(s.Name))
	}
	if o.action.warning != "" {
		t.NoEffect(s.Origin, o.action.warning)
	}
	return nil
}

// CheckLogins refuses or warns of the settings about reaching other hosts. Call it only if the command has such hosts.
func (t *Translator) CheckLogins() error {
	var refusals []error
	for _, o := range t.forLogins {
		refusals = append(refusals, t.raise(o))
	}
	return errors.Join(refusals...)
}

// ignores reports whether --ignore-setting names a variable or an MCA key. A key and its variables count as one.
func (t *Translator) ignores(name string) bool {
	key, _ := cutMCAPrefix(name)
	return slices.ContainsFunc(t.Ignored, func(pattern string) bool {
		pattern, _ = cutMCAPrefix(pattern)
		return flags.NameMatches(pattern, key)
	})
}

// Getenv returns a variable's value, or "" if --ignore-setting names it.
func (t *Translator) Getenv(name string) string {
	if t.ignores(name) {
		return ""
	}
	return slurmenv.Getenv(name)
}

// IgnoreAdvice returns the end of an error message about an MCA key or a variable, which says how to run without it.
func IgnoreAdvice(name string) string { return "; to run without it, add --ignore-setting " + name }

// NoEffect records that something which the user set has no effect. The job's result must be the same without it.
func (t *Translator) NoEffect(what, why string) {
	if t.noEffect == nil {
		t.noEffect = map[string][]string{}
	}
	if !slices.Contains(t.noEffect[why], what) {
		t.noEffect[why] = append(t.noEffect[why], what)
	}
}

// Warnings returns an event for each reason that was given to NoEffect.
func (t *Translator) Warnings() []launcher.Event {
	var events []launcher.Event
	for _, why := range slices.Sorted(maps.Keys(t.noEffect)) {
		events = append(events, launcher.SettingsIgnored{Settings: t.noEffect[why], Reason: why})
	}
	return events
}

// Advice says what to use in place of a flag of srun, DeepSpeed or a similar launcher. It returns "" for any other name.
func Advice(flag string) string {
	a, _, _ := unknownFlags.find(flag, "")
	return a.refusal
}
