package hostfile

import (
	"cmp"
	"errors"
	"fmt"
)

// list gathers entries into hosts, in the order of their first mention.
type list struct {
	// addsSlots is set for --host and for schedulers, where a name alone is one slot, and counts add up.
	// In a hostfile a name alone has automatic slots, and a second count is a mistake, except in Hydra's form.
	addsSlots bool
	// inPairs says that each entry begins with a host and its slot count, as those of LSF and Grid Engine do.
	inPairs bool

	hosts     []Host
	mentions  []mentions       // parallel to hosts
	index     map[endpoint]int // nil while the names ascend, since none can then be a repeat
	countedAt map[int]string   // where a host's first slot count is, if not at its first mention
	names     int              // how many names have been added, with ranges expanded
	repeats   int              // how many Repeats the hosts have
}

type endpoint struct {
	name string
	port int
}

// mentions sums up the entries that name one host.
type mentions struct {
	bare          int32 // how many have no slot count
	slots         int32 // the sum of the counts, which stops just past MaxSlots
	counted, auto bool  // one of them has a count; one is written "host:*"
}

func (l *list) addWords(words []string, origin string) error {
	switch {
	case len(words) == 0:
		return nil
	case l.inPairs && len(words) == 1:
		return tokenError(origin, words[0], errors.New("the slot count is missing"))
	case l.inPairs:
		words = []string{words[0], "slots=" + words[1]}
	}
	e, err := parseEntry(words, origin)
	if err != nil {
		return err
	}
	return l.add(e)
}

func (l *list) add(e entry) error {
	names, err := expand(e.Name, MaxHosts-l.names)
	if err != nil {
		return tokenError(e.Origin, e.token, err)
	}
	l.names += len(names)
	l.reserve(len(names))
	for _, e.Name = range names {
		if err := l.addHost(&e); err != nil {
			return tokenError(e.Origin, e.token, err)
		}
	}
	return nil
}

// reserve makes room for n more hosts. Growing a list to a million by small steps costs more than reading them.
func (l *list) reserve(n int) {
	if len(l.hosts)+n > cap(l.hosts) {
		n = max(n, min(len(l.hosts), MaxHosts-l.names))
		l.hosts = append(make([]Host, 0, len(l.hosts)+n), l.hosts...)
		l.mentions = append(make([]mentions, 0, cap(l.hosts)), l.mentions...)
	}
}

// indexOf returns where a host is in the list, or is to be appended.
func (l *list) indexOf(name string, port int) int {
	end := len(l.hosts)
	if l.index == nil {
		if end == 0 || ascends(l.hosts[end-1].Name, name) {
			return end
		}
		l.index = make(map[endpoint]int, cap(l.hosts))
		for i := range l.hosts {
			l.index[endpoint{l.hosts[i].Name, l.hosts[i].Port}] = i
		}
	}
	if i, known := l.index[endpoint{name, port}]; known {
		return i
	}
	l.index[endpoint{name, port}] = end
	return end
}

// ascends orders names so that n9 comes before n10.
func ascends(a, b string) bool { return len(a) < len(b) || len(a) == len(b) && a < b }

// addHost adds an entry whose Name is a single host.
func (l *list) addHost(e *entry) error {
	i := l.indexOf(e.Name, e.Port)
	if i == len(l.hosts) {
		l.hosts, l.mentions = append(l.hosts, e.Host), append(l.mentions, mentions{})
	} else {
		conflict := l.hosts[i].merge(e.Host)
		if conflict != "" {
			return fmt.Errorf("%s has another value for %s (first named at %s)", e.Name, conflict, l.hosts[i].Origin)
		}
	}
	switch m := &l.mentions[i]; {
	case e.autoSlots:
		m.auto = true
	case e.Slots == 0:
		m.bare++
	case !m.counted || l.addsSlots:
		if !m.counted && e.Origin != l.hosts[i].Origin {
			if l.countedAt == nil {
				l.countedAt = map[int]string{}
			}
			l.countedAt[i] = e.Origin
		}
		m.slots, m.counted = min(m.slots+int32(max(e.Slots, 0)), MaxSlots+1), true
	case e.slotsAfterColon && l.hosts[i].slotsAfterColon && !looksLikePort(e.Slots): // Hydra's form
		if l.hosts[i].repeats == nil {
			l.hosts[i].repeats = new([]Repeat)
		}
		repeat := Repeat{Place: len(l.hosts) + l.repeats, Slots: max(e.Slots, 0)}
		*l.hosts[i].repeats = append(*l.hosts[i].repeats, repeat)
		m.slots, l.repeats = min(m.slots+int32(repeat.Slots), MaxSlots+1), l.repeats+1
	default:
		remedy := "keep one"
		if e.slotsAfterColon {
			remedy += ", and give a port as port=N"
		}
		return fmt.Errorf("%s already has a slot count at %s; %s", e.Name, cmp.Or(l.countedAt[i], l.hosts[i].Origin), remedy)
	}
	return nil
}

// finish works out each host's slots. end is the place that the error for an empty list names.
func (l *list) finish(end string) ([]Host, error) {
	if len(l.hosts) == 0 {
		return nil, fmt.Errorf("%s: no hosts are listed", end)
	}
	for i, m := range l.mentions {
		host := &l.hosts[i]
		host.Slots = int(m.slots + m.bare)
		switch {
		case m.auto && (m.bare > 0 || m.counted):
			return nil, tokenError(host.Origin, host.Name, errors.New("has both ':*' and a number of slots"))
		case m.auto, m.bare == 1 && !m.counted && !l.addsSlots:
			host.Slots = 0
		case host.Slots == 0:
			host.Slots = None
		case host.Slots > MaxSlots:
			return nil, tokenError(host.Origin, host.Name, fmt.Errorf("more than the limit of %d slots", MaxSlots))
		case host.MaxSlots != 0 && host.Slots > host.MaxSlots:
			return nil, tokenError(host.Origin, host.Name, fmt.Errorf("slots=%d is more than max_slots=%d", host.Slots, host.MaxSlots))
		}
	}
	return l.hosts, nil
}
