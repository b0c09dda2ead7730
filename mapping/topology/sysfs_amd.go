package topology

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// kfdDir lists the CPUs and GPUs that AMD's compute driver knows, in the order in which ROCm numbers them.
const kfdDir = "/sys/devices/virtual/kfd/kfd/topology/nodes/"

// integratedTargets are the instruction sets of the graphics in AMD's laptop and desktop processors.
var integratedTargets = []uint64{80001, 90002, 90012, 100303, 100305, 100306, 100307, 110003, 110500, 110501, 110502, 110503}

const targetMI300 = 90402

// A kfdNode is a GPU, or one partition of it, that the driver shows this process.
type kfdNode struct {
	id     int
	card   int // its index in GPUs
	serial uint64
	target uint64 // its instruction set, such as 90402 for gfx942
	fault  string
}

// readAMDCompute replaces the AMD cards by what ROCm will show of them, and returns their ordinals by PCI address.
func (r *sysfsReader) readAMDCompute() map[string][]int {
	isAMD := func(gpu GPU) bool { return gpu.Vendor == AMD }
	if !slices.ContainsFunc(r.GPUs, isAMD) {
		return nil
	}
	ids := r.numbered(kfdDir, "")
	if len(ids) == 0 {
		for i, gpu := range r.GPUs {
			if isAMD(gpu) && r.root == "" { // a copy may simply lack the directory
				r.GPUs[i].Fault = "the amdgpu compute driver is not loaded"
			}
		}
		return nil
	}

	var nodes []kfdNode
	for _, id := range ids {
		properties := r.text(kfdDir + strconv.Itoa(id) + "/properties") // unreadable if a cgroup denies the device
		location := kfdNumber(properties, "location_id")
		// Partitions differ in the function number.
		address := fmt.Sprintf("%04x:%02x:%02x.", kfdNumber(properties, "domain"), location>>8, location>>3&0x1f)
		card := slices.IndexFunc(r.GPUs, func(gpu GPU) bool { return isAMD(gpu) && gpu.PCI[:len(gpu.PCI)-1] == address })
		if kfdNumber(properties, "simd_count") > 0 && card >= 0 {
			nodes = append(nodes, kfdNode{
				id: id, card: card, serial: kfdNumber(properties, "unique_id"), target: kfdNumber(properties, "gfx_target_version"),
				fault: r.rocmAccessFault(kfdNumber(properties, "drm_render_minor")),
			})
		}
	}
	// ROCm does not count the nodes that it cannot open, so those go last.
	slices.SortStableFunc(nodes, func(a, b kfdNode) int { return cmp.Compare(min(len(a.fault), 1), min(len(b.fault), 1)) })

	gpus := slices.DeleteFunc(slices.Clone(r.GPUs), isAMD)
	ordinals := map[string][]int{}
	for ordinal, node := range nodes {
		gpu := r.GPUs[node.card]
		if node.serial != 0 && !slices.ContainsFunc(nodes, func(n kfdNode) bool { return n != node && n.serial == node.serial }) {
			gpu.UUID = fmt.Sprintf("GPU-%016x", node.serial)
		}
		gpu.DriverID = r.text(kfdDir + strconv.Itoa(node.id) + "/gpu_id")
		gpu.Fault = node.fault
		gpu.Integrated = node.target != targetMI300 && gpu.Integrated || slices.Contains(integratedTargets, node.target)
		r.readXGMI(&gpu, node, nodes)
		gpus, ordinals[gpu.PCI] = append(gpus, gpu), append(ordinals[gpu.PCI], ordinal)
	}
	r.GPUs = gpus
	return ordinals
}

// rocmAccessFault says which of the device files that ROCm needs for a GPU cannot be opened, or returns "".
func (r *sysfsReader) rocmAccessFault(renderMinor uint64) string {
	if r.root != "" && unix.Access(r.root+"/dev", unix.F_OK) != nil { // a copy of /sys and /proc cannot tell
		return ""
	}
	paths := []string{"/dev/kfd"}
	if renderMinor > 0 {
		paths = append(paths, fmt.Sprint("/dev/dri/renderD", renderMinor))
	}
	for _, path := range paths {
		if err := unix.Access(r.root+path, unix.R_OK|unix.W_OK); err != nil {
			return fmt.Sprintf("cannot open %s (%v): give the container that device, or join the group that owns it", path, err)
		}
	}
	return ""
}

// isIntegratedAMD recognises a processor's graphics by its north bridge voltage sensor, which cards and the MI300A lack,
// or by the little memory that is set aside for it.
func (r *sysfsReader) isIntegratedAMD(dir string, memory int64) bool {
	const setAside = 512 << 20
	if parseHex(r.text(dir+"class"))>>8 == classAccelerator {
		return false
	}
	hasNorthBridge := func(sensor string) bool { return r.text(dir+"hwmon/"+sensor+"/in1_label") == "vddnb" }
	return memory > 0 && memory <= setAside || slices.ContainsFunc(r.names(dir+"hwmon"), hasNorthBridge)
}

func (r *sysfsReader) readXGMI(gpu *GPU, node kfdNode, nodes []kfdNode) {
	const xgmi = 11
	dir := kfdDir + strconv.Itoa(node.id) + "/io_links/"
	for _, name := range r.names(dir) {
		link := r.text(dir + name + "/properties")
		to := int(kfdNumber(link, "node_to"))
		peer := slices.IndexFunc(nodes, func(n kfdNode) bool { return n.id == to })
		if kfdNumber(link, "type") != xgmi || peer < 0 || nodes[peer].card == node.card {
			continue
		}
		if address := r.GPUs[nodes[peer].card].PCI; gpu.linkTo(address).Count == 0 {
			gpu.addLink(address, 1, float64(kfdNumber(link, "max_bandwidth"))/1000)
		}
	}
}

func kfdNumber(properties, name string) uint64 {
	n, _ := strconv.ParseUint(field(properties, name+" "), 10, 64)
	return n
}
