package foreign

import (
	"slices"
	"strings"
)

// These let the external tests, which can import package options, look into the tables.

func HasMCARule(key string) bool {
	_, _, found := launcherMCAKeys.find(key, "x")
	return found
}

func HasVariableRule(name string) bool {
	_, _, found := launcherVariables.find(name, "x")
	return found
}

// TargetFlags returns the names of the flags to which rules translate.
func TargetFlags() (names []string) {
	for _, r := range slices.Concat(mpirunFlags, launcherMCAKeys, launcherVariables) {
		if r.action.flag != "" {
			names = append(names, r.action.setting("", "").Name)
		}
	}
	return names
}

func MpirunFlagNames() []string  { return mpirunFlags.names() }
func UnknownFlagNames() []string { return unknownFlags.names() }

func (rs rules) names() (names []string) {
	for _, r := range rs {
		for pattern := range strings.FieldsSeq(r.names) {
			name, _, _ := strings.Cut(pattern, "=")
			names = append(names, name)
		}
	}
	return names
}
