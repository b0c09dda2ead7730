package textfile

import "fmt"

// KeyLines returns the line of each TOML key and table header. It refuses deep nesting, on which the TOML library
// would overflow its stack or take quadratic time. gorun's formats need only three levels.
func KeyLines(text string) (lines []int, err error) {
	const most = 32
	line, depth, dots := 1, 0, 0
	var until byte // the end of the comment or string that is being skipped
	inValue := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\n':
			line, dots, until, inValue = line+1, 0, 0, depth > 0
		case until == '"' && c == '\\':
			i++
		case until != 0:
			if c == until {
				until = 0
			}
		case c == '#':
			until = '\n'
		case c == '"' || c == '\'':
			until = c
		case c == '=':
			lines, inValue = append(lines, line), true
		case c == '[' || c == '{':
			depth++
			if depth == 1 && !inValue {
				lines = append(lines, line)
			}
		case c == ']' || c == '}':
			depth = max(depth-1, 0)
		case c == '.':
			dots++
		}
		if depth > most || dots > most {
			return nil, fmt.Errorf("line %d: nested more than %d deep", line, most)
		}
	}
	return lines, nil
}
