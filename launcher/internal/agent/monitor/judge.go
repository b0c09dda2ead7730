package monitor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/mapping/topology"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

// flickerTime is how long a slowdown must last to be part of a survey. The driver shows one briefly when clocks change.
const flickerTime = 500 * time.Millisecond

// Survey returns what is wrong with this machine's cards at present. Unless it is to be thorough, it reads only what
// can make a card unusable.
func Survey(m *topology.Machine, thorough bool) (findings []health.Finding) {
	parts := nvml.Repairs
	if thorough {
		parts |= nvml.Clocks | nvml.PCIe
	}
	cards := nvml.ReadHealth(m, parts)
	later := cards
	if slices.ContainsFunc(cards, func(h nvml.Health) bool { return h.ClockReasons&nvml.HardwareSlowdowns != 0 }) {
		time.Sleep(flickerTime)
		later = nvml.ReadHealth(m, nvml.Clocks)
	}
	for i, gpu := range m.GPUs {
		for _, f := range slices.Concat(judgeState(cards[i]), judgeClocks(cards[i], later[i]), judgeLinks(gpu, m.GPUs)) {
			if gpu.Fault == "" && (thorough || f.Unusable()) {
				findings = append(findings, f.On(i, gpu.UUID))
			}
		}
	}
	return findings
}

// recoveryOf translates the driver's recovery action. Action 5, to recover the IMEX domain, is no fault of the card, and
// is normal while a GB300 is idle.
func recoveryOf(h nvml.Health) health.Recovery {
	const none, reset, reboot, drainPeers, drainAndReset, busReset, systemReboot = 0, 1, 2, 3, 4, 6, 7
	if h.NeedsReset {
		return health.RecoveryReset
	}
	if h.RecoveryAction == nil {
		return health.RecoveryUnknown
	}
	switch *h.RecoveryAction {
	case none:
		return health.RecoveryNone
	case reset, drainPeers, drainAndReset, busReset:
		return health.RecoveryReset
	case reboot, systemReboot:
		return health.RecoveryReboot
	}
	return health.RecoveryUnknown
}

// judgeState returns what one reading of a card shows.
func judgeState(h nvml.Health) (findings []health.Finding) {
	switch recovery := recoveryOf(h); {
	case h.Lost:
		return []health.Finding{health.New(health.Lost, "")}
	case recovery == health.RecoveryReset:
		findings = append(findings, health.New(health.NeedsReset, ""))
	case recovery == health.RecoveryReboot:
		findings = append(findings, health.New(health.NeedsReboot, ""))
	}
	if h.RemappingFailed {
		findings = append(findings, health.New(health.RemappingFailed, ""))
	} else if h.RepairPending && findings == nil {
		findings = append(findings, health.New(health.RepairPending, ""))
	}
	// The link's generation says nothing, since an idle card lowers it.
	if h.PCIeWidth > 0 && h.PCIeWidth < h.MaxPCIeWidth {
		findings = append(findings, health.New(health.NarrowPCIe, fmt.Sprintf("x%d of x%d", h.PCIeWidth, h.MaxPCIeWidth)))
	}
	return findings
}

// judgeClocks returns a slowdown that two readings in a row show.
func judgeClocks(first, second nvml.Health) []health.Finding {
	if lasting := first.ClockReasons & second.ClockReasons & nvml.HardwareSlowdowns; lasting != 0 {
		return []health.Finding{health.New(health.Slowdown, strings.Join(lasting.Words(), ", "))}
	}
	return nil
}

// judgeGrowth returns what has gone wrong with a card between two readings. withLinks says that both include NVLink.
func judgeGrowth(before, now nvml.Health, withLinks bool) (findings []health.Finding) {
	if errors := growth(before.Uncorrected, now.Uncorrected); errors > 0 {
		findings = append(findings, health.New(health.MemoryErrors, fmt.Sprint(errors)))
	}
	answered := now.RecoveryAction != nil || now.Uncorrected != nil // a card whose calls fail seems to have no links
	if withLinks && answered && now.NVLinks < before.NVLinks {
		findings = append(findings, health.New(health.NVLinkDown, fmt.Sprintf("%d of %d still work", now.NVLinks, before.NVLinks)))
	}
	if growth(before.NVLinkRecoveries, now.NVLinkRecoveries) > 0 {
		findings = append(findings, health.New(health.NVLinkErrors, ""))
	}
	return findings
}

// growth is 0 for a counter that is unknown, or that has fallen because somebody cleared it.
func growth(before, now *uint64) uint64 {
	if before == nil || now == nil || *now < *before {
		return 0
	}
	return *now - *before
}

// judgeLinks compares a card's NVLinks with those of the host's cards of the same model. A card with none may simply have
// no bridge fitted, unless the others are on a switch.
func judgeLinks(gpu topology.GPU, all []topology.GPU) []health.Finding {
	own, most, hasSwitch := countLinks(gpu), 0, false
	for _, other := range all {
		if other.Name == gpu.Name {
			most = max(most, countLinks(other))
			hasSwitch = hasSwitch || slices.ContainsFunc(other.Links, func(l topology.Link) bool { return l.To == topology.ToNVSwitch })
		}
	}
	if gpu.Vendor != topology.NVIDIA || gpu.MIG || own == most || own == 0 && !hasSwitch {
		return nil
	}
	return []health.Finding{health.New(health.NVLinksMissing, fmt.Sprintf("%d of %d", own, most))}
}

func countLinks(gpu topology.GPU) (count int) {
	for _, link := range gpu.Links {
		count += link.Count
	}
	return count
}
