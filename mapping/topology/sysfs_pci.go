package topology

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

const (
	pciDir    = "/sys/bus/pci/devices/"
	nvidiaDir = "/proc/driver/nvidia/gpus/"
)

func (r *sysfsReader) readPCI() {
	nvidiaCards := r.names(nvidiaDir)
	for _, name := range r.names(pciDir) {
		dir := pciDir + name + "/"
		id := pciID{class: parseHex(r.text(dir+"class")) >> 8}
		if !id.mayBeGPU() && !id.isNIC() && id.class != classOtherBridge || parsePCI(name) == "" {
			continue
		}
		id.vendor, id.device = parseHex(r.text(dir+"vendor")), parseHex(r.text(dir+"device"))
		if slices.Contains(nvidiaCards, name) {
			id.vendor = vendorNVIDIA
		}
		switch vendor := id.gpuVendor(name); {
		case vendor != "":
			r.addGPU(name, vendor)
		case id.isNIC():
			r.addNIC(name, id)
		case id.isNVSwitch():
			r.NVSwitches = append(r.NVSwitches, r.device(name))
		}
	}
}

// device reads a PCI function's local CPUs and NUMA node, and adds the bridges between it and the CPU.
func (r *sysfsReader) device(name string) Device {
	dir := pciDir + name + "/"
	d := Device{PCI: parsePCI(name), CPUs: r.cpus(dir, "local_cpus", "local_cpulist")}
	if node, err := strconv.Atoi(r.text(dir + "numa_node")); err == nil && node >= 0 {
		d.NUMA = []int{node}
	}

	// The link leads to, for example, ../../../devices/pci0000:00/0000:00:01.0/0000:01:00.0.
	target, _ := os.Readlink(r.root + pciDir + name)
	var hostBridge, previous string
	var ports []port
	for step := range strings.SplitSeq(target, "/") {
		if bus, ok := strings.CutPrefix(step, "pci"); ok && parsePCI(bus+":00.0") != "" {
			hostBridge, ports, previous = bus, nil, ""
		}
		if step == name || parsePCI(step) == "" {
			continue
		}
		p := port{address: parsePCI(step)}
		if len(ports)%2 == 1 && !r.bridgeSeen[p.address] { // the upstream port of a new switch
			p.vendor, p.bandwidth = parseHex(r.text(pciDir+step+"/vendor")), r.linkBandwidth(previous, step)
		}
		ports, previous = append(ports, p), step
	}
	d.Bandwidth = r.linkBandwidth(previous, name)
	r.attach(&d, hostBridge, ports)
	return d
}

// linkBandwidth returns the best speed that both ends of a link support. The current speed would mislead, as it
// drops while a GPU is idle.
func (r *sysfsReader) linkBandwidth(upper, lower string) float64 {
	most := func(name string) pcieLink {
		return parsePCIeLink(r.text(pciDir+name+"/max_link_speed"), r.text(pciDir+name+"/max_link_width"))
	}
	link := most(lower)
	if upper != "" {
		if limit := most(upper); limit.lanes > 0 {
			link = pcieLink{min(link.rate, limit.rate), min(link.lanes, limit.lanes)}
		}
	}
	return link.bandwidth()
}

func (r *sysfsReader) addGPU(name string, vendor Vendor) {
	gpu := GPU{Device: r.device(name), Vendor: vendor}
	switch dir := pciDir + name + "/"; {
	case vendor == AMD:
		gpu.Name = r.text(dir + "product_name")
		gpu.Memory, _ = strconv.ParseInt(r.text(dir+"mem_info_vram_total"), 10, 64)
		gpu.Integrated = r.isIntegratedAMD(dir, gpu.Memory)
	case vendor == NVIDIA && r.root != "": // on a live host, reading this file wakes the card, and NVML has the same facts
		information := r.text(nvidiaDir + name + "/information")
		gpu.Name = field(information, "Model:")
		if uuid := field(information, "GPU UUID:"); !strings.Contains(uuid, "?") {
			gpu.UUID = uuid
		}
	}
	r.GPUs = append(r.GPUs, gpu)
}

func (r *sysfsReader) addNIC(name string, id pciID) {
	dir := pciDir + name + "/"
	nic := NIC{RDMA: id.isInfiniBand()}
	up := false
	netDirs := []string{dir + "net/"}
	if id.vendor == vendorVirtio {
		for _, n := range r.numbered(dir, "virtio") {
			netDirs = append(netDirs, dir+"virtio"+strconv.Itoa(n)+"/net/")
		}
	}
	for _, netDir := range netDirs {
		for _, iface := range r.names(netDir) {
			nic.Names = append(nic.Names, iface)
			up = up || r.text(netDir+iface+"/operstate") != "down"
		}
	}
	for _, device := range r.names(dir + "infiniband") {
		nic.Names, nic.RDMA = append(nic.Names, device), true
		portsDir := dir + "infiniband/" + device + "/ports/"
		ports := r.names(portsDir)
		isUp := func(port string) bool { return !strings.Contains(r.text(portsDir+port+"/state"), "DOWN") }
		up = up || len(ports) == 0 || slices.ContainsFunc(ports, isUp)
	}
	// A host can have thousands of virtual functions, which are nameless while they belong to its guests.
	if len(r.NICs) == maxNICs || len(nic.Names) == 0 && r.text(dir+"physfn/class") != "" {
		return
	}
	nic.Device, nic.Down = r.device(name), len(nic.Names) > 0 && !up
	r.NICs = append(r.NICs, nic)
}
