package mapping

import (
	"github.com/gorun-hpc/gorun/internal/text"
)

// notes collects warnings. A warning that applies to many hosts is given once, after their names.
type notes struct {
	ofHosts []*hostNote
	byText  map[string]*hostNote
	ofJob   []string // the warnings that concern no particular host
}

type hostNote struct {
	text  string
	hosts text.HostList
}

func (n *notes) add(h *jobHost, text string) { n.addName(h.String(), text) }

func (n *notes) addName(host, text string) {
	note := n.byText[text]
	if note == nil {
		if n.byText == nil {
			n.byText = map[string]*hostNote{}
		}
		note = &hostNote{text: text}
		n.byText[text], n.ofHosts = note, append(n.ofHosts, note)
	}
	note.hosts.Add(host)
}

func (n *notes) lines() []string {
	var lines []string
	for _, note := range n.ofHosts {
		lines = append(lines, note.hosts.String()+": "+note.text)
	}
	return append(lines, n.ofJob...)
}
