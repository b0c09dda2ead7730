package mapping

import (
	"net/netip"
	"slices"
	"strings"
)

// A hostMatcher finds the hosts that an exclusion means, however either is spelt. It resolves no names.
type hostMatcher struct {
	hosts    []*jobHost
	thisHost string
	exact    hostIndex

	// These are filled in by indexSpellings, once a name is not found exactly. Their keys are in canonical form.
	byName      hostIndex
	byShortName hostIndex // by every name that leaves out some of a host's domain
	named       *jobHost  // a host that is listed by name, if any is
	addressed   *jobHost  // a host that is listed by IP address, if any is
}

func newHostMatcher(hosts []*jobHost, thisHost string) *hostMatcher {
	return &hostMatcher{hosts: hosts, thisHost: thisHost, exact: newHostIndex(hosts)}
}

// find returns the hosts that an exclusion applies to. If the job lists a host under exactly that name, then other
// spellings are taken for other hosts, as they are everywhere else.
func (m *hostMatcher) find(e Exclusion) []*jobHost {
	hosts := m.exact[e.Host]
	if len(hosts) == 0 {
		m.indexSpellings()
		name, shortNames := m.canonical(e.Host)
		hosts = slices.Concat(m.byName[name], m.byShortName[name])
		for _, short := range shortNames {
			hosts = append(hosts, m.byName[short]...)
		}
	}
	return without(hosts, func(h *jobHost) bool { return e.Port != 0 && e.Port != h.Port })
}

// incomparable returns a host that could be the machine with the given name, because only one of the two is an IP address.
// It returns nil if there is none, or if the job has a host of that name.
func (m *hostMatcher) incomparable(name string) *jobHost {
	switch {
	case len(m.find(Exclusion{Host: name})) > 0:
		return nil
	case isAddress(name):
		return m.named
	}
	return m.addressed
}

func (m *hostMatcher) indexSpellings() {
	if m.byName != nil {
		return
	}
	m.byName, m.byShortName = hostIndex{}, hostIndex{}
	for _, h := range slices.Backward(m.hosts) {
		name, shortNames := m.canonical(h.Name)
		m.byName[name] = append(m.byName[name], h)
		for _, short := range shortNames {
			m.byShortName[short] = append(m.byShortName[short], h)
		}
		if isAddress(h.Name) {
			m.addressed = h
		} else {
			m.named = h
		}
	}
}

// canonical returns the form in which names are compared, and its shorter forms: "n1" and "n1.lab" for "N1.lab.test.".
func (m *hostMatcher) canonical(name string) (full string, shortNames []string) {
	if address, err := netip.ParseAddr(name); err == nil {
		return address.String(), nil
	}
	if strings.EqualFold(name, "localhost") && m.thisHost != "" {
		name = m.thisHost
	}
	full = strings.TrimSuffix(strings.ToLower(name), ".")
	for i, c := range full {
		if c == '.' {
			shortNames = append(shortNames, full[:i])
		}
	}
	return full, shortNames
}

func isAddress(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil
}
