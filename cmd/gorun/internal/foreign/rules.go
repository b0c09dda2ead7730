package foreign

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
)

// An action is what gorun does with another launcher's flag, MCA key or variable. At most one of the strings is set.
type action struct {
	flag    string // translate it to this flag of gorun's, as "name" or "name=value", where $ stands for the given value
	warning string // accept it with this explanation, which is allowed only if the job's result is the same without it
	refusal string // refuse it, with this advice

	onlyForLogins bool // the setting is about reaching other hosts, so it means nothing to a job on this machine alone
}

// noop accepts a setting in silence, because gorun behaves that way anyway or reads the setting elsewhere.
var noop action

func useFlag(flag string) action  { return action{flag: flag} }
func warn(why string) action      { return action{warning: why} }
func refuse(advice string) action { return action{refusal: advice} }

// forLogins limits a warning or a refusal to commands that log in to other hosts.
func (a action) forLogins() action {
	a.onlyForLogins = true
	return a
}

// setting returns gorun's flag for a value. The action must have a flag.
func (a action) setting(value, origin string) flags.Setting {
	name, template, _ := strings.Cut(a.flag, "=")
	return flags.Setting{Name: name, Value: strings.ReplaceAll(cmp.Or(template, "true"), "$", value), Origin: origin}
}

// A rule gives the action for some names. NAME=VALUE matches only that value, and a final * stands for any ending.
// A VALUE is written in lower case and without spaces, and a program is written without its directory.
type rule struct {
	names  string // separated by spaces
	values int    // for flags, how many words follow
	action action
}

// In a table of rules, the first that matches counts.
type rules []rule

// arity returns how many words follow a flag, if it has a rule.
func (rs rules) arity(flag string) (values int, known bool) {
	namesFlag := func(pattern string) bool { return pattern == flag || strings.HasPrefix(pattern, flag+"=") }
	for _, r := range rs {
		if slices.ContainsFunc(strings.Fields(r.names), namesFlag) {
			return r.values, true
		}
	}
	return 0, false
}

// find returns the action for a setting, and what $ stands for: the value, or the part of it that a * matched.
func (rs rules) find(name, value string) (a action, matched string, found bool) {
	for _, r := range rs {
		for pattern := range strings.FieldsSeq(r.names) {
			wantName, wantValue, byValue := strings.Cut(pattern, "=")
			prefix, isWildcard := strings.CutSuffix(wantValue, "*")
			switch {
			case !flags.NameMatches(wantName, name):
			case !byValue, normalValue(value) == wantValue:
				return r.action, value, true
			case isWildcard && strings.HasPrefix(strings.ToLower(value), prefix):
				return r.action, value[len(prefix):], true
			}
		}
	}
	return noop, "", false
}

// isSwitch reports whether a name, when turned on or off, stands for a flag that takes nothing from the value.
func (rs rules) isSwitch(name string) bool {
	return slices.ContainsFunc([]string{"1", "0"}, func(value string) bool {
		a, _, _ := rs.find(name, value)
		return a.flag != "" && !strings.Contains(a.flag, "$")
	})
}

// normalValue returns a value in the form that rules use.
func normalValue(value string) string {
	if filepath.IsAbs(value) && !strings.Contains(value, " ") {
		value = filepath.Base(value)
	}
	return boolAsDigit(strings.ReplaceAll(value, " ", ""))
}

// boolAsDigit returns 1 and 0 for other launchers' words for yes and no. It returns a number in its
// shortest form, and any other value in lower case.
func boolAsDigit(value string) string {
	if n, err := strconv.Atoi(value); err == nil {
		return strconv.Itoa(n)
	}
	value = strings.ToLower(value)
	switch value {
	case "true", "t", "yes", "y", "on", "enabled":
		return "1"
	case "false", "f", "no", "n", "off", "disabled":
		return "0"
	}
	return value
}
