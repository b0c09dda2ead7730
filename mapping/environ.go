package mapping

import (
	"strconv"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Environ returns a rank's GORUN_* and GPU visibility variables, as NAME=VALUE.
// GORUN_DEVICE is empty for a rank with no GPU, or with one that was taken on trust.
func (p *Plan) Environ(rank int) []string {
	r := &p.Ranks[rank]
	host := &p.Hosts[r.Host]
	visible, device := host.VisibleGPUs, ""
	if r.Device >= 0 && visible.Vendor != "" {
		device = strconv.Itoa(r.Device)
	}
	env := []string{
		"GORUN_RANK=" + strconv.Itoa(rank),
		"GORUN_SIZE=" + strconv.Itoa(len(p.Ranks)),
		"GORUN_LOCAL_RANK=" + strconv.Itoa(r.LocalRank),
		"GORUN_LOCAL_SIZE=" + strconv.Itoa(len(host.Ranks)),
		"GORUN_NODE_RANK=" + strconv.Itoa(host.NodeRank),
		"GORUN_HOST=" + host.Name,
		"GORUN_GPUS=" + text.Join(r.GPUs, ",", GPU.indexText),
		"GORUN_DEVICE=" + device,
		"GORUN_NIC=" + r.NIC,
	}
	seen := r.GPUs
	if p.Visibility == VisibilityNode && len(r.GPUs) > 0 {
		seen = visible.GPUs
	}
	return append(env, visible.variables(seen)...)
}

// variables returns the variables that make a process see exactly the given GPUs, in that order.
func (v *VisibleGPUs) variables(seen []GPU) []string {
	switch v.Vendor {
	case topology.NVIDIA:
		env := []string{cudaVisible + "=" + text.Join(seen, ",", v.selector)}
		if len(v.Numbers) > 0 {
			env = append(env, deviceOrder+"="+pciOrder)
		}
		return env
	case topology.AMD:
		env := []string{rocrVisible + "=" + text.Join(seen, ",", v.selector)}
		all := make([]int, len(seen))
		for i := range all {
			all[i] = i
		}
		for _, name := range v.Nested {
			env = append(env, name+"="+text.Join(all, ",", strconv.Itoa))
		}
		return env
	}
	return nil
}

// selector returns the name of a GPU in a visibility variable: its number or its UUID.
func (v *VisibleGPUs) selector(g GPU) string {
	if number, numbered := v.Numbers[g.Index]; numbered {
		return strconv.Itoa(number)
	}
	return g.UUID
}
