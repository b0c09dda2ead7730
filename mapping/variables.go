package mapping

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// The variables that limit which GPUs a process sees.
const (
	cudaVisible   = "CUDA_VISIBLE_DEVICES"
	rocrVisible   = "ROCR_VISIBLE_DEVICES"
	hipVisible    = "HIP_VISIBLE_DEVICES"
	openCLVisible = "GPU_DEVICE_ORDINAL"
)

const (
	deviceOrder, pciOrder = "CUDA_DEVICE_ORDER", "PCI_BUS_ID"
	mpsDirectory          = "CUDA_MPS_PIPE_DIRECTORY"
)

var gpuVariables = []string{cudaVisible, rocrVisible, hipVisible, openCLVisible, deviceOrder, mpsDirectory}

// GPUVariables picks, from NAME=VALUE entries, the variables that bear on which GPUs a rank may be given:
// CUDA_VISIBLE_DEVICES and its like, CUDA_DEVICE_ORDER and CUDA_MPS_PIPE_DIRECTORY. It returns nil if there is none.
func GPUVariables(entries []string) map[string]string {
	var env map[string]string
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		if !slices.Contains(gpuVariables, name) {
			continue
		}
		if env == nil {
			env = map[string]string{}
		}
		env[name] = value
	}
	return env
}

// applyVariables returns those of gpus that the user's variables (chosen) name and the host's own variables allow.
// It also returns the two sets of variables merged, as a rank would inherit them.
func (u *hostGPUs) applyVariables(node Node, gpus []topology.GPU, chosen map[string]string) ([]topology.GPU, map[string]string) {
	allowed := u.visibleUnder(node.Env, node.Machine, gpus, "it inherited")
	env := overlayEnv(chosen, node.Env)
	names := []string{cudaVisible}
	if u.vendor == topology.AMD {
		names = append(names, rocrVisible, hipVisible)
	}
	hidesAll := func(env map[string]string) bool {
		return slices.ContainsFunc(names, func(name string) bool {
			value, set := env[name]
			first, _, _ := strings.Cut(value, ",")
			return set && !couldNameGPU(strings.TrimSpace(first))
		})
	}
	u.hidden, u.hiddenByUser = hidesAll(env), hidesAll(chosen)
	if !slices.ContainsFunc(names, func(name string) bool { _, set := chosen[name]; return set }) {
		return allowed, env
	}
	named := allowed
	if !maps.Equal(env, node.Env) {
		named = u.visibleUnder(env, node.Machine, gpus, "the job has")
	}
	named = slices.DeleteFunc(slices.Clone(named), func(g topology.GPU) bool {
		return !slices.ContainsFunc(allowed, func(other topology.GPU) bool { return other.Index == g.Index })
	})
	switch {
	case len(named) > 0 || !slices.ContainsFunc(gpus, func(g topology.GPU) bool { return g.Fault == "" }):
	case !u.hidden:
		u.problem = "the job's variables name none of the GPUs that it allows" + u.explanation() +
			"; name others, or run on CPUs with --no-gpu"
	case !hidesAll(node.Env):
		u.notes = append(u.notes, "ranks get no GPU"+u.explanation())
	}
	return named, env
}

// couldNameGPU reports whether an entry is an index or a UUID, and not one of the ways to say "no GPU", such as "-1" or "NoDevFiles".
func couldNameGPU(entry string) bool {
	_, err := strconv.ParseUint(entry, 10, 32)
	return err == nil || strings.HasPrefix(entry, "GPU-") || strings.HasPrefix(entry, "MIG-")
}

// visibleUnder returns those of gpus that a process with the variables env would see.
// origin says in messages where the variables come from.
func (u *hostGPUs) visibleUnder(env map[string]string, m *topology.Machine, gpus []topology.GPU, origin string) []topology.GPU {
	filter := func(gpus []topology.GPU, name string, number func(int, topology.GPU) int) []topology.GPU {
		value, set := env[name]
		if !set || len(gpus) == 0 {
			return gpus
		}
		listed := u.listedIn(name, value, gpus, number)
		if len(listed) < len(gpus) {
			u.reasons = append(u.reasons, fmt.Sprintf("%s %s=%q", origin, name, value))
		}
		return listed
	}
	ordinal := func(_ int, g topology.GPU) int { return g.Ordinal }
	if u.vendor != topology.AMD {
		if env[deviceOrder] == pciOrder {
			return filter(gpus, cudaVisible, ordinal)
		}
		listed := filter(gpus, cudaVisible, func(_ int, g topology.GPU) int { return fastestFirstNumber(m, gpus, g) })
		if value := env[cudaVisible]; dependsOnSpeed(value, m, gpus, listed) {
			u.problem = fmt.Sprintf("%s %s=%q, but its GPUs are of several models, which CUDA numbers by a speed that gorun cannot tell; "+
				"set %s=%s beside that variable to count as nvidia-smi does, or name the cards by UUID",
				origin, cudaVisible, value, deviceOrder, pciOrder)
		}
		return listed
	}
	gpus = filter(gpus, rocrVisible, ordinal)
	inner := hipVisible
	if _, set := env[inner]; !set {
		inner = cudaVisible
	}
	// HIP counts within what ROCR leaves, but Slurm sets all these variables to one list, which must be applied only once.
	if outer, set := env[rocrVisible]; set && outer == env[inner] {
		return gpus
	}
	return filter(gpus, inner, func(place int, _ topology.GPU) int { return place })
}

// dependsOnSpeed reports whether the cards that a list names depend on which of the host's models CUDA finds the fastest.
// They do if it has numbers, and takes some of the compute cards but not all. listed holds those that it seems to name.
func dependsOnSpeed(list string, m *topology.Machine, gpus, listed []topology.GPU) bool {
	isNumber := func(entry string) bool {
		_, err := strconv.ParseUint(strings.TrimSpace(entry), 10, 32)
		return err == nil
	}
	if !slices.ContainsFunc(strings.Split(list, ","), isNumber) {
		return false
	}
	isUncounted := func(g topology.GPU) bool { return g.NoAccess || isDisplayCard(m, g) }
	gpus, listed = slices.DeleteFunc(slices.Clone(gpus), isUncounted), slices.DeleteFunc(slices.Clone(listed), isUncounted)
	models := map[string]bool{}
	for _, g := range gpus {
		if model, _, _ := strings.Cut(g.Name, " MIG "); model != "" { // a slice's name ends in its size
			models[model] = true
		}
	}
	return len(models) > 1 && len(listed) > 0 && len(listed) < len(gpus)
}

// fastestFirstNumber returns g's number among gpus in CUDA's default order, which puts display cards after the others.
func fastestFirstNumber(m *topology.Machine, gpus []topology.GPU, g topology.GPU) int {
	number, isDisplay := g.Ordinal, isDisplayCard(m, g)
	for i, other := range gpus {
		switch {
		case g.NoAccess || other.NoAccess: // CUDA does not count these, so they stay last
		case i > 0 && other.Ordinal == gpus[i-1].Ordinal: // a further slice of one card
		case !isDisplay && other.Ordinal < g.Ordinal && isDisplayCard(m, other):
			number--
		case isDisplay && other.Ordinal > g.Ordinal && !isDisplayCard(m, other):
			number++
		}
	}
	return number
}

// listedIn returns the GPUs that a variable lists, in its order. As in the driver, a bad entry ends the list.
func (u *hostGPUs) listedIn(name, value string, gpus []topology.GPU, number func(int, topology.GPU) int) []topology.GPU {
	var visible []topology.GPU
	for entry := range strings.SplitSeq(value, ",") {
		entry = strings.TrimSpace(entry)
		named := gpusNamed(entry, gpus, number)
		repeated := len(named) > 0 && slices.ContainsFunc(visible, func(g topology.GPU) bool { return g.Index == named[0].Index })
		if len(named) == 0 || repeated {
			if entry != "" && entry != "-1" && entry != "NoDevFiles" { // the usual ways to say "no more"
				u.notes = append(u.notes, fmt.Sprintf("%s=%q ends at %q, which does not name exactly one further GPU", name, value, entry))
			}
			break
		}
		visible = append(visible, named...)
	}
	return visible
}

// gpusNamed returns the GPU that a number or a unique UUID prefix names, or all the slices of a divided card.
func gpusNamed(entry string, gpus []topology.GPU, number func(int, topology.GPU) int) []topology.GPU {
	n, err := strconv.Atoi(entry)
	if card, instances, isSlice := strings.Cut(entry, "/"); isSlice { // MIG-GPU-uuid/9/0
		parts := gpusNamed(strings.TrimPrefix(card, "MIG-"), gpus, number)
		return slices.DeleteFunc(parts, func(g topology.GPU) bool { return !g.MIG || g.DriverID != instances })
	}
	var named []topology.GPU
	whole := "" // the full UUID of the first match; a second one makes the prefix ambiguous
	for place, g := range gpus {
		uuid := g.UUID
		if hasUUIDPrefix(g.CardUUID, entry) {
			uuid = g.CardUUID
		}
		switch {
		case err == nil && number(place, g) == n:
			named = append(named, g)
		case !hasUUIDPrefix(uuid, entry):
		case whole != "" && whole != uuid:
			return nil
		default:
			named, whole = append(named, g), uuid
		}
	}
	return named
}

func hasUUIDPrefix(uuid, prefix string) bool {
	return len(prefix) > len("GPU-") && len(prefix) <= len(uuid) && strings.EqualFold(uuid[:len(prefix)], prefix)
}
