package main

import (
	"path/filepath"
	"slices"
	"strings"
)

// A fate is what gorun does with another launcher's flag, MCA key or variable. The zero value obeys it by doing
// nothing, as gorun behaves so anyway or reads it elsewhere.
type fate struct {
	flags   string // obeyed as these of gorun's own, each "name" or "name=value", with $ for the value given
	warning string // or accepted with this explanation, which is allowed only if the job's result is the same without it
	refusal string // or an error, with this advice
}

var alreadySo fate

func obeyedAs(flags string) fate { return fate{flags: flags} }
func warnedOf(why string) fate   { return fate{warning: why} }
func refused(advice string) fate { return fate{refusal: advice} }

// A rule gives a fate to some names. NAME=VALUE is for that value alone, and a final * stands for any ending.
// A VALUE is written in lower case and without spaces, and a program without its directory.
type rule struct {
	names  string // with spaces between
	values int    // how many words follow, if they are flags
	fate   fate
}

// The first of some rules that fits counts.
type rules []rule

// arity returns how many words follow a flag, if it has a rule.
func (rs rules) arity(flag string) (values int, known bool) {
	for _, r := range rs {
		if slices.ContainsFunc(strings.Fields(r.names), func(pattern string) bool { return strings.Split(pattern, "=")[0] == flag }) {
			return r.values, true
		}
	}
	return 0, false
}

// find returns a setting's fate, and what $ stands for: the value, or the part of it that a * matched.
func (rs rules) find(name, value string) (f fate, rest string, found bool) {
	for _, r := range rs {
		for pattern := range strings.FieldsSeq(r.names) {
			wantName, wantValue, byValue := strings.Cut(pattern, "=")
			start, open := strings.CutSuffix(wantValue, "*")
			switch {
			case !nameMatches(wantName, name):
			case !byValue, comparableValue(value) == wantValue:
				return r.fate, value, true
			case open && strings.HasPrefix(strings.ToLower(value), start):
				return r.fate, value[len(start):], true
			}
		}
	}
	return fate{}, "", false
}

// comparableValue returns a value as the rules write it.
func comparableValue(value string) string {
	if filepath.IsAbs(value) && !strings.Contains(value, " ") {
		value = filepath.Base(value)
	}
	return truthAsDigit(strings.ReplaceAll(value, " ", ""))
}

func nameMatches(pattern, name string) bool {
	prefix, open := strings.CutSuffix(pattern, "*")
	return name == pattern || open && strings.HasPrefix(name, prefix)
}

// truthAsDigit gives Open MPI's words for yes and no as 1 and 0, and others in lower case.
func truthAsDigit(value string) string {
	switch value = strings.ToLower(value); value {
	case "true", "t", "yes", "y", "enabled":
		return "1"
	case "false", "f", "no", "n", "disabled":
		return "0"
	}
	return value
}

// settings returns the flags of gorun's that obey a value.
func (f fate) settings(value, origin string) []setting {
	var settings []setting
	for flag := range strings.FieldsSeq(f.flags) {
		name, template, takesValue := strings.Cut(flag, "=")
		if !takesValue {
			template = "true"
		}
		settings = append(settings, setting{name: name, value: strings.ReplaceAll(template, "$", value), origin: origin})
	}
	return settings
}
