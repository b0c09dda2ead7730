package main

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/BurntSushi/toml"

	"github.com/gorun-hpc/gorun/internal/textfile"
)

// siteDefaults may be changed when gorun is linked.
var siteDefaults = "/etc/gorun/config.toml"

const configVariable = "GORUN_CONFIG"

func keyOf(flag string) string { return strings.ReplaceAll(flag, "-", "_") }

// readDefaults returns the settings of each file of saved defaults, the strongest first.
func (p *parser) readDefaults() ([][]setting, error) {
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
	var files [][]setting
	for _, path := range slices.Backward(paths) {
		text, err := load(p.inv, path, read)
		if err != nil {
			return nil, fmt.Errorf("%w%s", err, advice)
		}
		settings, err := parseDefaults(text, path)
		if err != nil {
			return nil, err
		}
		files = append(files, settings)
	}
	return files, nil
}

func parseDefaults(text, path string) ([]setting, error) {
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
	var settings []setting
	for i, key := range meta.Keys() {
		origin := path
		if len(lines) == len(meta.Keys()) {
			origin = fmt.Sprintf("%s:%d", path, lines[i])
		}
		more, err := savedSettings(key, values[key[0]], origin)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", origin, err)
		}
		settings = append(settings, more...)
	}
	return settings, nil
}

func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := textfile.Read(file)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// readOptionalText takes a missing file for an empty one. So it does a file in somebody else's home, as HOME may be after su.
func readOptionalText(path string) (string, error) {
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, fs.ErrPermission) {
		return "", nil
	}
	return readText(path)
}

// savedSettings returns the flags that one key stands for. value is that of the key's first part.
func savedSettings(key toml.Key, value any, origin string) ([]setting, error) {
	o, err := savedOption(key[0])
	if err != nil {
		return nil, err
	}
	items, prefix := []any{value}, ""
	switch value := value.(type) {
	case map[string]any:
		if o.name != "export" && !strings.Contains(o.value, " ") {
			return nil, fmt.Errorf("%s cannot be a table; only env, export and mca can", key[0])
		}
		if len(key) == 1 { // its own keys follow
			return nil, nil
		}
		items, prefix = []any{value[key[1]]}, key[1]+"="
	case []any:
		if items = value; !slices.Contains(addUp, o.name) && !slices.Contains([]string{"host", "iface", "genvlist"}, o.name) {
			return nil, fmt.Errorf("%s takes one value, not a list", key[0])
		}
	}
	var settings []setting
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
		if home, err := os.UserHomeDir(); err == nil && o.takesPath() && o.name != "agent" && strings.HasPrefix(text, "~/") {
			text = home + text[1:] // as a shell would have; an agent's is each host's home
		}
		settings = append(settings, setting{name: o.name, value: text, origin: origin})
	}
	return settings, nil
}

// savedOption returns the flag that a key names.
func savedOption(key string) (flagSpec, error) {
	known := map[string]flagSpec{}
	for _, group := range newInvocation().flagGroups() {
		for _, o := range group.options {
			for _, name := range append([]string{o.name}, o.aliases...) {
				known[keyOf(name)] = o
			}
		}
	}
	o, found := known[keyOf(key)]
	switch {
	case o.name == "app":
		return o, fmt.Errorf("%s names programs, so it cannot be a default", key)
	case slices.ContainsFunc(newInvocation().torchrunOptions(), func(t flagSpec) bool { return t.name == o.name }):
		return o, fmt.Errorf("%s is torchrun's, and would make every job one of torchrun's; save gorun's own key, such as ntasks_per_node, output_dir or tag_output", key)
	case found:
		return o, nil
	}
	if guess := nearest(keyOf(key), slices.Sorted(maps.Keys(known))); guess != "" {
		return o, fmt.Errorf("unknown key %.60q; the nearest is %s", key, guess)
	}
	return o, fmt.Errorf("unknown key %.60q; the keys are the long flags of gorun --help-all, with _ for -, and need no [section]", key)
}
