package code

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// maxHydraGroups is how many of an application's config directories are searched.
const maxHydraGroups = 100

var (
	hydraMain = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?m)^[ \t]*@hydra\.main\(([^)]*)\)`)
	})
	hydraConfigPath = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`config_path\s*=\s*["']([^"']+)["']`) })
	// hydraDefaults captures the list of the other configs that a config is composed of.
	hydraDefaults = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^defaults:(.*\n(?:[ \t\r#-].*\n|\n)*)`) })
	yamlComment   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`#.*`) })

	// perHostGroups are the config groups that projects keep for each machine's own settings.
	perHostGroups = strings.Fields("local host machine node")
)

// hydraArguments returns the arguments of the decorator that makes Python source an application of Hydra, the
// configuration framework. It returns "" if there is none.
func hydraArguments(source string) string {
	if !strings.Contains(source, "@hydra.main(") {
		return ""
	}
	if match := hydraMain().FindStringSubmatch(source); match != nil {
		return strings.Clone(match[1])
	}
	return ""
}

// addHydraConfigs adds the configs that a Hydra application may be composed of. It does not parse YAML. A config counts if
// its name and that of its group are among the words of the decorator, the command line or another config's defaults.
func (s *moduleSearch) addHydraConfigs(script, arguments string, from *place) {
	if arguments == "" {
		return
	}
	match := hydraConfigPath().FindStringSubmatch(arguments)
	if match == nil {
		return
	}
	dir, _ := filepath.Split(script)
	top := joinDir(strings.TrimSuffix(dir, "/"), strings.TrimSuffix(match[1], "/")) + "/"
	groups, isRead := []string{strings.TrimPrefix(top, "./")}, map[string]bool{}
	words := configWords(strings.Replace(arguments, match[0], "", 1) + " " + strings.Join(s.command.Args, " "))
	for searched := 0; searched < len(words); { // each config may bring words that apply to the earlier groups too
		searched = len(words)
		for i := 0; i < len(groups); i++ {
			for _, word := range words[:searched] {
				group, config := groups[i]+word+"/", groups[i]+word+".yaml"
				if len(groups) < maxHydraGroups && !slices.Contains(perHostGroups, word) && s.hasDir(group) && !slices.Contains(groups, group) {
					groups = append(groups, group)
				}
				if !isRead[config] && s.addFile(config, from) {
					isRead[config] = true
					for _, defaults := range hydraDefaults().FindAllStringSubmatch(s.command.readSource(config)+"\n", 1) {
						words = append(words, configWords(yamlComment().ReplaceAllString(defaults[1], ""))...)
					}
				}
			}
		}
	}
}

// configWords returns the words of a text that could be the names of configs or of groups.
func configWords(text string) (words []string) {
	isSeparator := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_.-", r)
	}
	for word := range strings.FieldsFuncSeq(text, isSeparator) {
		if !strings.HasPrefix(word, ".") && !strings.HasPrefix(word, "-") {
			words = append(words, strings.TrimSuffix(word, ".yaml"))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(words)))
}
