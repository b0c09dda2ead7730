package code

import (
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

var (
	settingsExtensions = strings.Fields(".yaml .yml .toml .ini .cfg .conf .gin .jsonnet .json5 .jsonc .json")
	// machineDirs hold the settings of a host, and not those of a job.
	machineDirs = []string{"/etc/", "/var/", "/run/", "/usr/"}

	// The name of an option or a file shows its purpose by a word that starts with one of these. A dot ends the word.
	settingsTerms = strings.Fields("conf. confs. config cfg setting param hparam hyperparam args. option recipe deepspeed")
	outputTerms   = strings.Fields("out dest dst. save dump write export log. logs. logfile report result metric stats. state. summary")
	perHostTerms  = strings.Fields("data input shard manifest host node machine local")
	// activationTerms are in the paths of the files that a shell sources to activate an environment.
	activationTerms = strings.Fields("activate venv conda profile. setvars spack")
)

// settingsWord returns the file of settings that a program's argument names, as in a.yaml or --config=a.yaml.
// It reports false for what looks like an output or like a host's own data, since those rightly differ between hosts.
func settingsWord(args []string, i int) (_ Word, ok bool) {
	option, name := optionAndValue(args, i)
	extension := filepath.Ext(name)
	isMachines := slices.ContainsFunc(machineDirs, func(dir string) bool { return strings.HasPrefix(name, dir) })
	dir, file := filepath.Split(strings.TrimSuffix(name, extension))
	// A variable in the file's own name, as in conf/$HOSTNAME.yaml, may choose another file on each host.
	if !slices.Contains(settingsExtensions, extension) || isMachines || strings.Contains(file, "$") {
		return Word{}, false
	}
	nearNames := filepath.Base(dir) + "/" + file
	switch {
	case isOutputOption(option):
	case hasTerm(option, settingsTerms):
		ok = true
	case hasTerm(option, perHostTerms):
	case hasTerm(nearNames, settingsTerms):
		ok = true
	default: // most JSON files are data
		ok = extension != ".json" && !hasTerm(nearNames, outputTerms) && !hasTerm(nearNames, perHostTerms)
	}
	return Word{Name: name, Optional: true, role: settings, option: option, position: i + 1}, ok
}

// sourcedWord returns the project's file that a `source` command reads. It counts as settings.
// Hidden files, such as .bashrc and .env, and those that activate an environment are each host's own.
func (s *shell) sourcedWord(args []string) (_ Word, ok bool) {
	if len(args) < 2 || args[0] != "source" && args[0] != "." {
		return Word{}, false
	}
	word := s.place(Word{Name: args[1], Optional: true, role: settings})
	name := word.Name
	if dir := s.variables[scriptDir]; dir != "" {
		name = strings.TrimPrefix(name, dir+"/")
	}
	isHidden := slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return strings.HasPrefix(part, ".") && part != "." && part != ".."
	})
	return word, !isRooted(name) && !strings.Contains(name, "$") && !isHidden && !hasTerm(name, activationTerms) && !hasTerm(name, perHostTerms)
}

// hasKnownExtension reports whether a name ends like that of a script or a file of settings.
func hasKnownExtension(name string) bool {
	return isPythonFile(name) || slices.Contains(scriptExtensions, filepath.Ext(name)) || slices.Contains(settingsExtensions, filepath.Ext(name))
}

// optionAndValue returns the value in an argument, and the option that it seems to belong to, if any.
func optionAndValue(args []string, i int) (option, value string) {
	if option, value, isAttached := strings.Cut(args[i], "="); isAttached && !strings.Contains(option, "/") {
		return option, value
	}
	if i > 0 && strings.HasPrefix(args[i-1], "-") && !strings.Contains(args[i-1], "=") {
		return args[i-1], args[i]
	}
	return "", args[i]
}

func isOutputOption(option string) bool { return option == "-o" || hasTerm(option, outputTerms) }

// hasTerm reports whether a word in a name starts with one of the terms.
func hasTerm(name string, terms []string) bool {
	for word := range strings.FieldsFuncSeq(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) }) {
		if slices.ContainsFunc(terms, func(term string) bool { return strings.HasPrefix(word+".", term) }) {
			return true
		}
	}
	return false
}
