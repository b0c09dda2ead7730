package tasks

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gorun-hpc/gorun/internal/textfile"
	"github.com/gorun-hpc/gorun/launcher"
)

// maxDistinct bounds List.Distinct, since making a job of each takes time before the first task starts.
const maxDistinct = 500

// A line is one task of a file.
type line struct {
	text   string // with the lines that continue it
	number int32
	flags  int32 // how many of its words
}

// FromLines reads a file in which each line is a task's flags and program. countFlags checks the flags at the start
// of some words, and returns how many words they take.
func FromLines(path, content string, countFlags func(words []string) (int, error)) (List, error) {
	lines := make([]line, 0, min(strings.Count(content, "\n")+1, MaxTasks))
	known := knownFlags{seen: map[string]bool{}}
	var distinct []int
	var words []string
	var current line
	for number, text := range numberedLines(content) {
		if current.text == "" {
			current.number = int32(number)
		}
		current.text += text
		var err error
		words, err = appendWords(words[:0], current.text)
		if errors.Is(err, errContinued) {
			current.text = strings.TrimSuffix(current.text, `\`)
			continue
		}
		if err == nil && len(words) > 0 {
			before := len(known.seen)
			current.flags, err = known.count(words, countFlags)
			if len(known.seen) > before {
				distinct = append(distinct, len(lines))
			}
			lines = append(lines, current)
		}
		if len(lines) > MaxTasks {
			err = errTooMany
		}
		if err != nil {
			return List{}, at(path, int(current.number), err)
		}
		current = line{}
	}
	if current.text != "" {
		return List{}, at(path, int(current.number), errContinued)
	}
	if len(lines) == 0 {
		return List{}, fmt.Errorf("%s has no tasks", path)
	}
	task := func(index int) launcher.Task {
		l := lines[index]
		words, _ := appendWords(nil, l.text)
		return launcher.Task{Flags: words[:l.flags:l.flags], Args: words[l.flags:], Place: path + ":" + strconv.Itoa(int(l.number))}
	}
	return List{Count: len(lines), Task: task, Distinct: distinct}, nil
}

// knownFlags remembers the sets of flags that have been checked, since most lines repeat one.
type knownFlags struct {
	seen    map[string]bool // by their words, each followed by a zero byte
	lengths []int
	key     []byte
}

// count returns how many of a task's words are flags.
func (k *knownFlags) count(words []string, countFlags func([]string) (int, error)) (int32, error) {
	n := -1
	for _, length := range k.lengths {
		if length < len(words) && !strings.HasPrefix(words[length], "-") && k.seen[string(k.keyOf(words[:length]))] {
			n = length
		}
	}
	if n < 0 {
		var err error
		if n, err = countFlags(words); err != nil {
			return 0, err
		}
		if len(k.seen) < maxDistinct {
			k.seen[string(k.keyOf(words[:n]))] = true
			if !slices.Contains(k.lengths, n) {
				k.lengths = append(k.lengths, n)
			}
		}
	}
	if n == len(words) || words[n] == "" {
		return 0, errors.New("the line has no program")
	}
	if name, _, assigns := strings.Cut(words[n], "="); assigns && !strings.Contains(name, "/") {
		return 0, fmt.Errorf("%.80q is not a program; to set a variable, write -x before it", words[n])
	}
	return int32(n), nil
}

func (k *knownFlags) keyOf(words []string) []byte {
	k.key = k.key[:0]
	for _, word := range words {
		k.key = append(append(k.key, word...), 0)
	}
	return k.key
}

var errContinued = errors.New(`the line ends with \, and no line follows it`)

// appendWords splits a line as sh does. It refuses whatever sh would expand or act on, because no shell is there to do that.
func appendWords(words []string, text string) ([]string, error) {
	if err := checkText(text); err != nil {
		return nil, err
	}
	for {
		text = strings.TrimLeftFunc(text, textfile.IsBlank)
		if text == "" || text[0] == '#' {
			return words, nil
		}
		word, rest, err := cutWord(text)
		if err != nil {
			return nil, err
		}
		words, text = append(words, word), rest
	}
}

// isPlain holds the bytes that mean only themselves wherever they are.
var isPlain = func() (plain [256]bool) {
	for c := byte('!'); c <= '~'; c++ {
		plain[c] = !strings.ContainsRune("'\"\\$`;&|<>()", rune(c))
	}
	return plain
}()

func cutWord(text string) (word, rest string, err error) {
	if text == "~" || strings.HasPrefix(text, "~/") {
		return "", "", needsShell('~')
	}
	end := 0
	for end < len(text) && isPlain[text[end]] {
		end++
	}
	if end == len(text) || text[end] == ' ' { // most words need no copy
		return text[:end], text[end:], nil
	}
	var out strings.Builder
	quote := rune(0)
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		text = text[size:]
		switch {
		case r == quote:
			quote = 0
		case quote == '\'':
			out.WriteRune(r)
		case r == '\\' && text == "":
			return "", "", errContinued
		case r == '\\' && (quote == 0 || strings.ContainsRune("$`\"\\", rune(text[0]))):
			_, size = utf8.DecodeRuneInString(text)
			out.WriteString(text[:size])
			text = text[size:]
		case r == '$' || r == '`' || quote == 0 && strings.ContainsRune(";&|<>()", r):
			return "", "", needsShell(r)
		case quote == 0 && (r == '\'' || r == '"'):
			quote = r
		case quote == 0 && textfile.IsBlank(r):
			return out.String(), text, nil
		default:
			out.WriteRune(r)
		}
	}
	if quote != 0 {
		return "", "", fmt.Errorf("a %c is not closed", quote)
	}
	return out.String(), "", nil
}

func needsShell(r rune) error {
	return fmt.Errorf("no shell reads this line, so its %c would not work; put it in single quotes to pass it as it is, or use sh -c '...'", r)
}
