package sshconfig

import (
	"path"
	"strings"
)

// A verdict says whether a block applies. Several conditions give the least of their verdicts.
type verdict int

const (
	no    verdict = iota
	maybe         // only OpenSSH can tell, as for "Match exec"
	yes
)

// applies judges a Host or Match line, given the settings found so far. The final pass goes by HostName.
func (t *Target) applies(condition line, final bool) verdict {
	if condition.key == "host" {
		name := t.Alias
		if final {
			name = t.HostName()
		}
		return verdictOf(matchList(condition.args, name))
	}
	result := yes
	for args := condition.args; len(args) > 0; args = args[1:] {
		criterion, negated := strings.CutPrefix(strings.ToLower(args[0]), "!")
		criterion, value, inline := strings.Cut(criterion, "=")
		var holds bool
		switch criterion {
		case "all":
			holds = true
		case "final", "canonical":
			holds = final
		default:
			if !inline && len(args) > 1 {
				args = args[1:]
				value = args[0]
			}
			subject, known := t.subject(criterion)
			if !known {
				result = min(result, maybe)
				continue
			}
			if strings.HasSuffix(criterion, "host") {
				value, subject = strings.ToLower(value), strings.ToLower(subject)
			}
			holds = matchList(strings.Split(value, ","), subject)
		}
		result = min(result, verdictOf(holds != negated))
	}
	return result
}

// subject returns what a criterion of Match compares its patterns with.
func (t *Target) subject(criterion string) (subject string, known bool) {
	switch criterion {
	case "host":
		return t.HostName(), true
	case "originalhost":
		return t.Alias, true
	case "user":
		return t.User(), true
	case "localuser":
		return t.config.User, true
	}
	return "", false
}

func verdictOf(holds bool) verdict {
	if holds {
		return yes
	}
	return no
}

// matchList reports whether name fits one of the patterns, and none of those that start with "!".
func matchList(patterns []string, name string) bool {
	found := false
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if match(pattern, name) {
			if negated {
				return false
			}
			found = true
		}
	}
	return found
}

// match knows only * and ?. To ssh, backslashes, brackets and slashes are ordinary characters, so they are hidden from path.Match.
func match(pattern, name string) bool {
	pattern = strings.ReplaceAll(strings.ReplaceAll(pattern, `\`, `\\`), "[", `\[`)
	matched, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(name, "/", "\x00"))
	return matched
}
