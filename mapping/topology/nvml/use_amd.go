package nvml

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// unusedCardMemory is more than ROCm takes on each card that a process sees but does not use.
const unusedCardMemory = 16 << 20

// readAMD reads a GPU's use from the amdgpu driver's files, which list the processes that compute and not those that draw.
func readAMD(root string, m *topology.Machine, gpu topology.GPU) reading {
	r := reading{percent: -1}
	processes := root + "sys/devices/virtual/kfd/kfd/proc/"
	entries, _ := os.ReadDir(processes)
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		memory, _ := strconv.ParseInt(fileText(processes+entry.Name()+"/vram_"+gpu.DriverID), 10, 64)
		if memory > unusedCardMemory {
			r.clients = append(r.clients, client{pid: pid, memory: memory, computes: true})
			r.used += memory
		}
	}
	if slices.ContainsFunc(m.GPUs, func(other topology.GPU) bool { return other.PCI == gpu.PCI && other.Index != gpu.Index }) {
		return r // the card's own figures are not those of one partition
	}
	card := root + "sys/bus/pci/devices/" + gpu.PCI + "/"
	if used, err := strconv.ParseInt(fileText(card+"mem_info_vram_used"), 10, 64); err == nil {
		r.used = max(r.used, used)
	}
	if percent, err := strconv.Atoi(fileText(card + "gpu_busy_percent")); err == nil {
		r.percent = percent
	}
	connectors, _ := filepath.Glob(card + "drm/card*/card*-*/enabled")
	r.screen = slices.ContainsFunc(connectors, func(path string) bool { return fileText(path) == "enabled" })
	return r
}
