package launcher

import (
	"fmt"
	"strings"
)

// maxNames is how many hosts a message lists by name.
const maxNames = 8

func hostNames(hosts []*host) string {
	var names []string
	for _, h := range hosts[:min(len(hosts), maxNames)] {
		names = append(names, h.String())
	}
	list := strings.Join(names, ", ")
	if len(hosts) > maxNames {
		list += fmt.Sprintf(" and %d more", len(hosts)-maxNames)
	}
	return list
}

// findings gathers what there is to say of hosts, so that each thing is said once.
type findings struct {
	texts []string
	hosts map[string][]*host
}

func (f *findings) add(h *host, text string) {
	if f.hosts == nil {
		f.hosts = map[string][]*host{}
	}
	if f.hosts[text] == nil {
		f.texts = append(f.texts, text)
	}
	f.hosts[text] = append(f.hosts[text], h)
}

func (f *findings) lines() []string {
	var lines []string
	for _, text := range f.texts {
		lines = append(lines, hostNames(f.hosts[text])+": "+text)
	}
	return lines
}

func byteSize(n uint64) string {
	if n >= 1<<30 {
		return fmt.Sprintf("%.1f GiB", float64(n)/(1<<30))
	}
	return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20))
}

// count returns a number and its noun, as in "1 rank" and "2 ranks".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
