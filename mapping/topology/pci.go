package topology

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// parsePCI returns an address in the kernel's form, or "" if text is not one.
func parsePCI(text string) string {
	domain, rest, _ := strings.Cut(text, ":")
	bus, rest, _ := strings.Cut(rest, ":")
	slot, function, _ := strings.Cut(rest, ".")
	var fields [4]uint64
	bits := [...]int{32, 8, 8, 4}
	for i, field := range [...]string{domain, bus, slot, function} {
		var err error
		fields[i], err = strconv.ParseUint(field, 16, bits[i])
		if err != nil {
			return ""
		}
	}
	return fmt.Sprintf("%04x:%02x:%02x.%x", fields[0], fields[1], fields[2], fields[3])
}

// ComparePCI orders two addresses in the kernel's form by number. A domain may have more than four digits.
func ComparePCI(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// pciID says what a PCI function is.
type pciID struct {
	class          uint64 // base class and subclass
	vendor, device uint64
}

const (
	vendorNVIDIA = 0x10de
	vendorAMD    = 0x1002
	vendorIntel  = 0x8086
	vendorVirtio = 0x1af4

	classBridge      = 0x0604
	classOtherBridge = 0x0680
	classAccelerator = 0x1200
)

func parseHex(text string) uint64 {
	n, _ := strconv.ParseUint(strings.TrimPrefix(text, "0x"), 16, 64)
	return n
}

func (id pciID) mayBeGPU() bool { return id.class>>8 == 0x03 || id.class == classAccelerator }

// gpuVendor returns the maker of a GPU, or "" for any other device, display-only chips included.
func (id pciID) gpuVendor(address string) Vendor {
	const es1000, radeon7000, rageXL = 0x515e, 0x5159, 0x4752 // servers' management displays
	const intelIntegrated = "0000:00:02.0"
	switch {
	case !id.mayBeGPU():
		return ""
	case id.vendor == vendorNVIDIA:
		return NVIDIA
	case id.vendor == vendorAMD && id.device != es1000 && id.device != radeon7000 && id.device != rageXL:
		return AMD
	case id.vendor == vendorIntel && address != intelIntegrated:
		return Intel
	}
	return ""
}

func (id pciID) isNIC() bool        { return id.class>>8 == 0x02 || id.isInfiniBand() }
func (id pciID) isInfiniBand() bool { return id.class == 0x0207 || id.class == 0x0c06 }
func (id pciID) isNVSwitch() bool   { return id.class == classOtherBridge && id.vendor == vendorNVIDIA }

// A pcieLink is a link, or the best that one end of it supports. The zero value is unknown.
type pcieLink struct {
	rate  float64 // GT/s
	lanes int
}

// parsePCIeLink reads a speed such as "8.0 GT/s PCIe" and a number of lanes.
func parsePCIeLink(speed, lanes string) pcieLink {
	number, _, _ := strings.Cut(speed, "GT/s")
	rate, _ := strconv.ParseFloat(strings.TrimSpace(number), 64)
	width, _ := strconv.Atoi(lanes)
	if !(rate > 0 && rate < 1000) || width < 1 || width > 32 { // "Unknown", or 255 lanes for an integrated device
		return pcieLink{}
	}
	return pcieLink{rate, width}
}

func (l pcieLink) bandwidth() float64 {
	payload := 128.0 / 130
	if l.rate <= 5 {
		payload = 8.0 / 10
	}
	return roundBandwidth(l.rate * payload * float64(l.lanes) / 8)
}

func roundBandwidth(b float64) float64 { return math.Round(b*100) / 100 }

// A port is a PCI-to-PCI bridge: a root port, or one side of a switch.
type port struct {
	address   string
	vendor    uint64
	bandwidth float64
}

// attach adds the bridges above d, and sets its Parent. ports lead from the host bridge to d, root port first.
// After the root port, each pair of ports is one switch.
func (b *builder) attach(d *Device, hostBridge string, ports []port) {
	// An AMD card has a switch of its own, which leads to nothing else.
	for n := len(ports); n >= 3 && ports[n-2].vendor == vendorAMD; n -= 2 {
		ports = ports[:n-2]
	}
	if hostBridge != "" {
		b.addBridge(Bridge{Device: Device{PCI: hostBridge, NUMA: d.NUMA, CPUs: d.CPUs}})
	}
	d.Parent = hostBridge
	for i := 1; i+1 < len(ports); i += 2 {
		up := Device{PCI: ports[i].address, Parent: d.Parent, Bandwidth: ports[i].bandwidth, NUMA: d.NUMA, CPUs: d.CPUs}
		b.addBridge(Bridge{Device: up, Switch: true})
		d.Parent = up.PCI
	}
}
