package code

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// A history is what the commands of a shell, and of the scripts that it runs, may have written so far.
// Its paths come from keyOf.
type history struct {
	written map[string]bool // files and directories
	// results is like written, for what programs are told to write. It may hold settings, but is assumed to hold no code.
	results map[string]bool
	named   map[string]bool // the programs' other arguments, each of which may be settings that they write
	scripts []Word          // the programs themselves
}

func newHistory() *history {
	return &history{written: map[string]bool{}, results: map[string]bool{}, named: map[string]bool{}}
}

// keyOf returns the path under which a history has a word's file.
func keyOf(name string) string { return filepath.Clean(fromStart(name)) }

// key is like keyOf, for a name in the current command.
func (s *shell) key(name string) string { return keyOf(s.join(name)) }

// noteCommand adds a real command, with its words, to the shell's history.
func (s *shell) noteCommand(args []string, words []Word) {
	for i := range args {
		if option, value := optionAndValue(args, i); isOutputOption(option) {
			s.past.results[s.key(value)] = true
		}
	}
	if name := filepath.Base(args[0]); isChore(name) || name == "sed" || slices.Contains(textTools, name) {
		return // outputsOf knows what these write
	}
	for _, piece := range pieces(args) {
		s.past.named[s.key(piece)] = true
	}
	for _, word := range words {
		isKnown := slices.ContainsFunc(s.past.scripts, func(other Word) bool { return other.Name == word.Name })
		if !isKnown && !word.IsSettings() && word.role != argument && !isRunner(word.Name) {
			s.past.scripts = append(s.past.scripts, word)
		}
	}
}

// mayHaveWritten reports whether the commands so far may have written a word's file, as far as their arguments show.
func (h *history) mayHaveWritten(word Word) bool {
	path := keyOf(word.Name)
	return isAmong(h.written, path) || word.IsSettings() && (h.named[path] || isAmong(h.results, path))
}

// isAmong reports whether a file, or a directory above it, is one of some paths.
func isAmong(paths map[string]bool, path string) bool {
	for !paths[path] && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return paths[path]
}

// showsToBeOutput reports whether an earlier word is likely to be where w's file is written, as in `gen a.yaml; fit --config a.yaml`.
func (w Word) showsToBeOutput(earlier Word) bool {
	return w.Name == earlier.Name && hasTerm(w.option, settingsTerms) && !hasTerm(earlier.option, settingsTerms)
}

// scriptsMayWrite reports whether the job's scripts may write a file of settings: an earlier command's script has its
// name, or the Python script that is given the file opens that argument for writing.
func (c Command) scriptsMayWrite(word Word) bool {
	sourceOf := func(script Word) string {
		if name := c.locate(script).Name; c.isFile(name) { // reading a pipe would take the script from its rank
			return c.readSource(name)
		}
		return ""
	}
	hasName := func(script Word) bool { return strings.Contains(sourceOf(script), filepath.Base(word.Name)) }
	if slices.ContainsFunc(word.earlier, hasName) {
		return true
	}
	source := strings.NewReplacer(" ", "", "'", `"`, "mode=", "").Replace(sourceOf(Word{Name: word.reader}))
	attribute := strings.ReplaceAll(strings.TrimLeft(word.option, "-"), "-", "_")
	for _, file := range []string{"args." + attribute, fmt.Sprintf("sys.argv[%d]", word.position)} {
		for _, write := range []string{`open(%s,"w`, `open(%s,"a`, `open(%s,"r+`, `Path(%s).write_`} {
			if strings.Contains(source, fmt.Sprintf(write, file)) {
				return true
			}
		}
	}
	return false
}
