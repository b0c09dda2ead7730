package options

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"

	"github.com/BurntSushi/toml"

	"github.com/gorun-hpc/gorun/internal/textfile"
)

const configVariable = "GORUN_CONFIG"

// keyOf returns the key by which a file of saved defaults names a flag.
func keyOf(flag string) string { return strings.ReplaceAll(flag, "-", "_") }

// readDefaults returns the settings of each file of saved defaults, the strongest first.
func readDefaults(files *Files, siteDefaults string) ([][]flags.Setting, error) {
	named, isNamed := os.LookupEnv(configVariable)
	paths := filepath.SplitList(named)
	if !isNamed {
		paths = []string{siteDefaults}
		if dir, err := os.UserConfigDir(); err == nil {
			paths = append(paths, filepath.Join(dir, "gorun", "config.toml"))
		}
	}
	read, advice := readOptionalText, "; to read other saved defaults, or none, set $"+configVariable
	if isNamed {
		read, advice = readText, " (named by $"+configVariable+")"
	}
	var saved [][]flags.Setting
	for _, path := range slices.Backward(paths) {
		text, err := load(files, path, read)
		if err != nil {
			return nil, fmt.Errorf("%w%s", err, advice)
		}
		settings, err := parseDefaults(text, path)
		if err != nil {
			return nil, err
		}
		saved = append(saved, settings)
	}
	return saved, nil
}

func parseDefaults(text, path string) ([]flags.Setting, error) {
	if text == "" {
		return nil, nil
	}
	lines, err := textfile.KeyLines(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var values map[string]any
	meta, err := toml.Decode(text, &values)
	if err != nil {
		return nil, fmt.Errorf("%s: %s", path, strings.TrimPrefix(err.Error(), "toml: "))
	}
	known := flagsByKey()
	var settings []flags.Setting
	for i, key := range meta.Keys() {
		origin := path
		if len(lines) == len(meta.Keys()) {
			origin = fmt.Sprintf("%s:%d", path, lines[i])
		}
		more, err := savedSettings(known, key, values[key[0]], origin)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", origin, err)
		}
		settings = append(settings, more...)
	}
	return settings, nil
}

// savedSettings returns the settings for one key. For a key in a table, value is the whole table.
func savedSettings(known map[string]flags.Flag, key toml.Key, value any, origin string) ([]flags.Setting, error) {
	f, err := savedFlag(known, key[0])
	if err != nil {
		return nil, err
	}
	items, prefix := []any{value}, ""
	switch value := value.(type) {
	case map[string]any:
		if f.Name != "export" && !f.TakesPair() {
			return nil, fmt.Errorf("%s cannot be a table; only env, export and mca can", key[0])
		}
		if len(key) == 1 { // this is the table's header, and its keys come next
			return nil, nil
		}
		items, prefix = []any{value[key[1]]}, key[1]+"="
	case []any:
		items = value
		if !f.Accumulates && !f.Repeatable {
			return nil, fmt.Errorf("%s takes one value, not a list", key[0])
		}
	}
	var settings []flags.Setting
	for _, item := range items {
		switch item.(type) {
		case string, bool, int64, float64:
		default:
			return nil, fmt.Errorf("%s: want a string, a number, true or false", key)
		}
		text := prefix + fmt.Sprint(item)
		if text == "" {
			return nil, fmt.Errorf("%s: the value is empty", key)
		}
		// Expand ~ as a shell would have. In --agent it means each host's home, so there it stays.
		if home, err := os.UserHomeDir(); err == nil && f.TakesPath() && f.Name != "agent" && strings.HasPrefix(text, "~/") {
			text = home + text[1:]
		}
		settings = append(settings, flags.Setting{Name: f.Name, Value: text, Origin: origin})
	}
	return settings, nil
}

// flagsByKey returns the shared flags, by the keys of their names and aliases.
func flagsByKey() map[string]flags.Flag {
	known := map[string]flags.Flag{}
	for _, group := range (Command{Shared: AllFlags}).SharedGroups() {
		for _, f := range group.Flags {
			for _, name := range append([]string{f.Name}, f.Aliases...) {
				known[keyOf(name)] = f
			}
		}
	}
	return known
}

// savedFlag returns the flag that a key names, if that flag may be saved.
func savedFlag(known map[string]flags.Flag, key string) (flags.Flag, error) {
	f, found := known[keyOf(key)]
	switch {
	case f.Name == "app":
		return f, fmt.Errorf("%s names programs, so it cannot be a default", key)
	case slices.ContainsFunc(newValues().torchrun.Flags(), func(t flags.Flag) bool { return t.Name == f.Name }):
		return f, fmt.Errorf("%s is torchrun's, and would make every job one of torchrun's; "+
			"save gorun's own key, such as ntasks_per_node, output_dir or tag_output", key)
	case found:
		return f, nil
	}
	if guess := nearest(keyOf(key), slices.Sorted(maps.Keys(known))); guess != "" {
		return f, fmt.Errorf("unknown key %.60q; the nearest is %s", key, guess)
	}
	return f, fmt.Errorf("unknown key %.60q; the keys are the long flags of gorun --help-all, with _ for -, and need no [section]", key)
}
