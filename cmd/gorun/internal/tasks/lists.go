package tasks

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/internal/textfile"
	"github.com/gorun-hpc/gorun/launcher"
)

// placeholder matches {} and {2}. It also matches the shell's ${2}, so that it can be left alone.
var placeholder = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$?\{\d*\}`) })

// HasPlaceholder reports whether a word has a {} or a {2}.
func HasPlaceholder(word string) bool { return len(parseWord(word)) > 1 }

// IsSeparator reports whether a word begins a list of values.
func IsSeparator(word string) bool {
	return slices.Contains([]string{":::", ":::+", "::::", "::::+"}, word)
}

// A list holds the values of one placeholder.
type list struct {
	values []string
	paired bool // its values go with those of the list before it, and do not multiply them
	stride int  // how many tasks in a row have the same value
}

// A piece of a word is some text, and then a value unless it is the word's last piece.
type piece struct {
	text string
	list int // counted from 1; allValues stands for {}
}

const allValues = -1

// FromLists reads a command that is followed by lists of values, as in "train {1} {2} ::: a b ::: x y".
// read returns the text of a file that :::: names.
func FromLists(words []string, read func(path string) (string, error)) (List, error) {
	first := slices.IndexFunc(words, IsSeparator)
	switch {
	case len(words) == 0 || first == 0:
		return List{}, errors.New("no program to run; give a program and its values after :::, or --tasks FILE")
	case first < 0:
		return List{}, errors.New("no values to run the program with; list them after :::, as in `train.py --lr {} ::: 0.1 0.01`")
	}
	lists, err := parseLists(words[first:], read)
	if err != nil {
		return List{}, err
	}
	command, err := parseCommand(words[:first], len(lists))
	if err != nil {
		return List{}, err
	}
	if err := checkUse(command, lists); err != nil {
		return List{}, err
	}
	count := 1
	for i := range slices.Backward(lists) {
		lists[i].stride = count
		if !lists[i].paired {
			count *= len(lists[i].values)
		}
		if count > MaxTasks {
			return List{}, fmt.Errorf("the lists make %w", errTooMany)
		}
	}
	task := func(index int) launcher.Task {
		values := make([]string, len(lists))
		for i, l := range lists {
			values[i] = l.values[index/l.stride%len(l.values)]
		}
		return launcher.Task{Args: fill(command, values)}
	}
	return List{Count: count, Task: task, Distinct: []int{0}}, nil
}

// parseLists reads words that begin with a separator.
func parseLists(words []string, read func(path string) (string, error)) (lists []list, err error) {
	for len(words) > 0 {
		separator, items := words[0], words[1:]
		if next := slices.IndexFunc(items, IsSeparator); next >= 0 {
			items = items[:next]
		}
		words = words[1+len(items):]
		paired := strings.HasSuffix(separator, "+")
		if len(items) == 0 {
			return nil, fmt.Errorf("list %d is empty: nothing follows its %s", len(lists)+1, separator)
		}
		if !strings.HasPrefix(separator, "::::") {
			lists = append(lists, list{values: items, paired: paired})
			continue
		}
		for _, path := range items {
			values, err := readValues(path, read)
			if err != nil {
				return nil, err
			}
			lists = append(lists, list{values: values, paired: paired})
		}
	}
	return lists, checkPairs(lists)
}

func checkPairs(lists []list) error {
	for i, l := range lists {
		switch {
		case !l.paired:
		case i == 0:
			return errors.New("list 1 has no list before it to pair with; leave out its +")
		case len(l.values) != len(lists[i-1].values):
			return fmt.Errorf("list %d has %s, so it cannot be paired with list %d, which has %d",
				i+1, text.Plural(len(l.values), "value"), i, len(lists[i-1].values))
		}
	}
	return nil
}

// checkUse refuses a list that would only repeat tasks, because the command uses neither it nor a list that is paired with it.
func checkUse(command [][]piece, lists []list) error {
	pieces := slices.Concat(command...)
	for first, l := range lists {
		if l.paired || len(l.values) == 1 {
			continue
		}
		last := first
		for last+1 < len(lists) && lists[last+1].paired {
			last++
		}
		if !slices.ContainsFunc(pieces, func(p piece) bool { return p.list == allValues || first < p.list && p.list <= last+1 }) {
			return fmt.Errorf("the command does not use list %d, so each task would run %d times with the same arguments; "+
				"put {%[1]d} where its values belong or, to repeat a task, repeat its value", first+1, len(l.values))
		}
	}
	return nil
}

// readValues returns a file's lines that are not blank, without the blanks around them.
func readValues(path string, read func(path string) (string, error)) ([]string, error) {
	content, err := read(path)
	if err != nil {
		return nil, err
	}
	values := make([]string, 0, min(strings.Count(content, "\n")+1, MaxTasks))
	for number, line := range numberedLines(content) {
		if err := checkText(line); err != nil {
			return nil, at(path, number, err)
		}
		if line = strings.TrimFunc(line, textfile.IsBlank); line != "" {
			values = append(values, line)
		}
		if len(values) > MaxTasks {
			return nil, at(path, number, errTooMany)
		}
	}
	if len(values) == 0 {
		return nil, fmt.Errorf("%s has no values", path)
	}
	return values, nil
}

// parseCommand finds the placeholders in a command. One that has none gets all the values at its end.
func parseCommand(words []string, lists int) (command [][]piece, err error) {
	for _, word := range words {
		pieces := parseWord(word)
		for _, p := range pieces[:len(pieces)-1] {
			if p.list == 0 || p.list > lists {
				return nil, fmt.Errorf("%.80q: there is no list {%d}; lists count from {1}, and the command has %d", word, p.list, lists)
			}
		}
		command = append(command, pieces)
	}
	if !slices.ContainsFunc(words, HasPlaceholder) {
		command = append(command, parseWord("{}"))
	}
	return command, nil
}

func parseWord(word string) (pieces []piece) {
	done := 0
	for _, match := range placeholder().FindAllStringIndex(word, -1) {
		if word[match[0]] == '$' {
			continue
		}
		p := piece{text: word[done:match[0]], list: allValues}
		if digits := word[match[0]+1 : match[1]-1]; digits != "" {
			p.list, _ = strconv.Atoi(digits) // too many digits give the largest number
		}
		pieces, done = append(pieces, p), match[1]
	}
	return append(pieces, piece{text: word[done:]})
}

// fill returns a command with values in place of its placeholders. A {} that is a whole word becomes a word for each value.
func fill(command [][]piece, values []string) []string {
	args := make([]string, 0, len(command)+len(values))
	for _, pieces := range command {
		if len(pieces) == 2 && pieces[0] == (piece{list: allValues}) && pieces[1].text == "" {
			args = append(args, values...)
			continue
		}
		word := ""
		for _, p := range pieces {
			word += p.text
			if p.list == allValues {
				word += strings.Join(values, " ")
			} else if p.list > 0 {
				word += values[p.list-1]
			}
		}
		args = append(args, word)
	}
	return args
}
