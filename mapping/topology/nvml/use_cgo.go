//go:build cgo

package nvml

import (
	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// queryReadings returns the use of every card and slice that answers, by UUID.
func queryReadings() map[string]reading {
	readings := map[string]reading{}
	_ = withDriver(nil, func(d driver, cards []handle) {
		for _, whole := range cards {
			if whole.status != nvml.SUCCESS {
				continue
			}
			parts, _ := d.migDevices(whole.device)
			for _, device := range append(parts, whole.device) {
				if uuid, status := device.GetUUID(); status == nvml.SUCCESS {
					readings[uuid] = d.reading(device)
				}
			}
		}
	})
	return readings
}

func (d driver) reading(device nvml.Device) reading {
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
		{"nvmlDeviceGetComputeRunningProcesses", device.GetComputeRunningProcesses, true},
		{"nvmlDeviceGetMPSComputeRunningProcesses", device.GetMPSComputeRunningProcesses, true},
		{"nvmlDeviceGetGraphicsRunningProcesses", device.GetGraphicsRunningProcesses, false},
	} {
		if !d.has(kind.symbol+"_v3", kind.symbol+"_v2", kind.symbol) {
			continue
		}
		processes, _ := kind.list()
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
