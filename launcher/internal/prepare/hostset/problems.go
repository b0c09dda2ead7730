package hostset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// ErrLost is wrapped by the errors from [Lost]. A job that can do without the host may plan again.
var ErrLost = errors.New("was lost")

// Lost explains why a host gave no answer to a question.
func Lost(ctx context.Context, h *pool.Host, cause error) error {
	if ctx.Err() != nil {
		return event.Interruption(ctx)
	}
	return &event.Failure{Status: wire.StatusHost, Rank: -1, Host: h.Name, Err: fmt.Errorf("host %v %w: %w", h, ErrLost, cause)}
}

// FirstLost returns [Lost] for the first host that has an error, or nil. errs is parallel to hosts.
func FirstLost(ctx context.Context, hosts []*pool.Host, errs []error) error {
	for i, err := range errs {
		if err != nil {
			return Lost(ctx, hosts[i], err)
		}
	}
	return nil
}

// Refusal lists the hosts' problems, or returns nil if there are none. The first one sets the status.
func Refusal(hosts []*pool.Host, problemOf func(*pool.Host) wire.Problem) error {
	var failure *event.Failure
	var problems Groups[string]
	for _, h := range hosts {
		if problem := problemOf(h); problem.Status != 0 {
			problems.Add(problem.Text, h)
			failure = cmp.Or(failure, &event.Failure{Status: problem.Status, Rank: -1, Host: h.Name})
		}
	}
	switch lines := problems.Lines(); len(lines) {
	case 0:
		return nil
	case 1:
		failure.Err = errors.New(lines[0])
	default:
		failure.Err = errors.New("no rank was started:\n  " + strings.Join(lines, "\n  "))
	}
	if commands := loginCommands(hosts); commands != "" {
		failure.Err = fmt.Errorf("%w\n  to check and accept each key, run:%s", failure.Err, commands)
	}
	return failure
}

// loginCommands returns lines for a shell, which log in to each host whose key is unknown.
func loginCommands(hosts []*pool.Host) string {
	names := map[string][]string{}
	for _, h := range hosts {
		if command := h.LoginCommand(); command != "" {
			names[command] = append(names[command], h.Name)
		}
	}
	var lines strings.Builder
	for _, command := range slices.Sorted(maps.Keys(names)) {
		if list := text.Command(names[command]); len(names[command]) == 1 {
			fmt.Fprintf(&lines, "\n    %s %s true", command, list)
		} else {
			fmt.Fprintf(&lines, "\n    for host in %s; do %s \"$host\" true; done", list, command)
		}
	}
	return lines.String()
}

// Partition separates the hosts that are ready and have no problem from the others.
func Partition(hosts []*pool.Host) (usable, unusable []*pool.Host) {
	for _, h := range hosts {
		if h.Usable() {
			usable = append(usable, h)
		} else {
			unusable = append(unusable, h)
		}
	}
	return usable, unusable
}

// namesOf returns the hosts' names as messages show them.
func namesOf(hosts []*pool.Host) []string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.String()
	}
	return names
}

// Groups gathers hosts by what is to be said about them, so that each thing is said once. The zero value is empty.
type Groups[Key comparable] struct {
	keys  []Key
	names map[Key][]string
}

// Add puts a host in a key's group.
func (g *Groups[Key]) Add(key Key, h *pool.Host) {
	if g.names == nil {
		g.names = map[Key][]string{}
	}
	if g.names[key] == nil {
		g.keys = append(g.keys, key)
	}
	g.names[key] = append(g.names[key], h.String())
}

// All yields each key with the names of its hosts, in the order in which the keys were first added.
func (g *Groups[Key]) All(yield func(Key, []string) bool) {
	for _, key := range g.keys {
		if !yield(key, g.names[key]) {
			return
		}
	}
}

// Lines returns a line for each group, as in "node1, node2: key".
func (g *Groups[Key]) Lines() (lines []string) {
	for key, names := range g.All {
		lines = append(lines, fmt.Sprintf("%s: %v", text.List(names), key))
	}
	return lines
}
