package tasks

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// show returns a list's tasks as "flag+flag|arg+arg", with spaces between them, or else its error.
func show(list List, err error) string {
	if err != nil {
		return err.Error()
	}
	var shown []string
	for i := range list.Count {
		task := list.Task(i)
		shown = append(shown, strings.TrimPrefix(strings.Join(task.Flags, "+")+"|"+strings.Join(task.Args, "+"), "|"))
	}
	return strings.Join(shown, " ")
}

func TestLists(t *testing.T) {
	files := map[string]string{"two": "1\r\n\r\n $(x) y \r\n", "blank": "\n", "latin": "a\n\ufffd"}
	read := func(path string) (string, error) {
		if content, ok := files[path]; ok {
			return content, nil
		}
		return "", os.ErrNotExist
	}
	for line, want := range map[string]string{
		"p ::: a a":                         "p+a p+a",
		"p {2} -x{1}. ::: a b ::: x y":      "p+x+-xa. p+y+-xa. p+x+-xb. p+y+-xb.",
		"p {} <{}> ::: a ::: x":             "p+a+x+<a x>",
		"p ::: a b :::+ 1 2 ::: x y":        "p+a+1+x p+a+1+y p+b+2+x p+b+2+y",
		"p ::: x y ::: a b ::::+ two":       "p+x+a+1 p+x+b+$(x) y p+y+a+1 p+y+b+$(x) y",
		"p ${1} {x} {1}{2} ::: {2} ::: {1}": "p+${1}+{x}+{2}{1}",
		"p {2} ::: a b :::+ 1 2 ::: x":      "p+1 p+2",
		"p {1} ::: a ::: x y": "the command does not use list 2, so each task would run 2 times with the same arguments; " +
			"put {2} where its values belong or, to repeat a task, repeat its value",
		"p ::: a b :::+ 1":  "list 2 has 1 value, so it cannot be paired with list 1, which has 2",
		"p {3} ::: a ::: b": `"{3}": there is no list {3}; lists count from {1}, and the command has 2`,
		"p {0} ::: a":       `"{0}": there is no list {0}; lists count from {1}, and the command has 1`,
		"p ::: a :::":       "list 2 is empty: nothing follows its :::",
		"p :::+ a":          "list 1 has no list before it to pair with; leave out its +",
		"p :::: blank":      "blank has no values",
		"p :::: latin":      "latin:2: this is not UTF-8 text; save the file as UTF-8",
		"p" + strings.Repeat(" ::: 1 2 3 4 5 6 7 8", 30): "the lists make more tasks than the limit of 10,000,000",
	} {
		if got := show(FromLists(strings.Fields(line), read)); got != want {
			t.Errorf("%.60s:\n got %s\nwant %s", line, got, want)
		}
	}
}

func TestLines(t *testing.T) {
	countFlags := func(words []string) (n int, err error) {
		for ; n < len(words) && strings.HasPrefix(words[n], "-"); n += 2 {
			if words[n] != "-n" {
				return 0, fmt.Errorf("unknown flag %s", words[n])
			}
		}
		return n, nil
	}
	for content, want := range map[string]string{
		"# note\r\n\r\n-n 2 p a#b # note\r\n\tp\tb\r-n 2 -n 3 p": "-n+2|p+a#b p+b -n+2+-n+3|p",
		`p 'a "b' "c 'd\" \n \$" e\ f '' '$;'é\é`:                `p+a "b+c 'd" \n $+e f++$;éé`,
		"-n 2 \\\n  p \"a\\\nb\"\nq":                             "-n+2|p+ab q",
		"p\np 'a\nb'":                                            "f:2: a ' is not closed",
		"p \\\n":                                                 `f:1: the line ends with \, and no line follows it`,
		"p\n\n-x 1 p":                                            "f:3: unknown flag -x",
		"-n 2":                                                   "f:1: the line has no program",
		"A=1 p":                                                  `f:1: "A=1" is not a program; to set a variable, write -x before it`,
		"p >out":                                                 "f:1: " + needsShell('>').Error(),
		`p "$HOME"`:                                              "f:1: " + needsShell('$').Error(),
		"p ~/data":                                               "f:1: " + needsShell('~').Error(),
		"# nothing\n":                                            "f has no tasks",
	} {
		if got := show(FromLines("f", content, countFlags)); got != want {
			t.Errorf("%q:\n got %s\nwant %s", content, got, want)
		}
	}
}
