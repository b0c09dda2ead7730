package code

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// nearModules is about how many of a script's modules Text reads. Reading all of a large project would slow every launch.
const nearModules = 20

// Text returns a command's words, followed by the text of the scripts that it runs, directly or through shell scripts.
// Only on a host that has Apptainer or Singularity does it add the nearest imports, since a module may start a container.
// program is the path of the command's own program.
func (c Command) Text(program string) string {
	search := c.newSearch()
	search.importLimit = sync.OnceValue(func() int {
		if c.isInPath("apptainer") || c.isInPath("singularity") {
			return nearModules
		}
		return 0
	})
	for _, word := range append(Words(c.Args), Word{Name: program}) {
		word = c.locate(word)
		if c.isFile(word.Name) && (c.isShellScript(word) || c.isPython(word)) {
			search.addScript(word)
		}
	}
	parts := []string{strings.Join(c.Args, " ")}
	for _, name := range search.found {
		if !strings.HasPrefix(firstLine(c.path(name)), elfMagic) {
			parts = append(parts, c.readSource(name))
		}
	}
	return strings.Join(parts, "\n")
}

// ownAddress matches an assignment to MASTER_PORT in Python or a shell, and an init_method such as tcp://host:port.
var ownAddress = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`MASTER_PORT(?:["']\]\s*=[^=]|["']\s*:|=)|tcp://`)
})

// ChoosesStoreAddress reports whether a command, its scripts or the project's modules that they import seem to choose
// the address of PyTorch's store themselves. Nobody but their rank 0 could then listen there.
func (c Command) ChoosesStoreAddress() bool {
	chooses := func(text string) bool {
		isWorthASearch := strings.Contains(text, "MASTER_PORT") || strings.Contains(text, "tcp://")
		return isWorthASearch && ownAddress().MatchString(text)
	}
	if slices.ContainsFunc(c.Args, chooses) {
		return true
	}
	for _, word := range Words(c.Args) {
		word = c.locate(word)
		if !c.isFile(word.Name) || !c.isPython(word) && !c.isShellScript(word) { // reading a pipe would take the script from its rank
			continue
		}
		inModule := func(m Module) bool { return chooses(c.readSource(m.Name)) }
		if chooses(c.readSource(word.Name)) || slices.ContainsFunc(c.newSearch().modulesOf(word), inModule) {
			return true
		}
	}
	return false
}
