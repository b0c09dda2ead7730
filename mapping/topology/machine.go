// Package topology describes one machine: its CPUs, memory, PCIe tree, GPUs and network cards.
// It reads such descriptions from sysfs and from files, and finds routes between GPUs.
// Start reading at [Machine]. [Load] has a reader for each format, and [NewRouter] finds the routes.
//
// CPU and NUMA numbers are the operating system's. Bandwidths are in GB/s in one direction, and 0 when unknown.
package topology

import "slices"

// A Machine is the hardware of one host, as far as the process that read it was allowed to use it.
// Its JSON form is versioned, and later releases read it.
type Machine struct {
	Name string // the host's name, if known

	CPUs      CPUSet     // the allowed hardware threads; empty if the description names none
	Packages  []Package  // by ID
	NUMANodes []NUMANode // by ID
	Caches    []Cache    // outermost level first
	Cores     []Core     // neighbours are adjacent: by package, NUMA node and shared cache

	Bridges    []Bridge // the PCIe tree above the devices below, parents first
	GPUs       []GPU    // in PCI order, so that GPUs[i].Index is i; those with a Fault keep their position
	NICs       []NIC    // in PCI order
	NVSwitches []Device
	// Unclassified are devices that the description lists without saying what they are, as some NCCL files do.
	Unclassified []Device

	DriverVersion string // of the GPU driver
	DriverFault   string // why the GPU driver could not be asked; empty if it could, or if there is neither driver nor card
	UseUnknown    string // a message that says why work on its NVIDIA cards cannot be seen, if that is so
}

// A Package is a processor in its socket.
type Package struct {
	ID    int    `json:"id"`
	Model string `json:"model,omitempty"`
	CPUs  CPUSet `json:"cpus"`
}

// A NUMANode is a bank of memory, with the allowed CPUs that are local to it. There may be none.
type NUMANode struct {
	ID     int    `json:"id"`
	Memory int64  `json:"memory,omitempty"` // bytes
	CPUs   CPUSet `json:"cpus"`
}

// A Cache is a data or unified cache, with the CPUs that share it.
type Cache struct {
	Level int    `json:"level"`
	Size  int64  `json:"size"` // bytes
	CPUs  CPUSet `json:"cpus"`
}

// A Core is a physical core, with its allowed hardware threads.
type Core struct {
	CPUs CPUSet `json:"cpus"`
}

// A Device is something on the PCIe tree.
type Device struct {
	PCI       string  `json:"pci"`                 // address, such as "0000:07:00.0"; empty if unknown
	Parent    string  `json:"parent,omitempty"`    // the PCI of the Bridge above; empty if none is known
	Bandwidth float64 `json:"bandwidth,omitempty"` // of the link to Parent
	NUMA      []int   `json:"numa"`                // the local NUMA nodes
	CPUs      CPUSet  `json:"cpus"`                // the local CPUs that are allowed, which may be none
}

// A Bridge is a host bridge, whose PCI is a domain and bus such as "0000:00", or a whole PCIe switch,
// whose PCI is that of its upstream port.
type Bridge struct {
	Device
	Switch bool `json:"switch,omitempty"`
}

// A Vendor is a maker of GPUs.
type Vendor string

// The makers whose GPUs are recognised. A description that names none leaves the vendor empty.
const (
	NVIDIA Vendor = "nvidia"
	AMD    Vendor = "amd"
	Intel  Vendor = "intel"
)

// A GPU is what a rank can be given: a whole card, or one slice of a card that is divided.
// A divided card appears only as its slices, which share its PCI address.
type GPU struct {
	Index int `json:"index"` // position in Machine.GPUs
	// Ordinal is the number that selects this GPU in its vendor's *_VISIBLE_DEVICES variable.
	// It differs from Index beside another vendor's GPUs, a card that the process may not open,
	// or a MIG card, whose slices all have the card's number.
	Ordinal int `json:"ordinal"`
	Device
	Vendor Vendor `json:"vendor"`
	Name   string `json:"name,omitempty"`
	UUID   string `json:"uuid,omitempty"`   // "GPU-…" or "MIG-…"; empty if unknown
	Memory int64  `json:"memory,omitempty"` // bytes
	Links  []Link `json:"links,omitempty"`
	// Peers holds the PCI addresses of the cards whose memory this one can read and write without NVLink.
	Peers []string `json:"peers,omitempty"`
	// ComputeMode is empty for a card that any number of processes may use.
	ComputeMode ComputeMode `json:"compute_mode,omitempty"`

	// Integrated marks the graphics of a laptop's or desktop's processor. An accelerator such as the MI300A is not.
	Integrated bool `json:"integrated,omitempty"`

	MIG      bool   `json:"mig,omitempty"`
	CardUUID string `json:"card_uuid,omitempty"` // of the card that a MIG slice is part of
	// DriverID is the driver's own name for a MIG slice, as in "9/0" for its GPU and compute instances, or for an AMD GPU.
	DriverID string `json:"driver_id,omitempty"`

	// Fault says why the GPU must not be given to a rank, such as "lost: it has fallen off the bus".
	Fault string `json:"fault,omitempty"`
	// NoAccess says that the Fault is only that the process may not open this NVIDIA card, or has no library
	// to do so, as in a container that was given no GPUs. The card itself may be healthy.
	NoAccess bool `json:"no_access,omitempty"`
}

// A ComputeMode is an administrator's limit on the processes that may compute on an NVIDIA card.
type ComputeMode string

// The compute modes other than the default.
const (
	ComputeProhibited ComputeMode = "prohibited"        // no process, so the card also has a Fault
	ComputeExclusive  ComputeMode = "exclusive_process" // one process, which may be an MPS server with many clients
)

// HasPeerAccess reports whether g is known to be able to map the memory of other.
func (g GPU) HasPeerAccess(other GPU) bool {
	if g.MIG || other.MIG {
		return g.UUID == other.UUID
	}
	linked := g.linksTo(other.PCI) || g.linksTo(ToNVSwitch) && other.linksTo(ToNVSwitch)
	return g.PCI == other.PCI || linked || slices.Contains(g.Peers, other.PCI)
}

func (g GPU) linksTo(end string) bool { return g.linkTo(end) != Link{} }

// A Link is the bundle of NVLinks, or AMD's XGMI links, from a GPU to one peer.
type Link struct {
	To        string  `json:"to"`    // a GPU's PCI address, ToNVSwitch or ToCPU
	Count     int     `json:"count"` // of links
	Bandwidth float64 `json:"bandwidth"`
}

// The ends of a Link that are not GPUs.
const (
	ToNVSwitch = "nvswitch"
	ToCPU      = "cpu"
)

// A NIC is one PCI function of a network card.
type NIC struct {
	Device
	Names []string `json:"names"`          // network interfaces, then RDMA devices
	RDMA  bool     `json:"rdma,omitempty"` // it is InfiniBand, or has an RDMA device
	Down  bool     `json:"down,omitempty"` // no port has a link
}

// Name returns the NIC's RDMA device or, failing that, its interface or its PCI address.
func (n NIC) Name() string {
	switch {
	case len(n.Names) == 0:
		return n.PCI
	case n.RDMA:
		return n.Names[len(n.Names)-1]
	}
	return n.Names[0]
}

// NUMANodesOf returns the IDs of the NUMA nodes that are local to any of cpus.
func (m *Machine) NUMANodesOf(cpus CPUSet) []int {
	ids := []int{}
	for _, node := range m.NUMANodes {
		if node.CPUs.Overlaps(cpus) {
			ids = append(ids, node.ID)
		}
	}
	return ids
}

// UsableGPUs returns the indexes of the GPUs that have no Fault.
func (m *Machine) UsableGPUs() []int {
	var usable []int
	for i, gpu := range m.GPUs {
		if gpu.Fault == "" {
			usable = append(usable, i)
		}
	}
	return usable
}
