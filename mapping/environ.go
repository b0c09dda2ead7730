package mapping

import (
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Environ returns a rank's GORUN_* and GPU visibility variables, as NAME=VALUE.
// GORUN_DEVICE is empty for a rank with no GPU, or with one that was taken on trust.
func (p *Plan) Environ(rank int) []string {
	r := &p.Ranks[rank]
	host := &p.Hosts[r.Host]
	view, device := p.viewOf(host), ""
	if r.Device >= 0 && view.Vendor != "" {
		device = strconv.Itoa(r.Device)
	}
	env := []string{
		"GORUN_RANK=" + strconv.Itoa(rank),
		"GORUN_SIZE=" + strconv.Itoa(len(p.Ranks)),
		"GORUN_LOCAL_RANK=" + strconv.Itoa(r.LocalRank),
		"GORUN_LOCAL_SIZE=" + strconv.Itoa(len(host.Ranks)),
		"GORUN_NODE_RANK=" + strconv.Itoa(host.NodeRank),
		"GORUN_HOST=" + host.Name,
		"GORUN_GPUS=" + join(r.GPUs, GPU.indexText),
		"GORUN_DEVICE=" + device,
		"GORUN_NIC=" + r.NIC,
	}
	seen := r.GPUs
	if p.Visibility == VisibilityNode && len(r.GPUs) > 0 {
		seen = view.GPUs
	}
	return append(env, view.variables(seen)...)
}

// viewOf returns a host's View or, in a plan that was stored without one, what its ranks' UUIDs imply.
func (p *Plan) viewOf(host *Host) *View {
	if host.View != nil {
		return host.View
	}
	view := &View{}
	for _, rank := range host.Ranks {
		gpus := p.Ranks[rank].GPUs
		if len(gpus) == 0 || !gpus[0].hasUUID() {
			continue
		}
		view.add(gpus)
		view.Vendor = topology.NVIDIA
		if strings.Count(gpus[0].UUID, "-") == 1 { // "GPU-" and a serial number
			view.Vendor = topology.AMD
		}
	}
	return view
}

func (v *View) variables(seen []GPU) []string {
	switch v.Vendor {
	case topology.NVIDIA:
		env := []string{cudaVisible + "=" + join(seen, v.selector)}
		if len(v.Numbers) > 0 {
			env = append(env, deviceOrder+"="+pciOrder)
		}
		return env
	case topology.AMD:
		env := []string{rocrVisible + "=" + join(seen, v.selector)}
		all := make([]int, len(seen))
		for i := range all {
			all[i] = i
		}
		for _, name := range v.Nested {
			env = append(env, name+"="+join(all, strconv.Itoa))
		}
		return env
	}
	return nil
}

func (v *View) selector(g GPU) string {
	if number, numbered := v.Numbers[g.Index]; numbered {
		return strconv.Itoa(number)
	}
	return g.UUID
}

func (g GPU) hasUUID() bool {
	return strings.HasPrefix(g.UUID, "GPU-") || strings.HasPrefix(g.UUID, "MIG-")
}
