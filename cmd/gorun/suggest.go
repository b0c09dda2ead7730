package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// counterparts says what to use for other launchers' flags that gorun leaves out. Keys have dashes for underscores.
var counterparts = map[string]string{
	"rankfile":          "--mapping FILE",
	"rf":                "--mapping FILE",
	"cpu-set":           "cpus in a --mapping file, or taskset before gorun",
	"cpu-list":          "cpus in a --mapping file, or taskset before gorun",
	"rank-by":           "--map-by",
	"bynode":            "--map-by node",
	"byslot":            "--map-by slot",
	"pernode":           "-N 1",
	"bind-to-core":      "--bind-to core",
	"bind-to-socket":    "--bind-to socket",
	"bind-to-none":      "--bind-to none",
	"use-hwthread-cpus": "slots=N, or --oversubscribe",
	"display":           "--print-map",
	"output":            "--tag-output, --timestamp-output or --output-dir",
	"genvlist":          "--no-forward-env with -x",
	"envlist":           "--no-forward-env with -x",
	"preload-binary":    "--stage",
	"preload-files":     "--stage",
	"bootstrap":         "--launcher",
	"nproc-per-node":    "--torch -N",
	"nnodes":            "--hostfile or --host, and run gorun once",
}

func (p *parser) unknownFlag(typed, name string) error {
	name = strings.ReplaceAll(name, "_", "-")
	if advice := counterparts[name]; advice != "" {
		return fmt.Errorf("unknown flag %s; use %s", typed, advice)
	}
	names := slices.Sorted(maps.Keys(p.aliases))
	p.flags.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	for _, c := range commands {
		if owner := c.newParser(); p.flags.Name() == "" && owner.find(name) != nil && p.find(name) == nil {
			return fmt.Errorf("%s is a flag of \"gorun %s\", and that word must come first", typed, c.name)
		}
	}
	return fmt.Errorf("unknown flag %.80s; the nearest is --%s (see %s --help)",
		typed, nearest(name, names), strings.TrimSpace("gorun "+p.flags.Name()))
}

// nearest returns the candidate that is the fewest edits from word. Completing a word counts as one edit.
func nearest(word string, candidates []string) string {
	const longest = 64
	word = strings.ToLower(word[:min(len(word), longest)])
	cost := func(candidate string) int {
		if len(word) > 2 && word != candidate && strings.HasPrefix(candidate, word) {
			return 1
		}
		return editDistance(word, candidate)
	}
	return slices.MinFunc(candidates, func(a, b string) int { return cost(a) - cost(b) })
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
