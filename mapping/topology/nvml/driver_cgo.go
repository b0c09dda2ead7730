//go:build cgo

package nvml

import (
	"errors"
	"fmt"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// describe returns an error that gives a failure's cause and remedy.
func describe(status nvml.Return) error {
	switch status {
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return absentError("NVIDIA's libnvidia-ml.so.1 was not found: install the driver, " +
			"or give the container its GPUs with the utility capability")
	case nvml.ERROR_DRIVER_NOT_LOADED:
		return errNotLoaded
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return errors.New("NVIDIA driver/library version mismatch: reboot, or reload the kernel module")
	case nvml.ERROR_NO_PERMISSION:
		return errors.New("no permission to use the NVIDIA driver: check the modes of /dev/nvidia*")
	case nvml.ERROR_GPU_IS_LOST:
		return errors.New("lost: it has fallen off the bus, and needs a reset or a reboot")
	case nvml.ERROR_TIMEOUT:
		return errors.New("it did not answer in time: try nvidia-smi, and look in dmesg")
	case nvml.ERROR_RESET_REQUIRED:
		return errors.New("the GPU needs a reset")
	}
	return fmt.Errorf("NVML error %d: try nvidia-smi", int(status))
}

func queryCards(slow func(limit time.Duration)) ([]card, string, error) {
	defer holdDriver()()
	s, status := openSession(slow)
	if status != nvml.SUCCESS {
		return nil, "", describe(status)
	}
	var cards []card
	for _, answer := range askCards(s, s.card) {
		c := answer.value
		if answer.status == nvml.ERROR_NO_PERMISSION {
			c.Fault, c.NoAccess = "no permission to use it: it is another job's, or check the modes of /dev/nvidia*", true
		} else if answer.status != nvml.SUCCESS {
			c.Fault = describe(answer.status).Error()
		}
		cards = append(cards, c)
	}
	version, status := callDriver(answerTimeout, slow, func() (string, nvml.Return) {
		s.findPeers(cards)
		version, _ := tryCall(s.driver, "nvmlSystemGetDriverVersion", s.SystemGetDriverVersion)
		return version, nvml.SUCCESS
	})
	if status != nvml.SUCCESS { // the call may yet write to the cards
		return nil, "", describe(status)
	}
	return cards, version, nil
}

func (d driver) card(device nvml.Device) (c card) {
	c.GPU = d.identify(device)
	if d.has("nvmlDeviceGetPciInfo_v3", "nvmlDeviceGetPciInfo_v2", "nvmlDeviceGetPciInfo") {
		if info, status := device.GetPciInfo(); succeeded(&c.GPU, status) {
			c.PCI = address(info)
		}
	}
	if c.Fault != "" {
		return c
	}
	c.CPUs, c.ComputeMode = d.affinity(device), d.computeMode(device)
	if c.ComputeMode == topology.ComputeProhibited {
		c.Fault = "in compute mode PROHIBITED: an administrator can change that with nvidia-smi --compute-mode"
		return c
	}
	parts, divided := d.migDevices(device)
	for _, part := range parts {
		slice := d.identify(part)
		slice.DriverID = d.instances(part)
		c.slices = append(c.slices, slice)
	}
	switch {
	case !divided:
		c.Links = d.links(device, c.PCI)
	case len(parts) == 0:
		c.Fault = "in MIG mode with no instance: create one, or turn MIG off"
	}
	return c
}

func (d driver) computeMode(device nvml.Device) topology.ComputeMode {
	mode, status := tryCall(d, "nvmlDeviceGetComputeMode", device.GetComputeMode)
	switch {
	case status == nvml.SUCCESS && mode == nvml.COMPUTEMODE_PROHIBITED:
		return topology.ComputeProhibited
	case status == nvml.SUCCESS && mode == nvml.COMPUTEMODE_EXCLUSIVE_PROCESS:
		return topology.ComputeExclusive
	}
	return ""
}

// findPeers asks which cards can use each other's memory. It need not ask about those that NVLink joins.
func (s session) findPeers(cards []card) {
	if !s.has("nvmlDeviceGetP2PStatus") {
		return
	}
	can := func(from, to int, action nvml.GpuP2PCapsIndex) bool {
		answer, status := s.cards[from].value.GetP2PStatus(s.cards[to].value, action)
		return status == nvml.SUCCESS && answer == nvml.P2P_STATUS_OK
	}
	for i := range cards {
		for j := range i {
			a, b := &cards[i], &cards[j]
			if a.Fault != "" || b.Fault != "" || len(a.slices)+len(b.slices) > 0 || a.HasPeerAccess(b.GPU) {
				continue
			}
			if can(i, j, nvml.P2P_CAPS_INDEX_READ) && can(i, j, nvml.P2P_CAPS_INDEX_WRITE) {
				a.Peers, b.Peers = append(a.Peers, b.PCI), append(b.Peers, a.PCI)
			}
		}
	}
}

// succeeded reports whether a call succeeded. If its status means that the GPU is broken, it sets the Fault.
func succeeded(gpu *topology.GPU, status nvml.Return) bool {
	if status == nvml.ERROR_GPU_IS_LOST || status == nvml.ERROR_RESET_REQUIRED {
		gpu.Fault = describe(status).Error()
	}
	return status == nvml.SUCCESS
}

// identify returns the facts that a card and a MIG slice both have.
func (d driver) identify(device nvml.Device) (gpu topology.GPU) {
	if uuid, status := device.GetUUID(); status == nvml.SUCCESS {
		gpu.UUID = uuid
	} else {
		gpu.Fault = describe(status).Error()
	}
	if name, status := tryCall(d, "nvmlDeviceGetName", device.GetName); succeeded(&gpu, status) {
		gpu.Name = name
	}
	if memory, status := tryCall(d, "nvmlDeviceGetMemoryInfo", device.GetMemoryInfo); succeeded(&gpu, status) {
		gpu.Memory = int64(memory.Total)
	}
	return gpu
}

// address returns a PCI address in the kernel's form, or "" if NVML left it blank or all ones.
func address(info nvml.PciInfo) string {
	if info.Domain|info.Bus|info.Device == 0 {
		var text []byte
		for _, c := range info.BusId {
			text = append(text, byte(c))
		}
		_, _ = fmt.Sscanf(string(text), "%x:%x:%x", &info.Domain, &info.Bus, &info.Device) // blank leaves them 0
	}
	if info.Domain|info.Bus|info.Device == 0 || info.Bus > 0xff || info.Device > 0x1f {
		return ""
	}
	return fmt.Sprintf("%04x:%02x:%02x.0", info.Domain, info.Bus, info.Device)
}

func (d driver) affinity(device nvml.Device) topology.CPUSet {
	if !d.has("nvmlDeviceGetCpuAffinity") {
		return topology.CPUSet{}
	}
	// go-nvml makes a 64-bit word for every 8 CPUs asked for.
	words, status := device.GetCpuAffinity(topology.MaxCPUs / 8)
	var cpus []int
	for i, word := range words {
		for bit := 0; word != 0 && status == nvml.SUCCESS; bit, word = bit+1, word>>1 {
			if word&1 != 0 {
				cpus = append(cpus, 64*i+bit)
			}
		}
	}
	return topology.NewCPUSet(cpus...)
}

// instances returns a slice's GPU and compute instances, as in "9/0", or "".
func (d driver) instances(slice nvml.Device) string {
	gpu, status := tryCall(d, "nvmlDeviceGetGpuInstanceId", slice.GetGpuInstanceId)
	compute, computeStatus := tryCall(d, "nvmlDeviceGetComputeInstanceId", slice.GetComputeInstanceId)
	if status != nvml.SUCCESS || computeStatus != nvml.SUCCESS {
		return ""
	}
	return fmt.Sprintf("%d/%d", gpu, compute)
}

// migDevices returns a card's slices, and whether it is in MIG mode.
func (d driver) migDevices(device nvml.Device) (parts []nvml.Device, divided bool) {
	if !d.has("nvmlDeviceGetMigMode") {
		return nil, false
	}
	if mode, _, status := device.GetMigMode(); status != nvml.SUCCESS || mode != nvml.DEVICE_MIG_ENABLE {
		return nil, false
	}
	if !d.has("nvmlDeviceGetMaxMigDeviceCount") || !d.has("nvmlDeviceGetMigDeviceHandleByIndex") {
		return nil, true
	}
	slots, _ := device.GetMaxMigDeviceCount()
	for slot := range slots {
		if part, status := device.GetMigDeviceHandleByIndex(slot); status == nvml.SUCCESS { // slots may be empty
			parts = append(parts, part)
		}
	}
	return parts, true
}
