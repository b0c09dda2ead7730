// Package fold shortens the lists of hosts and numbers in plans and in their messages, and keeps their order.
package fold

import (
	"fmt"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
)

// Join formats each item, and joins the results with commas.
func Join[T any](items []T, format func(T) string) string {
	if len(items) == 1 {
		return format(items[0])
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = format(item)
	}
	return strings.Join(texts, ",")
}

// Numbers formats numbers in their order, as in "0-3,7", and leaves out the middle of a long list.
func Numbers(numbers []int) string { return Elide(text.Ranges(numbers), 8) }

// Elide joins items with commas. If there are more than most, it leaves out the middle of the list.
func Elide(items []string, most int) string {
	if len(items) > most {
		return strings.Join(items[:most/2], ",") + ",...," + items[len(items)-1]
	}
	return strings.Join(items, ",")
}

// Names formats a list of hosts as a hostfile would, as in "n[01-64],login", and leaves out the middle of a long list.
type Names struct {
	items []string
	last  text.Series
	Count int
}

// Add appends a host to the list.
func (f *Names) Add(name string) {
	f.Count++
	extended := f.last.Extend(name)
	if !extended {
		f.items, f.last = append(f.items, f.last.String()), text.Series{}
		f.last.Extend(name)
	}
}

func (f *Names) String() string {
	const most = 4
	items := append(f.items, f.last.String())
	if len(items) > most {
		return fmt.Sprintf("%s (%d hosts)", Elide(items, most), f.Count)
	}
	return strings.Join(items, ",")
}
