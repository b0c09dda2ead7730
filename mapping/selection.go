package mapping

import (
	"fmt"
	"maps"
	"slices"
)

// A selection is the GPU variables that the user has set for one or more programs. It may have none.
type selection struct{ env map[string]string }

// selections gives programs whose variables are equal the same selection.
type selections struct {
	common *selection
	byText map[string]*selection
}

func newSelections(common map[string]string) *selections {
	s := &selection{common}
	return &selections{common: s, byText: map[string]*selection{fmt.Sprintf("%q", common): s}}
}

func (s *selections) of(p Program) *selection {
	if len(p.GPUEnv) == 0 {
		return s.common
	}
	env := overlayEnv(p.GPUEnv, s.common.env)
	text := fmt.Sprintf("%q", env) // in the order of the keys
	if s.byText[text] == nil {
		s.byText[text] = &selection{env}
	}
	return s.byText[text]
}

// attach gives each program the selection that it asked for, and records that selection on the hosts where the program may run.
func (s *selections) attach(programs []program, asked []Program) {
	type visit struct {
		list      *hostSlots
		selection *selection
	}
	visited := map[visit]bool{}
	for i := range programs {
		p := &programs[i]
		p.selection = s.of(asked[i])
		if len(p.hosts) == 0 || visited[visit{&p.hosts[0], p.selection}] {
			continue
		}
		visited[visit{&p.hosts[0], p.selection}] = true
		alone := []*selection{p.selection} // shared, as most hosts have just one
		for _, h := range p.hosts {
			if h.selections == nil {
				h.selections = alone
			} else if !slices.Contains(h.selections, p.selection) {
				h.selections = append(h.selections, p.selection)
			}
		}
	}
}

func overlayEnv(top, under map[string]string) map[string]string {
	env := make(map[string]string, len(top)+len(under))
	maps.Copy(env, under)
	maps.Copy(env, top)
	return env
}

func (h *jobHost) hasSelection() bool {
	return slices.ContainsFunc(h.selections, func(s *selection) bool { return len(s.env) > 0 })
}

// sets reports whether the host's own environment, or that of a program there, has a variable.
func (h *jobHost) sets(name string) bool {
	_, inherited := h.Env[name]
	return inherited || slices.ContainsFunc(h.selections, func(s *selection) bool {
		_, set := s.env[name]
		return set
	})
}

// selectedGPUs returns the GPUs that any program on the host may use.
func (h *jobHost) selectedGPUs(declared int) *hostGPUs {
	switch len(h.selections) {
	case 0:
		return newHostGPUs(*h.Node, nil, declared)
	case 1:
		return newHostGPUs(*h.Node, h.selections[0].env, declared)
	}
	all := &hostGPUs{selected: map[*selection]*hostGPUs{}}
	for _, s := range h.selections {
		own := newHostGPUs(*h.Node, s.env, declared)
		all.selected[s] = own
		all.vendor, all.declaredOnly, all.described = own.vendor, own.declaredOnly, own.described
		all.hidden = all.hidden || own.hidden
		all.gpus, all.displayCards = appendNew(all.gpus, own.gpus), appendNew(all.displayCards, own.displayCards)
		all.notes, all.reasons = appendNew(all.notes, own.notes), appendNew(all.reasons, own.reasons)
	}
	all.displayCards = slices.DeleteFunc(all.displayCards, func(g GPU) bool { return slices.Contains(all.gpus, g) })
	return all
}

// appendNew appends those of items that list lacks.
func appendNew[T comparable](list, items []T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
