package mapping

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// hostGPUs is the GPUs of a host that a job may use, in the order in which ranks take them.
type hostGPUs struct {
	gpus       []GPU
	vendor     topology.Vendor // empty unless the GPUs are real, and so can be selected
	invented   bool            // they are only a declared count
	withheld   []string        // why there are not more
	excluded   []GPU
	described  bool
	notes      []string
	declarable int // the gpus = N of a written plan; 0 leaves the GPUs to be found

	displayCards []GPU // left out of gpus

	hidden       bool   // a variable says that ranks are to have no GPU
	hiddenByUser bool   // that variable is one of the job's, and not just the host's
	problem      string // why ranks cannot have the GPUs that they were meant to have here, and must not run on CPUs instead
	// selected holds the GPUs that each of the host's selections allows, if it has several.
	selected map[*selection]*hostGPUs
}

func (u *hostGPUs) caveat() string {
	if len(u.withheld) == 0 {
		return ""
	}
	return " (" + strings.Join(u.withheld, "; ") + ")"
}

func (u *hostGPUs) warn(text string) {
	u.withheld, u.notes = append(u.withheld, text), append(u.notes, text)
}

// gpuCache lets the many like hosts of a dry run share one list of GPUs.
type gpuCache map[gpuCacheKey]*hostGPUs

type gpuCacheKey struct {
	machine            *topology.Machine
	declared           int
	trusted, described bool
}

func (cache gpuCache) of(node Node, declared int) *hostGPUs {
	key := gpuCacheKey{node.Machine, declared, node.Trusted, node.Described}
	if cache[key] == nil {
		cache[key] = newHostGPUs(node, nil, declared)
		cache[key].keepFirst(declared)
	}
	return cache[key]
}

// newHostGPUs returns the GPUs that both the host's own variables and the chosen ones, which are the user's, allow.
func newHostGPUs(node Node, chosen map[string]string, declared int) *hostGPUs {
	u := &hostGPUs{declarable: max(declared, 0)}
	described := node.Described && node.Machine != nil && len(node.Machine.GPUs) > 0
	if declared > 0 && node.Trusted && !described {
		u.invented, u.notes = true, []string{"the declared GPUs are taken on trust"}
		for index := range declared {
			u.gpus = append(u.gpus, GPU{Index: index})
		}
		return u
	}
	if node.Machine == nil {
		return u
	}
	vendor, found := selectable(node.Machine)
	if !node.Described {
		u.vendor = vendor
	}
	if declared == hostfile.None {
		u.withheld = []string{"it says gpus=0"}
		return u
	}
	if described {
		u.notes = append(u.notes, "the described GPUs are taken on trust")
	} else {
		found, node.Env = u.applyVariables(node, found, chosen)
	}
	found = u.setAsideDisplayCards(node, found, declared)
	fault := node.Machine.DriverFault
	if fault != "" {
		u.warn("GPU driver: " + fault)
	}
	for _, g := range found {
		switch {
		case g.Fault == "":
			u.gpus = append(u.gpus, newGPU(g, node.Described))
		case g.Fault != fault:
			u.warn(fmt.Sprintf("%s is not used: %s", strings.TrimSpace(fmt.Sprintf("GPU %d %s", g.Index, g.UUID)), g.Fault))
		}
	}
	u.described = described
	if len(u.gpus) == 0 && !u.hidden && isBroken(node.Machine, found) {
		u.problem = "none of its GPUs works" + u.caveat() + "; have it repaired, or run on CPUs with --no-gpu"
	}
	return u
}

// isBroken reports whether NVIDIA's driver, or one of the found cards, has failed. Mere lack of access is no failure.
func isBroken(m *topology.Machine, found []topology.GPU) bool {
	if m.DriverFault != "" {
		return !slices.ContainsFunc(m.GPUs, func(g topology.GPU) bool { return g.NoAccess })
	}
	return slices.ContainsFunc(found, func(g topology.GPU) bool { return g.Vendor == topology.NVIDIA && g.Fault != "" && !g.NoAccess })
}

// keepBest puts first the GPUs that a declared count is to keep.
func (u *hostGPUs) keepBest(declared int, better func(a, b GPU) int) {
	if declared > 0 && declared < len(u.gpus) && !slices.IsSortedFunc(u.gpus, better) {
		slices.SortStableFunc(u.gpus, better)
		u.declarable = 0
	}
}

// keepFirst cuts the GPUs down to a declared count.
func (u *hostGPUs) keepFirst(declared int) {
	if len(u.excluded) > 0 && !u.invented {
		u.declarable = 0
	}
	if declared > 0 && declared < len(u.gpus) {
		u.gpus, u.withheld = u.gpus[:declared], append(u.withheld, fmt.Sprintf("only the %d declared are used", declared))
	}
	if u.described && !slices.ContainsFunc(u.gpus, func(g GPU) bool { return g.Index >= len(u.gpus) }) {
		u.declarable = len(u.gpus) // so that the written plan does without the description
	}
}

func newGPU(g topology.GPU, described bool) GPU {
	if described {
		g.UUID = ""
	}
	return GPU{Index: g.Index, UUID: g.UUID, PCI: g.PCI, ordinal: g.Ordinal}
}

// selectable returns the GPUs of one vendor, since a program is built for one. NVIDIA comes first,
// unless its cards are only for a display.
func selectable(m *topology.Machine) (topology.Vendor, []topology.GPU) {
	for _, healthy := range []bool{true, false} {
		for _, vendor := range []topology.Vendor{topology.NVIDIA, topology.AMD, ""} {
			gpus := slices.DeleteFunc(slices.Clone(m.GPUs), func(g topology.GPU) bool { return g.Vendor != vendor })
			if slices.ContainsFunc(gpus, func(g topology.GPU) bool { return !healthy || g.Fault == "" && !isDisplayCard(m, g) }) {
				return vendor, gpus
			}
		}
	}
	return "", nil
}
