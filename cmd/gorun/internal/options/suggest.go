package options

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/foreign"
)

// unknownFlag returns the error for a flag that the command lacks, with the best advice that there is.
func (p *parser) unknownFlag(typed, name string) error {
	name = strings.ReplaceAll(name, "_", "-")
	if advice := foreign.Advice(name); advice != "" {
		return fmt.Errorf("unknown flag %s; %s", typed, advice)
	}
	isMain := p.Command.Name == ""
	for _, c := range p.cli.Subcommands {
		if isMain && p.flags.Find(name) == nil && newParser(p.cli, c).flags.Find(name) != nil {
			return fmt.Errorf("%s is a flag of \"gorun %s\", and that word must come first", typed, c.Name)
		}
	}
	command := strings.TrimSpace("gorun " + p.Command.Name)
	if guess := nearest(name, p.flags.Names()); guess != "" {
		return fmt.Errorf("unknown flag %.80s; the nearest is --%s (see %s --help)", typed, guess, command)
	}
	if isMain {
		return fmt.Errorf("unknown flag %.80s; a program's own flags go after its name, and gorun --help-all lists gorun's", typed)
	}
	return fmt.Errorf("unknown flag %.80s; see %s --help-all", typed, command)
}

// nearest returns the candidate that is the fewest edits from word, or "" if none is much like it.
// Completing a word counts as one edit.
func nearest(word string, candidates []string) string {
	const longest = 64
	word = strings.ToLower(word[:min(len(word), longest)])
	cost := func(candidate string) int {
		if len(word) > 2 && word != candidate && strings.HasPrefix(candidate, word) {
			return 1
		}
		return editDistance(word, candidate)
	}
	best := slices.MinFunc(candidates, func(a, b string) int { return cost(a) - cost(b) })
	if cost(best) > max(len(word)/3, 1) {
		return ""
	}
	return best
}

// editDistance returns the Levenshtein distance.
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
