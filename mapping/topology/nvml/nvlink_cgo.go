//go:build cgo

package nvml

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// maxLinks is what the newest drivers allow, which is more than go-nvml's constant.
const maxLinks = 36

// links returns a card's active NVLinks, bundled by peer.
func (d driver) links(device nvml.Device, own string) []topology.Link {
	var bundles []topology.Link
	for link, active := range d.linkStates(device) {
		if !active {
			continue
		}
		peer := d.linkPeer(device, link)
		if peer == "" || peer == own {
			continue
		}
		i := slices.IndexFunc(bundles, func(l topology.Link) bool { return l.To == peer })
		if i < 0 {
			i, bundles = len(bundles), append(bundles, topology.Link{To: peer})
		}
		bundles[i].Count++
	}
	for i := range bundles {
		bundles[i].Bandwidth = float64(bundles[i].Count) * d.linkSpeed(device)
	}
	return bundles
}

// linkStates asks for all links in one call, which is how Hopper and later must be asked, and one by one where that fails.
func (d driver) linkStates(device nvml.Device) (active [maxLinks]bool) {
	fields := make([]nvml.FieldValue, maxLinks)
	for link := range fields {
		fields[link] = nvml.FieldValue{FieldId: nvml.FI_DEV_NVLINK_GET_STATE, ScopeId: uint32(link)}
	}
	answered := d.has("nvmlDeviceGetFieldValues") && device.GetFieldValues(fields) == nvml.SUCCESS
	if answered && nvml.Return(fields[0].NvmlReturn) == nvml.SUCCESS {
		for link, field := range fields {
			state := binary.NativeEndian.Uint32(field.Value[:])
			usable := state == nvml.NVLINK_STATE_ACTIVE || state == nvml.NVLINK_STATE_SLEEP // an idle link may sleep until it is used
			active[link] = nvml.Return(field.NvmlReturn) == nvml.SUCCESS && usable
		}
		return active
	}
	if d.has("nvmlDeviceGetNvLinkState") {
		for link := range active {
			state, status := device.GetNvLinkState(link)
			active[link] = status == nvml.SUCCESS && state == nvml.FEATURE_ENABLED
		}
	}
	return active
}

// linkPeer returns a link's far end as in Link.To, or "" if it is unknown.
func (d driver) linkPeer(device nvml.Device, link int) string {
	if d.has("nvmlDeviceGetNvLinkRemoteDeviceType") {
		switch kind, status := device.GetNvLinkRemoteDeviceType(link); {
		case status == nvml.SUCCESS && kind == nvml.NVLINK_DEVICE_TYPE_SWITCH:
			return topology.ToNVSwitch
		case status == nvml.SUCCESS && kind == nvml.NVLINK_DEVICE_TYPE_IBMNPU:
			return topology.ToCPU
		}
	}
	if d.has("nvmlDeviceGetNvLinkRemotePciInfo_v2", "nvmlDeviceGetNvLinkRemotePciInfo") {
		if info, status := device.GetNvLinkRemotePciInfo(link); status == nvml.SUCCESS {
			// A virtual machine is not shown its switches, and a link to one has an address of all ones. NCCL assumes the same.
			return cmp.Or(address(info), topology.ToNVSwitch)
		}
	}
	return ""
}

// linkSpeed returns the bandwidth of one link of a card's generation.
func (d driver) linkSpeed(device nvml.Device) float64 {
	major := 0
	if d.has("nvmlDeviceGetCudaComputeCapability") {
		major, _, _ = device.GetCudaComputeCapability()
	}
	switch {
	case major == 6: // Pascal
		return 20
	case major >= 10: // Blackwell and later
		return 50
	}
	return 25
}
