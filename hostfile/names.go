package hostfile

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

var errTooManyHosts = fmt.Errorf("more than the limit of %d hosts", MaxHosts)

// Expand returns the names that a pattern such as "rack[1-2]n[01-04,9]" stands for, in order.
// A plain name or an IP address stands for itself.
func Expand(pattern string) ([]string, error) {
	return expand(pattern, MaxHosts)
}

// expand refuses a pattern of more than limit names before it builds any.
func expand(pattern string, limit int) ([]string, error) {
	if limit < 1 {
		return nil, errTooManyHosts
	}
	if strings.Contains(pattern, ":") {
		address, err := parseIPv6(pattern)
		return []string{address}, err
	}
	groups, tail, err := parseGroups(pattern, limit)
	if err != nil {
		return nil, err
	}
	if len(groups) == 0 {
		return []string{tail}, nil
	}
	names := []string{""}
	var text, digits []byte
	for i, g := range groups {
		longer, suffix := make([]string, 0, len(names)*g.size), ""
		if i == len(groups)-1 {
			suffix = tail
		}
		for _, name := range names {
			for _, s := range g.spans {
				for n := s.first; n <= s.last; n++ {
					digits = strconv.AppendInt(digits[:0], int64(n), 10)
					text = append(append(text[:0], name...), g.prefix...)
					for range s.width - len(digits) {
						text = append(text, '0')
					}
					text = append(append(text, digits...), suffix...)
					longer = append(longer, string(text))
				}
			}
		}
		names = longer
	}
	return names, nil
}

func parseIPv6(text string) (string, error) {
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	address, err := netip.ParseAddr(text)
	if err != nil {
		return "", errors.New("not a host name or an IPv6 address")
	}
	if address.Zone() != "" {
		return text, checkWord("zone", address.Zone(), "._-")
	}
	return text, nil
}

// group is some text and the bracketed numbers that follow it.
type group struct {
	prefix string
	spans  []span
	size   int
}

// A span is a range of numbers, each padded with zeros to width digits.
type span struct{ first, last, width int }

// parseGroups splits a pattern into its groups, and the text after the last. It checks the longest name that could result.
func parseGroups(pattern string, limit int) (groups []group, tail string, err error) {
	const maxGroups = 8
	total, longest := 1, ""
	for {
		prefix, rest, opened := strings.Cut(pattern, "[")
		if !opened {
			return groups, pattern, checkWord("host name", longest+pattern, "._-+")
		}
		inside, rest, closed := strings.Cut(rest, "]")
		if !closed {
			return nil, "", errors.New("the range has no closing ']'")
		}
		if len(groups) == maxGroups {
			return nil, "", fmt.Errorf("a name has at most %d ranges", maxGroups)
		}
		g, widest := group{prefix: prefix}, 0
		for item := range strings.SplitSeq(inside, ",") {
			s, err := parseSpan(strings.TrimSpace(item))
			if err != nil {
				return nil, "", err
			}
			g.spans = append(g.spans, s)
			widest = max(widest, s.width, len(strconv.Itoa(s.last)))
			g.size += s.last - s.first + 1
			if g.size > limit/total {
				return nil, "", errTooManyHosts
			}
		}
		total *= g.size
		longest += prefix + strings.Repeat("0", widest)
		groups, pattern = append(groups, g), rest
	}
}

// parseSpan reads "7" or "01-04". The first number sets the zero padding.
func parseSpan(text string) (span, error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(from, 10, 60)
	last, err2 := strconv.ParseUint(to, 10, 60)
	switch {
	case err1 != nil || err2 != nil:
		return span{}, errors.New("a range holds numbers, as in n[01-04,9]")
	case last < first:
		return span{}, fmt.Errorf("the range %d-%d runs backwards", first, last)
	}
	return span{int(first), int(last), len(from)}, nil
}
