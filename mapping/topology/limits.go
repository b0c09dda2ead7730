package topology

import "fmt"

// The limits of a description, each several times what the largest real machine needs.
const (
	maxFileSize  = 16 << 20
	maxElements  = 200_000   // of XML, or objects of JSON
	maxValues    = 1_000_000 // of JSON
	maxDepth     = 64
	maxGPUs      = 256
	maxNICs      = 1024 // virtual functions included
	maxBridges   = 1024
	maxNUMANodes = 1024
)

// checkLimits refuses a machine so large that working with it would take long.
func (m *Machine) checkLimits() error {
	links, nodes, covered := 0, len(m.NUMANodes), 0
	for _, gpu := range m.GPUs {
		links = max(links, len(gpu.Links))
	}
	for _, d := range m.devices() {
		nodes = max(nodes, len(d.NUMA))
	}
	for _, cache := range m.Caches {
		covered += max(cache.CPUs.Len(), 1)
	}
	for _, core := range m.Cores {
		covered += max(core.CPUs.Len(), 1)
	}
	for _, p := range m.Packages {
		covered += p.CPUs.Len()
	}
	for _, node := range m.NUMANodes {
		covered += node.CPUs.Len()
	}
	for _, count := range []struct {
		what     string
		n, limit int
	}{
		{"GPUs", len(m.GPUs), maxGPUs},
		{"links of one GPU", links, maxGPUs},
		{"NICs", len(m.NICs), maxNICs},
		{"NVSwitches", len(m.NVSwitches), maxGPUs},
		{"devices of unknown class", len(m.Unclassified), maxNICs},
		{"PCIe bridges", len(m.Bridges), maxBridges},
		{"NUMA nodes", nodes, maxNUMANodes},
		{"packages", len(m.Packages), maxNUMANodes},
		{"CPUs, summed over packages, NUMA nodes, caches and cores,", covered, 8 * MaxCPUs},
	} {
		if count.n > count.limit {
			return fmt.Errorf("%d %s are more than the limit of %d", count.n, count.what, count.limit)
		}
	}
	return nil
}

// check refuses a machine that is past a limit or makes no sense, such as one that would give two ranks one CPU.
func (m *Machine) check() error {
	if err := m.checkLimits(); err != nil {
		return err
	}
	for _, d := range m.devices() {
		if !(d.Bandwidth >= 0 && d.Bandwidth < 1e6) {
			return fmt.Errorf("device %.40q has a bandwidth of %v GB/s", d.PCI, d.Bandwidth)
		}
	}
	depths := map[string]int{}
	for _, bridge := range m.Bridges {
		if bridge.PCI == "" || depths[bridge.PCI] > 0 || bridge.Parent != "" && depths[bridge.Parent] == 0 {
			return fmt.Errorf("bridge %.40q must be listed once, after its parent", bridge.PCI)
		}
		depths[bridge.PCI] = depths[bridge.Parent] + 1
		if depths[bridge.PCI] > maxDepth {
			return fmt.Errorf("bridges are nested deeper than the limit of %d", maxDepth)
		}
	}
	inCore := map[int]bool{}
	for _, core := range m.Cores {
		if core.CPUs.IsEmpty() || !core.CPUs.SubsetOf(m.CPUs) {
			return fmt.Errorf("a core's CPUs %.40q are not among the machine's", core.CPUs)
		}
		for _, cpu := range core.CPUs.IDs() {
			if inCore[cpu] {
				return fmt.Errorf("CPU %d is in two cores", cpu)
			}
			inCore[cpu] = true
		}
	}
	return nil
}

// forgetScrubbedUUIDs drops the UUIDs that several GPUs have. Such a UUID is a placeholder
// that someone wrote over the real ones before publishing the file.
func (m *Machine) forgetScrubbedUUIDs() {
	owners := map[string]int{}
	for _, gpu := range m.GPUs {
		owners[gpu.UUID]++
	}
	for i := range m.GPUs {
		if gpu := &m.GPUs[i]; owners[gpu.UUID] > 1 {
			gpu.UUID = ""
		}
	}
}

// devices returns everything on the PCIe tree.
func (m *Machine) devices() []*Device {
	var all []*Device
	for i := range m.GPUs {
		all = append(all, &m.GPUs[i].Device)
	}
	for i := range m.NICs {
		all = append(all, &m.NICs[i].Device)
	}
	for i := range m.NVSwitches {
		all = append(all, &m.NVSwitches[i])
	}
	for i := range m.Unclassified {
		all = append(all, &m.Unclassified[i])
	}
	for i := range m.Bridges {
		all = append(all, &m.Bridges[i].Device)
	}
	return all
}
