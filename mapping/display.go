package mapping

import (
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// isDisplayCard reports whether a GPU is there to drive a screen: it is integrated graphics, or tiny beside the host's others.
func isDisplayCard(m *topology.Machine, g topology.GPU) bool {
	const small, timesSmaller = 8 << 30, 4
	if g.Integrated || g.MIG || g.Memory == 0 || g.Memory > small {
		return g.Integrated
	}
	cards := map[string]int64{} // a divided card has the memory of its slices
	for _, other := range m.GPUs {
		if !other.MIG {
			cards[other.PCI] = 0
		}
		cards[other.PCI] += other.Memory
		if !other.Integrated && cards[other.PCI] >= timesSmaller*g.Memory {
			return true
		}
	}
	return false
}

// removeDisplayCards returns found without its display cards, unless a variable lists GPUs or the declared count needs them.
func (u *hostGPUs) removeDisplayCards(node Node, found []topology.GPU, declared int) []topology.GPU {
	if node.Env[cudaVisible] != "" || u.vendor == topology.AMD && node.Env[rocrVisible]+node.Env[hipVisible] != "" {
		return found
	}
	var kept, display []topology.GPU
	healthy := 0
	for _, g := range found {
		switch {
		case !isDisplayCard(node.Machine, g):
			kept = append(kept, g)
			if g.Fault == "" {
				healthy++
			}
		case g.Fault == "":
			display = append(display, g)
		}
	}
	// A display card never replaces a card that is lost, so kept includes the faulty ones.
	if declared > len(kept) {
		return append(kept, display...)
	}
	for _, g := range display {
		u.displayCards = append(u.displayCards, newGPU(g, node.Described))
	}
	if len(display) > 0 {
		u.reasons = append(u.reasons, fmt.Sprintf("GPU %s is for a display, and is used only with gpus=%d",
			text.Sequence(gpuIndexes(u.displayCards)), healthy+len(display)))
	}
	return kept
}

// addNamedDisplayCards adds to a host's GPUs the display cards that its gpu_order or a pin names.
func (s *surveyor) addNamedDisplayCards(h *jobHost) {
	for _, g := range h.usable.displayCards {
		isNamedByPin := func(pin *pin) bool {
			return pin != nil && pin.GPUs != nil && (pin.host == nil || pin.host == h) && slices.ContainsFunc(*pin.GPUs, g.isNamedBy)
		}
		if slices.ContainsFunc(h.gpuOrder(), g.isNamedBy) || slices.ContainsFunc(s.job.pins, isNamedByPin) {
			own := *h.usable // a copy, because identical hosts share one hostGPUs
			own.gpus = append(slices.Clip(own.gpus), g)
			h.usable = &own
		}
	}
}
