package mapping

import (
	"fmt"
	"strconv"
	"strings"
)

const outputBuffer = 64 << 10

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

func join[T any](items []T, text func(T) string) string {
	if len(items) == 1 {
		return text(items[0])
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, ",")
}

// numberList keeps the order of numbers, folds runs as in "0-3,7", and leaves out the middle of a long list.
func numberList(numbers []int) string {
	if len(numbers) < 2 {
		return join(numbers, strconv.Itoa)
	}
	var items []string
	for len(numbers) > 0 {
		n := 1
		for n < len(numbers) && numbers[n] == numbers[0]+n {
			n++
		}
		item := strconv.Itoa(numbers[0])
		if n > 1 {
			item += "-" + strconv.Itoa(numbers[n-1])
		}
		items, numbers = append(items, item), numbers[n:]
	}
	return elide(items, 8)
}

func elide(items []string, most int) string {
	if len(items) > most {
		return strings.Join(items[:most/2], ",") + ",...," + items[len(items)-1]
	}
	return strings.Join(items, ",")
}

// nameFolder writes hosts as a hostfile would, as in "n[01-64],login", and leaves out the middle of a long list.
type nameFolder struct {
	items []string
	last  nameRun
	hosts int
}

func (f *nameFolder) add(name string) {
	if f.hosts++; !f.last.extend(name) {
		f.items, f.last = append(f.items, f.last.String()), nameRun{}
		f.last.extend(name)
	}
}

func (f *nameFolder) String() string {
	const most = 4
	items := append(f.items, f.last.String())
	if len(items) > most {
		return fmt.Sprintf("%s (%d hosts)", elide(items, most), f.hosts)
	}
	return strings.Join(items, ",")
}

// nameRun is a series of names in which one number counts up.
type nameRun struct {
	first, last string
	length      int
	start, end  int    // where the number is in first
	from        uint64 // its value there
}

// extend adds a name if it is the next of the series.
func (r *nameRun) extend(name string) bool {
	if r.length == 0 {
		*r = nameRun{first: name, last: name, length: 1}
		return true
	}
	if r.length == 1 {
		var err error
		r.start, r.end = changedNumber(r.first, name)
		if r.from, err = strconv.ParseUint(r.first[r.start:r.end], 10, 64); err != nil {
			return false
		}
	}
	digits, hasPrefix := strings.CutPrefix(name, r.first[:r.start])
	digits, hasSuffix := strings.CutSuffix(digits, r.first[r.end:])
	if !hasPrefix || !hasSuffix {
		return false
	}
	number, err := strconv.ParseUint(digits, 10, 60) // as in a hostfile's ranges
	width := r.end - r.start
	if padded := len(digits) == width || (len(digits) > width && digits[0] != '0'); err != nil || !padded || number <= r.from || number-r.from != uint64(r.length) {
		return false
	}
	r.last, r.length = name, r.length+1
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

func (r *nameRun) String() string {
	if r.length < 2 {
		return r.first
	}
	suffix := r.first[r.end:]
	return r.first[:r.start] + "[" + r.first[r.start:r.end] + "-" + r.last[r.start:len(r.last)-len(suffix)] + "]" + suffix
}
