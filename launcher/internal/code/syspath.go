package code

import (
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// statementStart matches a comment, or else captures a variable that is assigned, or else the start of a change to sys.path, up to the directory.
var statementStart = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)#.*|(?:^|[:;])[ \t]*(?:(\w+)(?::[ \w.]+)?[ \t]*=|` +
		`(?:os\.)?sys\.path(\.append\(|\.extend\(\s*\[|\.insert\(\s*-?\w+\s*,|\s*\+=\s*\[|(?:\[0?:0\])?\s*=\s*\[))`)
})

// pathToken captures a string with its prefix, a name or a number, or any other character.
var pathToken = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\s*([rf]?(?:"[^"\n]*"|'[^'\n]*')|\w+|\S)`)
})

// formatField matches a field of an f-string.
var formatField = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\{[^{}]*\}`) })

// maxPathTokens bounds the work on one statement, and so the depth of its parentheses.
const maxPathTokens = 200

// A pathStatement assigns to a variable, or changes sys.path.
type pathStatement struct {
	variable string // empty for a change to sys.path
	change   string // such as ".append("
	rest     string // the source from the value on
}

// pathStatements returns those of Python source, up to its last change to sys.path.
func pathStatements(source string) (statements []pathStatement) {
	last := strings.LastIndex(source, "sys.path")
	if last < 0 {
		return nil
	}
	needed := 0
	// The search for statements is slow, so it ends soon after the last one that matters.
	for _, match := range statementStart().FindAllStringSubmatchIndex(source[:min(last+80, len(source))], -1) {
		if match[2] >= 0 {
			statements = append(statements, pathStatement{variable: source[match[2]:match[3]], rest: source[match[1]:]})
		} else if match[4] >= 0 {
			statements = append(statements, pathStatement{change: source[match[4]:match[5]], rest: source[match[1]:]})
			needed = len(statements)
		}
	}
	return append([]pathStatement(nil), statements[:needed]...) // a copy, so that the others can be freed
}

// sysPathPlaces returns the directories that a Python file adds to sys.path, as far as the usual functions of os.path
// and pathlib spell them out. name is the file's, and workDir is where Python runs.
func sysPathPlaces(statements []pathStatement, name, workDir string, getenv func(string) string) (places []*place) {
	variables := map[string]string{"__file__": fromStart(name)}
	for _, statement := range statements {
		p := pathParser{rest: statement.rest, variables: variables, workDir: fromStart(workDir), getenv: getenv}
		if statement.variable != "" {
			variables[statement.variable] = p.expression()
			continue
		}
		change := statement.change
		isAppended := strings.Contains(change, "append") || strings.Contains(change, "extend") || strings.Contains(change, "+=")
		for _, dir := range p.list() {
			if !strings.Contains(dir, unknown) && !holdsInstalledPackages(dir) {
				dir = filepath.Clean(joinDir("", cleanPath(p.absolute(dir))))
				places = append(places, &place{key: dir, path: dir, isFirst: !isAppended})
			}
		}
	}
	return places
}

// A pathParser works out the value of a Python expression for a path. What it cannot work out is unknown.
type pathParser struct {
	rest      string
	tokens    int // how many have been taken
	variables map[string]string
	workDir   string
	getenv    func(string) string
}

// peek returns the next token, or "" at the end, and its length with the space before it.
func (p *pathParser) peek() (token string, length int) {
	match := pathToken().FindStringSubmatch(p.rest)
	if match == nil {
		return "", 0
	}
	return match[1], len(match[0])
}

func (p *pathParser) next() string {
	token, length := p.peek()
	p.rest = p.rest[length:]
	p.tokens++
	if p.tokens >= maxPathTokens {
		p.rest = ""
	}
	return token
}

func (p *pathParser) isAt(want string) bool {
	token, _ := p.peek()
	return token == want
}

// list reads expressions up to and including a closing bracket.
func (p *pathParser) list() (values []string) {
	for !p.isAt(")") && !p.isAt("]") {
		values = append(values, p.expression())
		if !p.isAt(",") {
			break
		}
		p.next()
	}
	if end := p.next(); end != ")" && end != "]" {
		return []string{unknown}
	}
	return values
}

func (p *pathParser) expression() string {
	value := p.operand()
	for p.isAt("+") || p.isAt("/") {
		if p.next() == "+" {
			value += p.operand()
		} else {
			value = joinPaths(value, p.operand())
		}
	}
	if len(value) > maxExpansion {
		return unknown
	}
	return value
}

// operand reads a string, a name or a parenthesis, and the attributes, calls and indexes that follow it.
func (p *pathParser) operand() string {
	token := p.next()
	value, isKnown := p.variables[token]
	name := "" // the last name, if no value has come of it yet
	switch {
	case strings.HasSuffix(token, `"`) && len(token) > 1, strings.HasSuffix(token, "'") && len(token) > 1:
		value = p.literal(token)
	case token == "(":
		value = joinPaths(p.list()...)
	case token != "" && strings.Trim(token, "0123456789") == "":
		return token
	case !isKnown:
		value, name = unknown, token
	}
	for {
		switch {
		case p.isAt("."):
			p.next()
			name = p.next()
			switch name {
			case "parent":
				value, name = parentOf(value, 1), ""
			case "pardir":
				value, name = "..", ""
			case "sep":
				value, name = "/", ""
			}
		case strings.HasPrefix(p.rest, "("), strings.HasPrefix(p.rest, "["): // on a later line it would start another statement
			p.next()
			value, name = p.call(name, value, p.list()), ""
		case name != "":
			return unknown
		default:
			return value
		}
	}
}

func (p *pathParser) literal(token string) string {
	text := strings.TrimLeft(token, "rf")
	text = text[1 : len(text)-1]
	if token[0] != 'f' {
		return text
	}
	return formatField().ReplaceAllStringFunc(text, func(field string) string {
		inner := *p
		inner.rest = field[1 : len(field)-1]
		return inner.expression()
	})
}

// call returns the value of a function, a method or an index. receiver is unknown unless it is a path.
func (p *pathParser) call(name, receiver string, args []string) string {
	operands := args
	if receiver != unknown {
		operands = append([]string{receiver}, args...)
	}
	path := joinPaths(operands...)
	switch name {
	case "join", "joinpath", "Path", "PurePath", "str", "fspath", "as_posix", "normpath", "expanduser":
		return path
	case "abspath", "realpath", "resolve", "absolute":
		return cleanPath(p.absolute(path))
	case "dirname":
		return parentOf(path, 1)
	case "parents":
		if levels, err := strconv.Atoi(strings.Join(args, " ")); err == nil && levels < maxPathTokens {
			return parentOf(receiver, levels+1)
		}
	case "getcwd", "cwd":
		return p.workDir
	case "home":
		return "~"
	case "environ", "getenv", "get":
		if len(args) > 0 {
			return lookUp(strings.Join(args, ":-"), p.getenv)
		}
	}
	return unknown
}

func (p *pathParser) absolute(path string) string { return joinPaths(p.workDir, path) }

// joinPaths is Python's os.path.join.
func joinPaths(parts ...string) (path string) {
	for _, part := range parts {
		if path == "" || isRooted(part) && !strings.Contains(path, unknown) {
			path = part
		} else {
			path += "/" + part
		}
	}
	return path
}

// parentOf goes up some levels from a path, also above the directory that the ranks start in.
func parentOf(path string, levels int) string {
	return cleanPath(path + strings.Repeat("/..", levels))
}

// cleanPath is like filepath.Clean, but keeps startDir, whose parent is not /proc/self.
func cleanPath(path string) string {
	if strings.Contains(path, unknown) {
		return unknown
	}
	if rest, ok := strings.CutPrefix(path, startDir+"/"); ok {
		return startDir + "/" + filepath.Clean("./"+rest)
	}
	return filepath.Clean(path)
}
