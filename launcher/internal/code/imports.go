package code

import (
	"regexp"
	"strings"
	"sync"
)

// importStatement captures the package after "from", if there is one, and the list after "import".
var importStatement = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\s*(?:from\b([\pL\pN_.\s]+?))?\bimport\b(.*)`)
})

// importedNames returns the dotted names that Python source imports. "from a import b" gives a.b, since b may be
// a module. The name of a relative import keeps its leading dots.
func importedNames(source string) (names []string) {
	for statement := range strings.SplitSeq(statementLines(source), "\n") {
		if !strings.Contains(statement, "import") {
			continue
		}
		match := importStatement().FindStringSubmatch(statement)
		if match == nil {
			continue
		}
		prefix := strings.Join(strings.Fields(match[1]), "")
		if prefix != "" && !strings.HasSuffix(prefix, ".") {
			prefix += "."
		}
		for item := range strings.SplitSeq(match[2], ",") {
			if words := strings.Fields(item); len(words) > 0 { // "as" and an alias may follow
				names = append(names, strings.Clone(prefix+words[0])) // a part of the source would keep all of it in memory
			}
		}
	}
	return names
}

// statementLines removes the comments and strings from Python source, and puts each import statement on a line of its own.
func statementLines(source string) string {
	source = strings.ReplaceAll(strings.TrimPrefix(source, "\ufeff"), "\r\n", "\n")
	var lines strings.Builder
	inList := false // between the parentheses of "from a import (b, c)"
	for source != "" {
		char, length := source[0], 1
		switch {
		case char == '#':
			comment, _, _ := strings.Cut(source, "\n")
			char, length = ' ', len(comment)
		case char == '"' || char == '\'':
			char, length = '"', stringLength(source)
		case strings.HasPrefix(source, "\\\n"):
			char, length = ' ', 2
		case char == '(' && strings.HasSuffix(strings.TrimRight(lines.String(), " \t"), "import"):
			char, inList = ' ', true
		case char == ')' && inList:
			char, inList = ' ', false
		case char == '\n' && inList:
			char = ' '
		case char == ';' || char == ':':
			char = '\n'
		}
		lines.WriteByte(char)
		source = source[length:]
	}
	return lines.String()
}

// stringLength returns the length of the string literal at the start of source, with its quotes.
func stringLength(source string) int {
	quote := source[:1]
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(source, triple) {
		quote = triple
	}
	for i := len(quote); i < len(source); i++ {
		switch {
		case source[i] == '\\':
			i++
		case strings.HasPrefix(source[i:], quote):
			return i + len(quote)
		case source[i] == '\n' && len(quote) == 1:
			return i
		}
	}
	return len(source)
}
