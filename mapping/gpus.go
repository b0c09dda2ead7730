package mapping

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/internal/mapfile"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// hostGPUs holds the GPUs of a host that a job may use.
type hostGPUs struct {
	gpus         []GPU // in the order in which ranks take them
	excluded     []GPU // left out of gpus by an Exclusion
	displayCards []GPU // left out of gpus because they are there to drive a screen

	vendor        topology.Vendor // empty unless the GPUs were found on the host, so that variables can select them
	declaredOnly  bool            // the GPUs are made up from a declared count
	described     bool            // the GPUs come from a topology file
	gpusToDeclare int             // see Host.GPUsToDeclare

	reasons []string // why there are not more GPUs, for messages
	notes   []string // warnings to give if the host gets ranks
	problem string   // the error to give if it gets ranks that were meant to have GPUs, so that they do not run on CPUs

	hidden       bool // a variable says that ranks are to have no GPU
	hiddenByUser bool // that variable is one of the job's, and not just the host's

	// selected holds the GPUs that each of the host's selections allows, if it has several.
	selected map[*selection]*hostGPUs
}

// explanation returns the reasons in parentheses, to follow a number of GPUs in a message, or "" if there are none.
func (u *hostGPUs) explanation() string {
	if len(u.reasons) == 0 {
		return ""
	}
	return " (" + strings.Join(u.reasons, "; ") + ")"
}

func (u *hostGPUs) warn(text string) {
	u.reasons, u.notes = append(u.reasons, text), append(u.notes, text)
}

// gpuCache lets the many identical hosts of a dry run share one list of GPUs.
type gpuCache map[gpuCacheKey]*hostGPUs

type gpuCacheKey struct {
	machine                     *topology.Machine
	declared                    int
	trusted, described, granted bool
}

func (cache gpuCache) of(node Node, declared int) *hostGPUs {
	key := gpuCacheKey{node.Machine, declared, node.Trusted, node.Described, node.GPUsGranted}
	if cache[key] == nil {
		cache[key] = newHostGPUs(node, nil, declared)
		cache[key].limitToDeclaredCount(declared)
	}
	return cache[key]
}

// newHostGPUs returns the GPUs that both the host's own variables and the chosen ones, which are the user's, allow.
func newHostGPUs(node Node, chosen map[string]string, declared int) *hostGPUs {
	u := &hostGPUs{gpusToDeclare: max(declared, 0)}
	described := node.Described && node.Machine != nil && len(node.Machine.GPUs) > 0
	if declared > 0 && node.Trusted && !described {
		u.declaredOnly, u.notes = true, []string{"the declared GPUs are taken on trust"}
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
		u.reasons = []string{"it says gpus=0"}
		return u
	}
	if described {
		u.notes = append(u.notes, "the described GPUs are taken on trust")
	} else {
		found, node.Env = u.applyVariables(node, found, chosen)
	}
	found = u.removeDisplayCards(node, found, declared)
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
	switch {
	case len(u.gpus) > 0 || u.hidden:
	case isBroken(node.Machine, found):
		u.problem = "none of its GPUs works" + u.explanation() + "; have it repaired, or run on CPUs with --no-gpu"
	case node.GPUsGranted && u.problem == "" && !slices.ContainsFunc(node.Machine.GPUs, isIntel):
		u.problem = "the scheduler has given the job GPUs there, but gorun finds none" + u.explanation() +
			"; have its GPU driver checked, or add --no-gpu to run without assigning any"
	}
	return u
}

// isIntel recognises cards that gorun does not assign, and that ranks may use all the same.
func isIntel(g topology.GPU) bool { return g.Vendor == topology.Intel }

// isBroken reports whether NVIDIA's driver, or one of the found cards, has failed. Mere lack of access is no failure.
func isBroken(m *topology.Machine, found []topology.GPU) bool {
	if m.DriverFault != "" {
		return !slices.ContainsFunc(m.GPUs, func(g topology.GPU) bool { return g.NoAccess })
	}
	return slices.ContainsFunc(found, func(g topology.GPU) bool { return g.Vendor == topology.NVIDIA && g.Fault != "" && !g.NoAccess })
}

// sortForDeclaredCount moves the best GPUs to the front, if a declared count is going to leave some out.
func (u *hostGPUs) sortForDeclaredCount(declared int, better func(a, b GPU) int) {
	if declared > 0 && declared < len(u.gpus) && !slices.IsSortedFunc(u.gpus, better) {
		slices.SortStableFunc(u.gpus, better)
		u.gpusToDeclare = 0
	}
}

// limitToDeclaredCount keeps only as many GPUs as were declared.
func (u *hostGPUs) limitToDeclaredCount(declared int) {
	if len(u.excluded) > 0 && !u.declaredOnly {
		u.gpusToDeclare = 0
	}
	if declared > 0 && declared < len(u.gpus) {
		u.gpus, u.reasons = u.gpus[:declared], append(u.reasons, fmt.Sprintf("only the %d declared are used", declared))
	}
	if u.described && !slices.ContainsFunc(u.gpus, func(g GPU) bool { return g.Index >= len(u.gpus) }) {
		u.gpusToDeclare = len(u.gpus) // so that a saved plan does not need the topology file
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

// find returns the positions, among the host's usable GPUs, of those that a mapping file lists.
func (h *jobHost) find(refs []mapfile.GPURef) ([]int, error) {
	positions := make([]int, len(refs))
	for i, ref := range refs {
		position := slices.IndexFunc(h.usable.gpus, namedBy(ref))
		switch {
		case position < 0:
			return nil, fmt.Errorf("%s has no GPU %s to give: %s", h.Host, ref, h.describeGPUs())
		case slices.ContainsFunc(h.usable.gpus[position+1:], namedBy(ref)):
			return nil, fmt.Errorf("%s begins the UUIDs of several GPUs of %s", ref, h.Host)
		}
		if earlier := slices.Index(positions[:i], position); earlier >= 0 {
			return nil, fmt.Errorf("%s and %s are the same GPU of %s", refs[earlier], ref, h.Host)
		}
		positions[i] = position
	}
	return positions, nil
}

// orderedGPUs returns the positions of the GPUs in the host's gpu_order, without the excluded ones.
// A GPU that the host does not have is an error, unless skipMissing is set.
func (h *jobHost) orderedGPUs(skipMissing bool) ([]int, error) {
	return h.find(slices.DeleteFunc(slices.Clone(h.gpuOrder()), func(ref mapfile.GPURef) bool {
		return slices.ContainsFunc(h.usable.excluded, namedBy(ref)) || skipMissing && !slices.ContainsFunc(h.usable.gpus, namedBy(ref))
	}))
}

func (h *jobHost) describeGPUs() string {
	switch {
	case len(h.usable.gpus) == 0 && h.Machine == nil && h.GPUs == 0:
		return "offline it has none, unless gpus=N or --topology FILE says so"
	case len(h.usable.gpus) == 0:
		return "it has none" + h.usable.explanation()
	case h.usable.vendor == "":
		return "it has " + text.Sequence(gpuIndexes(h.usable.gpus)) + ", taken on trust and so with no UUID"
	}
	return "it has " + text.Sequence(gpuIndexes(h.usable.gpus)) + h.usable.explanation()
}

// gpuIdentity is the same for one GPU, by whichever of the job's hosts it is reached.
type gpuIdentity struct {
	name   string
	host   *jobHost // set if no other host can reach the GPU
	number int
}

func (h *jobHost) identify(g GPU) gpuIdentity {
	switch {
	case g.UUID != "":
		return gpuIdentity{name: g.UUID}
	case h.usable.vendor != "" && h.ID != "":
		return gpuIdentity{name: h.ID + " " + g.PCI, number: g.ordinal}
	}
	return gpuIdentity{host: h, number: g.Index}
}
