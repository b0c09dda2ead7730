package text

import (
	"fmt"
	"strconv"
	"strings"
)

// Hosts formats a list of hosts as a hostfile would, as in "n[01-64],login", and keeps their order.
func Hosts(names []string) string {
	var list HostList
	for _, name := range names {
		list.Add(name)
	}
	return strings.Join(append(list.items, list.last.String()), ",")
}

// A HostList is like [Hosts], but takes one name at a time, and leaves out the middle of a long list.
type HostList struct {
	items []string
	last  Series
	Count int
}

// Add appends a host to the list.
func (l *HostList) Add(name string) {
	l.Count++
	extended := l.last.Extend(name)
	if !extended {
		l.items, l.last = append(l.items, l.last.String()), Series{}
		l.last.Extend(name)
	}
}

func (l *HostList) String() string {
	const most = 4
	items := append(l.items, l.last.String())
	if len(items) > most {
		return fmt.Sprintf("%s (%d hosts)", Elide(items, most), l.Count)
	}
	return strings.Join(items, ",")
}

// A Series holds names in which one number counts up, such as n01, n02 and n03.
type Series struct {
	First, last string
	Length      int
	start, end  int    // where the number is in First
	from        uint64 // its value there
}

// Extend adds a name if it is the next of the series, and reports whether it was.
func (r *Series) Extend(name string) bool {
	if r.Length == 0 {
		*r = Series{First: name, last: name, Length: 1}
		return true
	}
	if r.Length == 1 {
		var err error
		r.start, r.end = changedNumber(r.First, name)
		r.from, err = strconv.ParseUint(r.First[r.start:r.end], 10, 64)
		if err != nil {
			return false
		}
	}
	digits, hasPrefix := strings.CutPrefix(name, r.First[:r.start])
	digits, hasSuffix := strings.CutSuffix(digits, r.First[r.end:])
	if !hasPrefix || !hasSuffix {
		return false
	}
	number, err := strconv.ParseUint(digits, 10, 60) // as in a hostfile's ranges
	width := r.end - r.start
	padded := len(digits) == width || (len(digits) > width && digits[0] != '0')
	if err != nil || !padded || number <= r.from || number-r.from != uint64(r.Length) {
		return false
	}
	r.last, r.Length = name, r.Length+1
	return true
}

// changedNumber returns the bounds in a of the digits at which b first differs from it. Addresses and ports have none.
func changedNumber(a, b string) (start, end int) {
	if strings.ContainsAny(a, ": ") {
		return 0, 0
	}
	isDigit := func(i int) bool { return i >= 0 && i < len(a) && '0' <= a[i] && a[i] <= '9' }
	for start < min(len(a), len(b)) && a[start] == b[start] {
		start++
	}
	for isDigit(start - 1) {
		start--
	}
	for end = start; isDigit(end); {
		end++
	}
	return start, end
}

func (r *Series) String() string {
	if r.Length < 2 {
		return r.First
	}
	suffix := r.First[r.end:]
	return r.First[:r.start] + "[" + r.First[r.start:r.end] + "-" + r.last[r.start:len(r.last)-len(suffix)] + "]" + suffix
}
