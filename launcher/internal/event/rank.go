package event

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping"
)

// maxNames is how many hosts a message lists by name.
const maxNames = 8

// A Rank is a rank as messages name it.
type Rank struct {
	Number  int
	Host    string
	Program string // empty if the job has only one
	GPUs    []mapping.GPU
}

func (r Rank) String() string {
	var details []string
	if r.Program != "" {
		details = append(details, r.Program)
	}
	for _, gpu := range r.GPUs {
		details = append(details, strings.TrimSuffix("GPU "+strconv.Itoa(gpu.Index)+", "+gpu.UUID, ", "))
	}
	name := fmt.Sprintf("rank %d on %s", r.Number, r.Host)
	if len(details) > 0 {
		name += " (" + strings.Join(details, "; ") + ")"
	}
	return name
}

// Hosts lists the first few of names.
func Hosts(names []string) string {
	list := strings.Join(names[:min(len(names), maxNames)], ", ")
	if len(names) > maxNames {
		list += fmt.Sprintf(" and %d more", len(names)-maxNames)
	}
	return list
}

// Bytes returns a size in MiB or GiB.
func Bytes(n uint64) string {
	if n >= 1<<30 {
		return fmt.Sprintf("%.1f GiB", float64(n)/(1<<30))
	}
	return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20))
}

// Count returns a number and its noun, as in "1 rank" and "2 ranks".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func rankList(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + strconv.Itoa(ranks[0])
	}
	return "ranks " + text.Set(ranks)
}
