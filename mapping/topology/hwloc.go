package topology

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

type hwlocReader struct {
	builder
	threads      []int
	allowedNodes CPUSet
	linkEnds     map[string]linkEnd // by gp_index
}

// A linkEnd is an object that a bandwidth matrix can name.
type linkEnd struct {
	name      string // as in Link.To
	gpu       int    // its index in GPUs, or -1
	linkSpeed float64
}

// hwlocContext is what an object inherits from those above it.
type hwlocContext struct {
	cpus       CPUSet
	nodes      []int
	hostBridge string
	ports      []port
}

func readHwloc(root *element) (*Machine, error) {
	if major, _, _ := strings.Cut(root.attr("version"), "."); !slices.Contains([]string{"", "1", "2", "3"}, major) {
		return nil, fmt.Errorf("hwloc XML version %.20q is not one of 1 to 3: export it with lstopo --export-xml-flags v2",
			root.attr("version"))
	}
	tops := root.all("object")
	if len(tops) != 1 {
		return nil, errors.New("hwloc XML must hold one top-level object, the machine")
	}
	top := tops[0]
	r := hwlocReader{linkEnds: map[string]linkEnd{}}
	allowed, errCPUs := hwlocSet(top, "allowed_cpuset")
	online, errOnline := hwlocSet(top, "online_cpuset")
	allowedNodes, errNodes := hwlocSet(top, "allowed_nodeset")
	if err := cmp.Or(errCPUs, errOnline, errNodes); err != nil {
		return nil, err
	}
	r.allowedNodes = allowedNodes
	if err := r.walk(top, hwlocContext{}); err != nil {
		return nil, err
	}
	if len(r.threads) == 0 {
		return nil, errors.New("the hwloc XML describes no CPU")
	}
	r.Name = hwlocInfo("HostName", top, root)
	r.CPUs = NewCPUSet(r.threads...).Intersect(allowed).Intersect(online)
	if len(r.NUMANodes) == 0 { // version 1, on a machine with one node
		r.NUMANodes = []NUMANode{{Memory: top.number("local_memory"), CPUs: r.CPUs}}
	}
	for _, matrix := range root.children {
		if name := matrix.attr("name"); name == "NVLinkBandwidth" || name == "XGMIBandwidth" {
			if err := r.readLinks(matrix); err != nil {
				return nil, err
			}
		}
	}
	return r.finish()
}

// hwlocSet reads a mask. One that is absent or endless ("0xf...f") holds everything.
func hwlocSet(e *element, name string) (CPUSet, error) {
	mask := e.attr(name)
	if mask == "" || strings.HasPrefix(mask, "0xf...f") {
		return allCPUs(), nil
	}
	set, err := parseMask(mask)
	if err != nil {
		return set, e.errorf("%s: %w", name, err)
	}
	return set, nil
}

// hwlocInfo returns the first value that any of the objects has for a name.
func hwlocInfo(name string, objects ...*element) string {
	for _, object := range objects {
		for _, info := range object.children {
			if info.name == "info" && info.attr("name") == name {
				return strings.TrimSpace(info.attr("value"))
			}
		}
	}
	return ""
}

func (r *hwlocReader) walk(e *element, at hwlocContext) error {
	if e.attr("cpuset") != "" {
		cpus, errCPUs := hwlocSet(e, "cpuset")
		nodes, errNodes := hwlocSet(e, "nodeset")
		if err := cmp.Or(errCPUs, errNodes); err != nil {
			return err
		}
		at.cpus, at.nodes = cpus, nil
		if nodes.Len() <= maxNUMANodes {
			at.nodes = nodes.IDs()
		}
	}
	id := int(e.number("os_index"))
	switch kind := e.attr("type"); kind {
	case "Package", "Socket":
		if e.attr("os_index") == "" {
			id = len(r.Packages)
		}
		r.Packages = append(r.Packages, Package{ID: id, Model: hwlocInfo("CPUModel", e), CPUs: at.cpus})
		r.linkEnds[e.attr("gp_index")] = linkEnd{name: ToCPU, gpu: -1}
	case "NUMANode":
		if r.allowedNodes.Contains(id) {
			r.NUMANodes = append(r.NUMANodes, NUMANode{ID: id, Memory: e.number("local_memory"), CPUs: at.cpus})
		}
	case "Cache", "L1Cache", "L2Cache", "L3Cache":
		const instructions = 2
		if level := int(e.number("depth")); e.number("cache_type") != instructions && level <= 3 {
			r.Caches = append(r.Caches, Cache{Level: level, Size: e.number("cache_size"), CPUs: at.cpus})
		}
	case "Core":
		r.Cores = append(r.Cores, Core{at.cpus})
	case "PU":
		if id < 0 || id >= MaxCPUs {
			return e.errorf("CPU %d is past the limit of %d", id, MaxCPUs-1)
		}
		r.threads = append(r.threads, id)
	case "Bridge":
		if address := parsePCI(e.attr("pci_busid")); !strings.HasPrefix(e.attr("bridge_type"), "0") && address != "" {
			at.ports = append(slices.Clip(at.ports), port{address, hwlocID(e).vendor, hwlocBandwidth(e)})
		} else {
			buses, _, _ := strings.Cut(e.attr("bridge_pci"), "-") // "0000:[00-0f]"
			at.hostBridge, at.ports = strings.Replace(buses, "[", "", 1), nil
		}
	case "PCIDev":
		if err := r.addDevice(e, at); err != nil {
			return err
		}
	}
	for _, child := range e.all("object") {
		if err := r.walk(child, at); err != nil {
			return err
		}
	}
	return nil
}

// hwlocID reads a pci_type such as "0302 [10de:1db8] [10de:131d] a1".
func hwlocID(e *element) (id pciID) {
	_, _ = fmt.Sscanf(e.attr("pci_type"), "%x [%x:%x]", &id.class, &id.vendor, &id.device) // what is missing stays 0
	return id
}

func hwlocBandwidth(e *element) float64 {
	speed, _ := strconv.ParseFloat(e.attr("pci_link_speed"), 64)
	return roundBandwidth(speed)
}

func (r *hwlocReader) addDevice(e *element, at hwlocContext) error {
	d := Device{PCI: parsePCI(e.attr("pci_busid")), Bandwidth: hwlocBandwidth(e), NUMA: at.nodes, CPUs: at.cpus}
	if d.PCI == "" {
		return e.errorf("%.40q is not a PCI address", e.attr("pci_busid"))
	}
	id := hwlocID(e)
	switch vendor := id.gpuVendor(d.PCI); {
	case vendor != "":
		// hwloc records a link's speed at the time of the export, and an idle GPU slows its link to PCIe 1.
		if d.Bandwidth <= 4 {
			d.Bandwidth = 0
		}
		r.attach(&d, at.hostBridge, at.ports)
		r.addGPU(e, GPU{Device: d, Vendor: vendor}, id)
	case id.isNIC():
		r.attach(&d, at.hostBridge, at.ports)
		r.NICs = append(r.NICs, hwlocNIC(e, NIC{Device: d, RDMA: id.isInfiniBand()}))
	case id.isNVSwitch() || e.attr("subtype") == "NVSwitch":
		r.attach(&d, at.hostBridge, at.ports)
		r.NVSwitches = append(r.NVSwitches, d)
		r.linkEnds[e.attr("gp_index")] = linkEnd{name: ToNVSwitch, gpu: -1}
	}
	return nil
}

// addGPU adds a card or, if one driver shows it as several devices, its partitions.
func (r *hwlocReader) addGPU(e *element, gpu GPU, id pciID) {
	osDevices := e.all("object") // one for each driver that shows the card
	var parts []*element
	for _, driver := range []string{"nvml", "rsmi", "cuda"} {
		shown := slices.DeleteFunc(slices.Clone(osDevices), func(v *element) bool { return !strings.HasPrefix(v.attr("name"), driver) })
		if len(shown) > len(parts) {
			parts = shown
		}
	}
	end := linkEnd{name: gpu.PCI, gpu: len(r.GPUs), linkSpeed: nvlinkSpeed(id.device)}
	r.linkEnds[e.attr("gp_index")] = end
	for _, osDevice := range osDevices {
		r.linkEnds[osDevice.attr("gp_index")] = end
	}

	model := hwlocInfo("PCIDevice", e)
	if _, marketed, ok := strings.Cut(model, "["); ok { // "GV100GL [Tesla V100 SXM2 16GB]"
		model = strings.TrimSuffix(marketed, "]")
	}
	gpu.Name = cmp.Or(hwlocInfo("GPUModel", osDevices...), model)
	describe := func(gpu GPU, osDevices ...*element) GPU {
		gpu.UUID = hwlocInfo("NVIDIAUUID", osDevices...)
		if serial := hwlocInfo("AMDUUID", osDevices...); strings.Trim(serial, "0") != "" && len(parts) <= 1 {
			gpu.UUID = fmt.Sprintf("GPU-%016x", parseHex(serial))
		}
		gpu.Memory = parseKiB(cmp.Or(hwlocInfo("CUDAGlobalMemorySize", osDevices...), hwlocInfo("RSMIVRAMSize", osDevices...),
			hwlocInfo("OpenCLGlobalMemorySize", osDevices...)))
		return gpu
	}
	if len(parts) <= 1 {
		r.GPUs = append(r.GPUs, describe(gpu, osDevices...))
		return
	}
	gpu.MIG = gpu.Vendor == NVIDIA
	if gpu.MIG {
		gpu.CardUUID = hwlocInfo("NVIDIAUUID", osDevices...)
	}
	for _, part := range parts {
		r.GPUs = append(r.GPUs, describe(gpu, part))
	}
}

// nvlinkSpeed returns the bandwidth of one NVLink, from a GPU's PCI device ID.
func nvlinkSpeed(device uint64) float64 {
	switch {
	case device>>8 == 0x15: // Pascal
		return 20
	case device >= 0x2900 && device < 0x7000: // Blackwell and later
		return 50
	}
	return 25
}

// parseKiB returns the bytes in a count of KiB, which may be followed by its unit.
func parseKiB(text string) int64 {
	n, _ := strconv.ParseInt(strings.TrimRight(text, " kKiB"), 10, 53)
	return n << 10
}

// hwlocNIC adds a NIC's names. It ignores the state of the ports, which held only for one host on the day of the export.
func hwlocNIC(e *element, nic NIC) NIC {
	var rdma []string
	for _, osdev := range e.all("object") {
		// osdev_type is 3 for OpenFabrics up to version 2, and has bit 32 from version 3.
		if kind := osdev.number("osdev_type"); kind != 3 && kind&32 == 0 {
			nic.Names = append(nic.Names, osdev.attr("name"))
			continue
		}
		nic.RDMA, rdma = true, append(rdma, osdev.attr("name"))
	}
	nic.Names = append(nic.Names, rdma...)
	return nic
}

// readLinks reads a matrix of MB/s between GPUs, NVSwitches and packages.
func (r *hwlocReader) readLinks(matrix *element) error {
	words := func(name string) (all []string) {
		for _, part := range matrix.all(name) {
			all = append(all, strings.Fields(string(part.text))...)
		}
		return all
	}
	objects, values := words("indexes"), words("u64values")
	if len(values) != len(objects)*len(objects) {
		return matrix.errorf("%s has %d values for %d objects", matrix.attr("name"), len(values), len(objects))
	}
	if len(objects) > 2*maxGPUs {
		return matrix.errorf("%s has more than the limit of %d objects", matrix.attr("name"), 2*maxGPUs)
	}
	ends := make([]linkEnd, len(objects))
	for i, object := range objects { // "802" or "OSDev:802"
		ends[i] = r.linkEnds[object[strings.IndexByte(object, ':')+1:]]
	}
	for i, from := range ends {
		if from.name == "" || from.gpu < 0 {
			continue
		}
		for j, to := range ends {
			rate, err := strconv.ParseUint(values[i*len(ends)+j], 10, 64)
			if err != nil {
				return matrix.errorf("%.40q is not a bandwidth", values[i*len(ends)+j])
			}
			if rate == 0 || to.name == "" || to.name == from.name {
				continue
			}
			bandwidth, count := float64(rate)/1000, 1
			if gpu := &r.GPUs[from.gpu]; gpu.Vendor == NVIDIA {
				count = int(min(max(math.Round(bandwidth/from.linkSpeed), 1), 1000))
			}
			r.GPUs[from.gpu].addLink(to.name, count, bandwidth)
		}
	}
	return nil
}
