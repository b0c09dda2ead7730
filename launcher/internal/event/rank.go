package event

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/mapping"
)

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
