package environ

import (
	_ "embed"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// A container of Apptainer or Singularity may drop its caller's environment, as with --cleanenv. A rank in it would then
// be a job of one, and see every GPU. The runtimes have two ways to pass a variable on regardless:
//
//   - An environment file is evaluated when the container starts, so it follows whatever the rank's scripts have changed
//     or unset by then. Every rank gets one, but a user's own file replaces it.
//   - A copy, such as APPTAINERENV_RANK, always gets through. But it would override a script's later change even in a
//     container that drops nothing, so ranks get copies only if their scripts show that the file will not do.

// ContainerFile is the text of the environment file.
//
//go:embed container.sh
var ContainerFile []byte

// ContainerFileName is the name under which hosts keep ContainerFile. Its number must change when the text does.
const ContainerFileName = "container-env-1.sh"

var (
	copyPrefixes  = []string{"APPTAINERENV_", "SINGULARITYENV_"}
	fileVariables = []string{"APPTAINER_ENV_FILE", "SINGULARITY_ENV_FILE"}
)

// UseContainerFile makes containers read ContainerFile at path, unless the user has named a file, or the script is about
// to name one that gorun's would override. The path may be empty, if the host could not keep the file.
func (e Env) UseContainerFile(path, script string) {
	for _, name := range fileVariables {
		if filepath.Base(e.Get(name)) == ContainerFileName { // an outer gorun's, which may be on another host
			delete(e, name)
		}
	}
	isUsable := path != "" && !strings.ContainsAny(path, `,"`) // the runtimes read the variable as a line of CSV
	isNamed := slices.ContainsFunc(fileVariables, func(name string) bool { return e.Get(name) != "" })
	if isUsable && !isNamed && !strings.Contains(script, "SINGULARITY_ENV_FILE=") {
		for _, name := range fileVariables {
			e.Set(name + "=" + path)
		}
	}
}

// NeedsCopies guesses whether a script starts a container that drops its environment and does not read ContainerFile.
func (e Env) NeedsCopies(script string) bool {
	readsFile := filepath.Base(e.Get(fileVariables[0])) == ContainerFileName &&
		!strings.Contains(script, "--env-file") && !strings.Contains(script, "_ENV_FILE")
	return !readsFile && e.startsCleanContainer(script)
}

func (e Env) startsCleanContainer(script string) bool {
	isRuntime := func(text string) bool {
		return strings.Contains(text, "apptainer") || strings.Contains(text, "singularity")
	}
	if !isRuntime(script) && !strings.Contains(script, ".sif") {
		return false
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
	return has("cleanenv") || has("containall") || has("compat") || strings.ContainsAny(short, "eC")
}

// ForContainers returns the entries that carry some of a rank's variables into its containers. e is its program's
// environment, and rank has what differs from that. A copy that the user has set stays, unless it would give all ranks
// the same number or GPUs.
func (e Env) ForContainers(rank Env, names []string, withCopies bool) []string {
	entries := []string{"GORUN_CONTAINER_VARIABLES=" + strings.Join(names, " ")}
	for _, name := range names {
		isUsers := slices.ContainsFunc(copyPrefixes, func(prefix string) bool { return e[prefix+name] != "" })
		isNeeded := withCopies
		if isUsers {
			isNeeded = isProcessBound(name) || slices.Contains(Visibility, name)
		}
		// The runtimes evaluate these values. Only those that repeat the command line can have such characters.
		if isNeeded && !strings.ContainsAny(rank.Get(name), "$`\\\"\n") {
			for _, prefix := range copyPrefixes {
				entries = append(entries, prefix+rank[name])
			}
		}
	}
	return entries
}

// Names returns the names of NAME=VALUE entries.
func Names(entries []string) []string {
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i], _, _ = strings.Cut(entry, "=")
	}
	return names
}
