package topology

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// readNCCL reads the XML that NCCL dumps and clouds publish. It names no cores, so each CPU counts as one.
func readNCCL(root *element) (*Machine, error) {
	var b builder
	nodes := root.all("cpu")
	if len(nodes) == 0 {
		return nil, errors.New("the NCCL XML has no <cpu> element")
	}
	if len(nodes) > maxNUMANodes {
		return nil, root.errorf("%d NUMA nodes are more than the limit of %d", len(nodes), maxNUMANodes)
	}
	for _, e := range nodes {
		cpus, err := parseMask(e.attr("affinity"))
		if err != nil {
			return nil, e.errorf("affinity: %w", err)
		}
		id := max(int(e.number("numaid")), 0) // -1 without NUMA
		if slices.ContainsFunc(b.NUMANodes, func(n NUMANode) bool { return n.ID == id }) {
			return nil, e.errorf("NUMA node %d appears twice: the file must describe one machine", id)
		}
		b.NUMANodes, b.CPUs = append(b.NUMANodes, NUMANode{ID: id, CPUs: cpus}), b.CPUs.Union(cpus)
		if err := b.addNCCLDevices(e, Device{NUMA: []int{id}, CPUs: cpus}); err != nil {
			return nil, err
		}
		for _, nic := range e.all("nic") {
			b.NICs = append(b.NICs, ncclNIC(NIC{Device: Device{NUMA: []int{id}, CPUs: cpus}}, nic))
		}
	}
	return b.finish()
}

// addNCCLDevices adds what is below a CPU or a switch. NCCL has already made one element of each switch's ports.
func (b *builder) addNCCLDevices(parent *element, above Device) error {
	for _, e := range parent.all("pci") {
		d := Device{
			PCI: parsePCI(e.attr("busid")), Parent: above.PCI, NUMA: above.NUMA, CPUs: above.CPUs,
			Bandwidth: parsePCIeLink(e.attr("link_speed"), e.attr("link_width")).bandwidth(),
		}
		if d.PCI == "" {
			return e.errorf("%.40q is not a PCI address", e.attr("busid"))
		}
		id := ncclID(e)
		gpus, nics := e.all("gpu"), e.all("nic")
		switch vendor := id.gpuVendor(d.PCI); {
		case vendor != "":
			if len(b.GPUs) == maxGPUs {
				return e.errorf("more than the limit of %d GPUs", maxGPUs)
			}
			if slices.ContainsFunc(b.GPUs, func(g GPU) bool { return g.PCI == d.PCI }) {
				return e.errorf("the GPU at %s appears twice", d.PCI)
			}
			gpu := GPU{Device: d, Vendor: vendor}
			if err := addNCCLLinks(&gpu, gpus); err != nil {
				return err
			}
			b.GPUs = append(b.GPUs, gpu)
		case id.isNIC() || len(nics) > 0:
			b.NICs = append(b.NICs, ncclNIC(NIC{Device: d, RDMA: id.isInfiniBand()}, nics...))
		case id.class == classBridge || len(e.all("pci")) > 0:
			b.addBridge(Bridge{Device: d, Switch: true})
			if err := b.addNCCLDevices(e, d); err != nil {
				return err
			}
		case id.class == 0:
			b.Unclassified = append(b.Unclassified, d)
		}
	}
	return nil
}

// ncclID identifies a device. NCCL compares only the start of a class, so that "0x03" is a GPU, and needs no vendor.
func ncclID(e *element) pciID {
	digits := strings.TrimPrefix(e.attr("class"), "0x") + "0000"
	id, vendor := pciID{class: parseHex(digits[:4])}, uint64(vendorNVIDIA)
	for _, gpu := range e.all("gpu") {
		id.class = classAccelerator
		if gpu.attr("gcn") != "" { // written by RCCL
			vendor = vendorAMD
		}
	}
	id.vendor = cmp.Or(parseHex(e.attr("vendor")), vendor)
	return id
}

func addNCCLLinks(gpu *GPU, descriptions []*element) error {
	const toSwitch, toCPU = 0x068000, 0x068001
	for _, e := range descriptions {
		speed := 25.0
		if generation := e.number("sm"); gpu.Vendor == NVIDIA && generation >= 100 {
			speed = 50
		} else if generation == 60 {
			speed = 20
		}
		links := slices.Concat(e.all("nvlink"), e.all("xgmi"))
		if len(links)+len(gpu.Links) > maxGPUs {
			return e.errorf("a GPU has more than the limit of %d links", maxGPUs)
		}
		for _, link := range links {
			to := parsePCI(link.attr("target"))
			switch class := parseHex(link.attr("tclass")); {
			case class == toSwitch,
				strings.HasPrefix(strings.ToLower(link.attr("target")), "fffffff"): // the latter is a switch that a VM hides
				to = ToNVSwitch
			case class == toCPU:
				to = ToCPU
			}
			// In a virtual machine that hides the peer, a link names its own GPU.
			if count := min(link.number("count"), 1000); to != "" && to != gpu.PCI && count > 0 {
				gpu.addLink(to, int(count), speed*float64(count))
			}
		}
	}
	return nil
}

func ncclNIC(nic NIC, descriptions ...*element) NIC {
	for _, e := range descriptions {
		for _, net := range e.all("net") {
			if name := net.attr("name"); name != "" {
				nic.Names = append(nic.Names, name)
			}
			nic.RDMA = nic.RDMA || net.number("gdr") != 0
		}
	}
	nic.Names = slices.Compact(nic.Names) // one for each port
	return nic
}
