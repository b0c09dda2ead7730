package hostfile

import (
	"errors"
	"fmt"
)

// list gathers entries into hosts, in the order of their first mention.
type list struct {
	// tally is how --host and schedulers count: a name alone is one slot, and counts add up.
	// In a hostfile a name alone has automatic slots, and a second count is a mistake.
	tally bool

	hosts    []Host
	mentions []mentions // parallel to hosts
	index    map[endpoint]int
	names    int
}

type endpoint struct {
	name string
	port int
}

type mentions struct {
	bare      int    // those without a slot count
	slots     int    // the sum of the counts
	countedAt string // origin of the first count
	auto      bool
}

func (l *list) addWords(words []string, origin string) error {
	if len(words) == 0 {
		return nil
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
		if err := l.mention(e); err != nil {
			return tokenError(e.Origin, e.token, err)
		}
	}
	return nil
}

// reserve sizes a new list for n hosts. Growing it to a million costs more than reading them.
func (l *list) reserve(n int) {
	if l.index == nil {
		l.index = make(map[endpoint]int, n)
		l.hosts, l.mentions = make([]Host, 0, n), make([]mentions, 0, n)
	}
}

func (l *list) mention(e entry) error {
	i, known := l.index[endpoint{e.Name, e.Port}]
	if !known {
		i = len(l.hosts)
		l.index[endpoint{e.Name, e.Port}] = i
		l.hosts, l.mentions = append(l.hosts, e.Host), append(l.mentions, mentions{})
	}
	host, m := &l.hosts[i], &l.mentions[i]
	if key := host.adopt(e.Host); key != "" {
		return fmt.Errorf("%s has another value for %s (first named at %s)", e.Name, key, host.Origin)
	}
	switch {
	case e.autoSlots:
		m.auto = true
	case e.Slots == 0:
		m.bare++
	case m.countedAt == "":
		m.slots, m.countedAt = max(e.Slots, 0), e.Origin
	case l.tally:
		m.slots += max(e.Slots, 0)
	case e.slotsAfterColon:
		return fmt.Errorf("%s already has a slot count at %s; keep one, and give a port as port=N", e.Name, m.countedAt)
	default:
		return fmt.Errorf("%s already has a slot count at %s; keep one", e.Name, m.countedAt)
	}
	return nil
}

// finish settles each host's slots. end is the place to blame for an empty list.
func (l *list) finish(end string) ([]Host, error) {
	if len(l.hosts) == 0 {
		return nil, fmt.Errorf("%s: no hosts are listed", end)
	}
	for i, m := range l.mentions {
		host := &l.hosts[i]
		switch host.Slots = m.slots + m.bare; {
		case m.auto && (m.bare > 0 || m.countedAt != ""):
			return nil, tokenError(host.Origin, host.Name, errors.New("has both ':*' and a number of slots"))
		case m.auto, m.bare == 1 && m.countedAt == "" && !l.tally:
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
