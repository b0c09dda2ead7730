package hostfile

import (
	"io"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textfile"
)

// Load reads the hostfile at path.
func Load(path string) ([]Host, error) { return textfile.Load(path, Parse) }

// Parse reads a hostfile in UTF-8, or in UTF-16 with a byte-order mark. Errors give name, line and token.
func Parse(r io.Reader, name string) ([]Host, error) { return new(list).read(r, name) }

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

// read adds the entry on each line of a file, and returns the finished list.
func (l *list) read(r io.Reader, name string) ([]Host, error) {
	text, err := textfile.Read(r, name)
	if err != nil {
		return nil, err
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
		if err := l.addWords(fields(line), origin()); err != nil {
			return nil, err
		}
	}
	return l.finish(origin())
}
