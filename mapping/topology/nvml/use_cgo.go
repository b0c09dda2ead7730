//go:build cgo

package nvml

import (
	"maps"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// queryReadings returns the use of every card and slice that answers, by UUID, and the speed of those in withSpeed.
// It also reports whether any call timed out.
func queryReadings(withSpeed []string) (readings map[string]reading, timedOut bool) {
	defer holdDriver()()
	s, status := openSession(nil)
	readings, timedOut = map[string]reading{}, status == nvml.ERROR_TIMEOUT
	for _, answer := range askCards(s, func(card nvml.Device) map[string]reading { return s.readings(card, withSpeed) }) {
		maps.Copy(readings, answer.value)
		timedOut = timedOut || answer.status == nvml.ERROR_TIMEOUT
	}
	return readings, timedOut
}

// queryCard returns the use of the card at a PCI address and of its slices, by UUID.
func queryCard(address string) map[string]reading {
	w := OpenWatch([]string{address})
	defer w.Close()
	if w.cards[0].status != nvml.SUCCESS {
		return nil
	}
	return w.driver.readings(w.cards[0].value, nil)
}

// AllowClosing makes the next [Watch.CloseOtherCards] close the cards that [ReadSplitUse] has opened. That takes a restart
// of NVML, so it is not done after every reading.
func AllowClosing() { shared.hasCardsToClose.Store(true) }

// readings returns the use of a card and of its slices.
func (d driver) readings(card nvml.Device, withSpeed []string) map[string]reading {
	readings := map[string]reading{}
	parts, _ := d.migDevices(card)
	for _, device := range append(parts, card) {
		uuid, status := device.GetUUID()
		if status != nvml.SUCCESS {
			continue
		}
		r := d.reading(device)
		if slices.Contains(withSpeed, uuid) {
			r.clock, r.clockReasons = d.clock(device), d.clockReasons(device)
		}
		readings[uuid] = r
	}
	return readings
}

func (d driver) reading(device nvml.Device) reading {
	const computeList = "nvmlDeviceGetComputeRunningProcesses"
	r := d.memory(device)
	r.percent = -1
	if rates, status := tryCall(d, "nvmlDeviceGetUtilizationRates", device.GetUtilizationRates); status == nvml.SUCCESS {
		r.percent = int(rates.Gpu)
	}
	_, status := tryCall(d, "nvmlDeviceGetNumaNodeId", device.GetNumaNodeId)
	r.numaMemory = status == nvml.SUCCESS
	active, status := tryCall(d, "nvmlDeviceGetDisplayActive", device.GetDisplayActive)
	r.screen = status == nvml.SUCCESS && active == nvml.FEATURE_ENABLED
	for _, kind := range []struct {
		symbol   string
		list     func() ([]nvml.ProcessInfo, nvml.Return)
		computes bool
	}{
		{computeList, device.GetComputeRunningProcesses, true},
		{"nvmlDeviceGetMPSComputeRunningProcesses", device.GetMPSComputeRunningProcesses, true},
		{"nvmlDeviceGetGraphicsRunningProcesses", device.GetGraphicsRunningProcesses, false},
	} {
		if !d.has(kind.symbol+"_v3", kind.symbol+"_v2", kind.symbol) {
			continue
		}
		processes, status := kind.list()
		r.listsClients = r.listsClients || kind.symbol == computeList && status == nvml.SUCCESS
		for _, p := range processes {
			// NVML gives all ones for memory that it does not know.
			r.clients = append(r.clients, client{pid: int(p.Pid), memory: max(int64(p.UsedGpuMemory), 0), computes: kind.computes})
		}
	}
	return r
}

// memory prefers the call that separates the driver's reserved memory from what is allocated. The older one counts both as used.
func (d driver) memory(device nvml.Device) reading {
	if memory, status := tryCall(d, "nvmlDeviceGetMemoryInfo_v2", device.GetMemoryInfo_v2); status == nvml.SUCCESS {
		return reading{used: int64(memory.Used), total: int64(memory.Total)}
	}
	if memory, status := tryCall(d, "nvmlDeviceGetMemoryInfo", device.GetMemoryInfo); status == nvml.SUCCESS {
		return reading{used: int64(memory.Used), total: int64(memory.Total), reserved: int64(memory.Total / 100)}
	}
	return reading{}
}
