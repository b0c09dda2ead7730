// Package text formats the numbers, sizes and lists in gorun's messages.
package text

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// Plural returns a number with its noun, as in "1 rank" and "2 ranks".
func Plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// Range returns "3-7", or "3" if first and last are equal.
func Range(first, last int) string {
	if first == last {
		return strconv.Itoa(first)
	}
	return strconv.Itoa(first) + "-" + strconv.Itoa(last)
}

// Ranges replaces each series of consecutive numbers with its [Range], and keeps their order.
func Ranges(numbers []int) []string {
	var ranges []string
	for len(numbers) > 0 {
		n := 1
		for n < len(numbers) && numbers[n] == numbers[0]+n {
			n++
		}
		ranges, numbers = append(ranges, Range(numbers[0], numbers[n-1])), numbers[n:]
	}
	return ranges
}

// Set formats numbers, which may be in any order and repeated, as in "0-5,7".
func Set(numbers []int) string {
	return strings.Join(Ranges(slices.Compact(slices.Sorted(slices.Values(numbers)))), ",")
}

// ShortSet is like [Set], but cuts a list that is too long for a line, as in "0,2,4,... (256 in all)".
func ShortSet(numbers []int) string {
	const width = 40
	set := Set(numbers)
	if len(set) <= width {
		return set
	}
	return fmt.Sprintf("%s,... (%d in all)", set[:strings.LastIndexByte(set[:width/2], ',')], len(numbers))
}

// Numbered names things by their numbers, as in "GPU 3" and "ranks 0-3,8".
func Numbered(noun string, numbers []int) string {
	if len(numbers) > 1 {
		noun += "s"
	}
	return noun + " " + Set(numbers)
}

// List joins the first eight names with commas, and counts the rest.
func List(names []string) string {
	const most = 8
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// Sequence formats numbers in their order, as in "0-3,7", and leaves out the middle of a long list.
func Sequence(numbers []int) string { return Elide(Ranges(numbers), 8) }

// Elide joins items with commas. If there are more than most, it leaves out the middle of the list.
func Elide(items []string, most int) string {
	if len(items) > most {
		return strings.Join(items[:most/2], ",") + ",...," + items[len(items)-1]
	}
	return strings.Join(items, ",")
}

// Join formats each item, and joins the results with a separator.
func Join[T any](items []T, separator string, format func(T) string) string {
	if len(items) == 1 {
		return format(items[0])
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = format(item)
	}
	return strings.Join(texts, separator)
}

// Align lines up the cells of a table, which tabs separate, and leaves no spaces at the ends of its lines.
func Align(table string) string {
	var aligned, trimmed strings.Builder
	out := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	fmt.Fprint(out, table)
	_ = out.Flush() // a Builder takes all
	for line := range strings.Lines(aligned.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return trimmed.String()
}

// Shorten cuts s to at most that many characters, of which the last is then an ellipsis.
func Shorten(s string, most int) string {
	if runes := []rune(s); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return s
}

// Size formats a number of bytes, as in "512 B", "1.25 MiB" and "80 GiB".
func Size[N int | int64 | uint64](bytes N) string {
	value, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for value >= 1024 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	if value >= 10 {
		return fmt.Sprintf("%.0f %s", value, units[0])
	}
	return fmt.Sprintf("%.3g %s", value, units[0])
}
