package hostfile

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textfile"
)

// Load reads the hostfile at path.
func Load(path string) ([]Host, error) {
	var l list
	return l.load(path, l.addWords)
}

// Parse reads a hostfile in UTF-8, or in UTF-16 with a byte-order mark. Errors give name, line and token.
func Parse(r io.Reader, name string) ([]Host, error) {
	var l list
	return l.read(r, name, l.addWords)
}

// ParseList reads a list such as "a:2,b,n[1-4]", the value of --host. Each item has the form of a hostfile
// line, but a name alone is one slot, repeats add up, and "a:*" asks for a slot for each GPU or core.
func ParseList(text string) ([]Host, error) {
	const origin = "--host"
	l := list{addsSlots: true}
	for _, item := range textfile.Items(text) {
		if err := l.addWords(fields(item), origin); err != nil {
			return nil, err
		}
	}
	return l.finish(origin)
}

// load is like read, for the file at path.
func (l *list) load(path string, add func(words []string, origin string) error) ([]Host, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return l.read(file, path, add)
}

// read passes the words of each line that has any to add, and returns the finished list.
func (l *list) read(r io.Reader, name string, add func(words []string, origin string) error) ([]Host, error) {
	text, err := textfile.Read(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if lines := strings.Count(text, "\n"); lines > 1000 {
		l.reserve(min(lines+1, MaxHosts))
	}
	lineNumber, line := 1, ""
	origin := func() string { return name + ":" + strconv.Itoa(lineNumber) }
	for lineNumber, line = range textfile.Lines(text) {
		if line == "" {
			continue
		}
		if err := add(fields(line), origin()); err != nil {
			return nil, err
		}
	}
	return l.finish(origin())
}
