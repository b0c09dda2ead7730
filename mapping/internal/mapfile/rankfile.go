package mapfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/textfile"
	"github.com/gorun-hpc/gorun/mapping/internal/corelist"
)

var (
	rankLine = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^rank ?(\d+) ?= ?([^ =]+)(?: slots? ?= ?(.+))?$`)
	})
	relativeHost = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)^\+n\d{1,7}$`) })
)

// ParseRankfile reads one of Open MPI's rankfiles, whose lines are like "rank 0=node1 slot=1:0-2". name is for messages.
func ParseRankfile(r io.Reader, name string) (*File, error) {
	text, err := textfile.Read(r, name)
	if err != nil {
		return nil, err
	}
	f := &File{Name: name, IsRankfile: true}
	for number, line := range textfile.Lines(text) {
		if line == "" {
			continue
		}
		p, err := parseRankLine(strings.Join(strings.FieldsFunc(line, textfile.IsBlank), " "))
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %.80q: %w", name, number, line, err)
		}
		p.Origin = name + ":" + strconv.Itoa(number)
		f.Pins, f.Size = append(f.Pins, p), max(f.Size, p.Rank+1)
	}
	if len(f.Pins) == 0 {
		return nil, fmt.Errorf("%s: no ranks are listed", name)
	}
	if err := f.sortPins(); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return f, nil
}

func parseRankLine(line string) (p Pin, err error) {
	parts := rankLine().FindStringSubmatch(line)
	if parts == nil {
		return p, errors.New("want rank N=HOST slot=CORES")
	}
	p.Rank, err = strconv.Atoi(parts[1])
	if err != nil || p.Rank >= MaxRanks {
		return p, fmt.Errorf("want a rank from 0 to %d", MaxRanks-1)
	}
	p.HostName, p.Relative = parts[2], relativeHost().MatchString(parts[2])
	if !p.Relative {
		names, err := hostfile.Expand(p.HostName)
		if err != nil {
			return p, err
		}
		if len(names) != 1 {
			return p, errors.New("want one host, not a range")
		}
		p.HostName = names[0]
	}
	if parts[3] != "" {
		p.Cores, err = corelist.Parse(parts[3])
	}
	return p, err
}
