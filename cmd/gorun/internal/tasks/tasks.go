// Package tasks reads the tasks of a sweep: from a command with lists of values (lists.go), or from the lines of a file
// (lines.go). Both keep only their input, and build a task when it is asked for, so that millions take little memory.
package tasks

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/gorun-hpc/gorun/launcher"
)

// MaxTasks is the size of the largest sweep.
const MaxTasks = 10_000_000

var errTooMany = errors.New("more tasks than the limit of 10,000,000")

// A List is a sweep's tasks.
type List struct {
	Count int
	Task  func(index int) launcher.Task
	// Distinct holds the index of the first task with each set of flags, up to a limit.
	Distinct []int
}

// numberedLines yields a text's lines without their ends, which may be those of any system, and counts from 1.
func numberedLines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for number := 1; text != ""; number++ {
			line, rest, _ := strings.Cut(text, "\n")
			line = strings.TrimSuffix(line, "\r")
			for part := range strings.SplitSeq(line, "\r") {
				if !yield(number, part) {
					return
				}
			}
			text = rest
		}
	}
}

// checkText refuses what no argument can hold, and what decoding has put in place of bytes that were not UTF-8.
func checkText(line string) error {
	if strings.IndexByte(line, 0) >= 0 || strings.Contains(line, string(utf8.RuneError)) {
		return errors.New("this is not UTF-8 text; save the file as UTF-8")
	}
	return nil
}

func at(path string, line int, err error) error { return fmt.Errorf("%s:%d: %w", path, line, err) }
