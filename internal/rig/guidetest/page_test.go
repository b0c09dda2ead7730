package guidetest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A step is a command with the output that a page shows for it, or else a file with its content.
type step struct {
	command, file, text string
}

var (
	codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	fileName  = regexp.MustCompile(`\A(?:#!.*\n)?(?:#|//) ([\w.-]+\.\w+)\n`)
)

func parse(page string) ([]step, error) {
	var steps []step
	for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
		language, text := block[1], block[2]
		name := fileName.FindStringSubmatch(text)
		switch {
		case language == "console" && strings.HasPrefix(text, "$ "):
			for _, part := range regexp.MustCompile(`(?m)^\$ `).Split(text, -1)[1:] {
				command, output, _ := strings.Cut(part, "\n")
				steps = append(steps, step{command: command, text: output})
			}
		case name != nil:
			steps = append(steps, step{file: name[1], text: text})
		default:
			return nil, fmt.Errorf("this block is neither commands nor a named file:\n%s", text)
		}
	}
	return steps, nil
}

var (
	// varying matches a date, a duration or a process id.
	varying = regexp.MustCompile(`\b[A-Z][a-z]{2} \d+ \d\d:\d\d\b|<?\b(\d+(\.\d+)?(h|m|s|ms))+\b|\b(pid|process) \d+`)
	// slowness matches the notes that gorun prints when logins, a start or an ending take more than a second or so.
	slowness = regexp.MustCompile(`^gorun: (waiting up to \w+ for |\d+ of \d+ hosts ready|.* have up to \w+ to end \(|.*; no answer yet from )`)
	// jobID finds an id by the text round it, since it looks like any word of eight letters.
	jobID = regexp.MustCompile(`^\w{8}$|^\w{8}( \w+ (?:waiting|running) )|^job \w{8},`)
)

// lines returns the lines of an output that are not blank, with what may vary taken out.
func lines(output string) []string {
	var list []string
	for line := range strings.Lines(output) {
		line = strings.Join(strings.Fields(line), " ")
		if line != "" && !slowness.MatchString(line) {
			list = append(list, jobID.ReplaceAllString(varying.ReplaceAllString(line, "*"), "ID$1"))
		}
	}
	return list
}

// ellipses turns each "..." of a quoted line into a pattern. Where it stands for columns, a machine may have none.
var ellipses = strings.NewReplacer(` \.\.\.`, "( .*)?", `\.\.\.`, ".*")

// compare says how a command's output differs from what a page shows, by the rule in the package's comment.
func compare(shown, output string) error {
	left, elided := lines(output), false
	for _, line := range lines(shown) {
		if line == "..." {
			elided = true
			continue
		}
		pattern := regexp.MustCompile("^" + ellipses.Replace(regexp.QuoteMeta(line)) + "$")
		i := slices.IndexFunc(left, pattern.MatchString)
		if i < 0 {
			return fmt.Errorf("it does not print %q", line)
		}
		left = slices.Delete(left, i, i+1)
	}
	if len(left) > 0 && !elided {
		return fmt.Errorf("the page does not show %q", left[0])
	}
	return nil
}

func TestWhatMayVary(t *testing.T) {
	for _, c := range []struct {
		shown, output string
		same          bool
	}{
		{"rank 0\nrank 1\n", "rank  1\n\nrank 0\n", true},
		{"rank 0\nrank 0\n", "rank 0\n", false},
		{"rank 0\n", "rank 0\nwarning\n", false},
		{"rank 0\n...\n", "rank 0\nwarning\n", true},
		{"rank 0\n", "gorun: waiting up to 30s for node2 (no answer yet)\ngorun: 1 of 2 hosts ready; waiting for node2\nrank 0\n", true},
		{"rank 0\n", "rank 0\ngorun: all ranks have exited; processes on node1 have up to 10s to end (Ctrl-C kills them now)\n", true},
		{"rank 0\n", "rank 0\ngorun: all ranks have exited; no answer yet from node1\n", true},
		{"GPU-...: ok\n", "GPU-12ab: ok\n", true},
		{"GPU-...: ok\n", "GPU-12ab: failed\n", false},
		{"job mye0nmy7, process 42: started 2s ago\n", "job k3k3k3k3, process 7: started 1m5s ago\n", true},
		{"rank 1 is in main (ring.c:9)\n", "rank 1 is in main (ring.c:10)\n", false},
	} {
		if err := compare(c.shown, c.output); (err == nil) != c.same {
			t.Errorf("%q against %q: %v", c.shown, c.output, err)
		}
	}
}
