package code

import (
	"regexp"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// VariablesRead returns those of some variables that a job's commands, scripts or modules seem to read: the names that
// stand after a dollar sign, or alone in quotes. files describes this host's copies.
func VariablesRead(names []string, programs []wire.Program, files wire.Code) (read []string) {
	uses := regexp.MustCompile(`\$\{?(\w+)|["'](\w+)["']`)
	search := func(text string) {
		if !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(text, name) }) {
			return
		}
		for _, use := range uses.FindAllStringSubmatch(text, -1) {
			if name := use[1] + use[2]; slices.Contains(names, name) {
				read = append(read, name)
			}
		}
	}
	for _, p := range programs {
		search(strings.Join(p.Args, " "))
	}
	for _, file := range slices.Concat(files.Files, files.Modules) {
		if file.Path != "" {
			search(readStart(file.Path, maxSource))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(read)))
}
