package environ

import (
	"slices"
	"strings"
	"unicode"
)

// containerPrefixes mark the variables that Apptainer and Singularity pass into a container whatever else they drop.
var containerPrefixes = []string{"APPTAINERENV_", "SINGULARITYENV_"}

// An Isolation says what a container of Apptainer or Singularity does not share with its host.
type Isolation int

// Each of these includes the one before it.
const (
	NotIsolated     Isolation = iota // it inherits the environment, which a script may have changed for it on purpose
	OwnEnvironment                   // as with --cleanenv
	OwnSharedMemory                  // as with --containall
)

// ContainerIsolation guesses the isolation of the containers that a command or a shell script starts.
func (e Env) ContainerIsolation(script string) Isolation {
	isRuntime := func(text string) bool {
		return strings.Contains(text, "apptainer") || strings.Contains(text, "singularity")
	}
	if !isRuntime(script) && !strings.Contains(script, ".sif") {
		return NotIsolated
	}
	words := strings.FieldsFunc(script, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`"'=();`, r) })
	has := func(option string) bool {
		return slices.Contains(words, "--"+option) || slices.ContainsFunc([]string{"APPTAINER_", "SINGULARITY_"}, func(prefix string) bool {
			name := prefix + strings.ToUpper(option)
			return slices.Contains(words, name) || !slices.Contains([]string{"", "0", "false"}, e.Get(name))
		})
	}
	short, beforeImage := "", false
	for _, word := range words {
		beforeImage = (beforeImage || isRuntime(word)) && !strings.HasSuffix(word, ".sif") && !strings.Contains(word, "://")
		if letters, isFlag := strings.CutPrefix(word, "-"); isFlag && beforeImage && strings.TrimFunc(letters, unicode.IsLetter) == "" {
			short += letters
		}
	}
	switch {
	case has("containall") || has("compat") || strings.Contains(short, "C"):
		return OwnSharedMemory
	case has("cleanenv") || strings.Contains(short, "e"):
		return OwnEnvironment
	}
	return NotIsolated
}

// ForContainer returns the variables that carry entries into an isolated container. One that the user has set in this
// environment stays, unless it would give all ranks the same number or GPUs.
func (e Env) ForContainer(isolation Isolation, entries []string) (carriers []string) {
	if isolation == OwnSharedMemory { // MPICH would wait for ever for its neighbours to appear in /dev/shm
		entries = append(slices.Clip(entries), "MPIR_CVAR_NOLOCAL=1")
	}
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		isUsers := slices.ContainsFunc(containerPrefixes, func(prefix string) bool { return e[prefix+name] != "" })
		if isUsers && !isProcessBound(name) && !slices.Contains(Visibility, name) {
			continue
		}
		// Apptainer has a shell evaluate these values. Only those that repeat the command line can have such characters.
		if strings.ContainsAny(value, "$`\\\"\n") {
			continue
		}
		for _, prefix := range containerPrefixes {
			carriers = append(carriers, prefix+entry)
		}
	}
	return carriers
}
