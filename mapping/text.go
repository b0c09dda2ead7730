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

// foldNames writes hosts as a hostfile would, as in "n[01-64],login", and leaves out the middle of a long list.
func foldNames(names []string) string {
	var items []string
	for rest := names; len(rest) > 0; {
		item, n := numberedRun(rest)
		items, rest = append(items, item), rest[n:]
	}
	const most = 4
	if len(items) > most {
		return fmt.Sprintf("%s (%d hosts)", elide(items, most), len(names))
	}
	return strings.Join(items, ",")
}

// numberedRun folds the leading names in which one number counts up, and says how many they are.
func numberedRun(names []string) (string, int) {
	first := names[0]
	if len(names) == 1 || strings.ContainsAny(first, ": ") {
		return first, 1
	}
	isDigit := func(i int) bool { return i >= 0 && i < len(first) && '0' <= first[i] && first[i] <= '9' }
	start := 0
	for start < min(len(first), len(names[1])) && first[start] == names[1][start] {
		start++
	}
	for isDigit(start - 1) {
		start--
	}
	end := start
	for isDigit(end) {
		end++
	}
	prefix, digits, suffix := first[:start], first[start:end], first[end:]
	from, err := strconv.Atoi(digits)
	n, last := 1, digits
	for ; err == nil && n < len(names); n++ {
		next := strconv.Itoa(from + n)
		next = strings.Repeat("0", max(len(digits)-len(next), 0)) + next
		if names[n] != prefix+next+suffix {
			break
		}
		last = next
	}
	if n == 1 {
		return first, 1
	}
	return prefix + "[" + digits + "-" + last + "]" + suffix, n
}
