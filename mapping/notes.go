package mapping

import "github.com/gorun-hpc/gorun/internal/text"

// notes collects warnings. A warning that applies to many hosts is given once, after their names.
type notes struct {
	ofHosts []string                  // in the order in which they were first given
	hosts   map[string]*text.HostList // those to which each of ofHosts applies
	ofJob   []string                  // the warnings that concern no particular host
}

func (n *notes) add(h *jobHost, warning string) { n.addName(h.String(), warning) }

func (n *notes) addName(host, warning string) {
	hosts := n.hosts[warning]
	if hosts == nil {
		hosts = new(text.HostList)
		n.hosts[warning], n.ofHosts = hosts, append(n.ofHosts, warning)
	}
	hosts.Add(host)
}

func (n *notes) lines() []string {
	var lines []string
	for _, warning := range n.ofHosts {
		lines = append(lines, n.hosts[warning].String()+": "+warning)
	}
	return append(lines, n.ofJob...)
}
