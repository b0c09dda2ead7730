package topology

import (
	"fmt"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
)

// A Use is what one GPU was doing at one moment. It is not part of a Machine, so that it is never saved with one.
type Use struct {
	MemoryUsed int64     // bytes
	Percent    int       // of the time in which a kernel ran; -1 if the GPU does not say
	Processes  []Process // largest first. In a container, those of others may be missing
	// Busy says that somebody is working on the GPU. A desktop does not count, but used memory that belongs to no
	// visible process does.
	Busy bool
	// Light says that a Busy GPU has only small, idle contexts on it, so that a job can run beside them.
	Light bool
	// MPS says that NVIDIA's Multi-Process Service lets processes share a card that is in exclusive mode.
	MPS bool
}

// A Process is one that has a GPU open.
type Process struct {
	PID        int
	Name, User string // empty if the process cannot be seen from here
	Memory     int64  // bytes on the GPU; 0 if unknown
	Display    bool   // it is part of a desktop
}

// String returns a summary such as "71 GiB used, 93% load, by python (alice, pid 4242)".
func (u Use) String() string {
	const listed = 3
	parts := []string{text.Size(u.MemoryUsed) + " used"}
	if u.Percent >= 0 {
		parts = append(parts, fmt.Sprintf("%d%% load", u.Percent))
	}
	var workers []string
	for _, p := range u.Processes {
		switch {
		case p.Display:
		case p.Name == "":
			workers = append(workers, fmt.Sprintf("pid %d", p.PID))
		default:
			workers = append(workers, fmt.Sprintf("%s (%s, pid %d)", p.Name, p.User, p.PID))
		}
	}
	switch {
	case len(workers) > listed:
		parts = append(parts, fmt.Sprintf("by %s and %d more", strings.Join(workers[:listed], ", "), len(workers)-listed))
	case len(workers) > 0:
		parts = append(parts, "by "+strings.Join(workers, ", "))
	case u.Busy:
		parts = append(parts, "by a process that cannot be seen from here")
	}
	return strings.Join(parts, ", ")
}
