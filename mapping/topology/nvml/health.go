package nvml

import (
	"cmp"
	"slices"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Health is what the driver says of one card's condition. It judges nothing, and needs no privilege to read.
// A field is nil or zero if it was not asked for, or if the card or the driver cannot tell.
type Health struct {
	Lost           bool // it has fallen off the bus
	NeedsReset     bool // it refuses calls for that reason
	RecoveryAction *uint64
	Uncorrected    *uint64 // memory errors since the driver was loaded

	RepairPending   bool // a row is to be remapped, or a page retired
	RemappingFailed bool

	ClockReasons ClockReasons

	NVLinks          int     // those that work
	NVLinkRecoveries *uint64 // how often they have had to recover from errors

	PCIeWidth, MaxPCIeWidth int // the latter allows for the slot
}

// Parts chooses what is read of a card's Health. Its first four fields are always read, which takes 0.2 ms on an H100.
type Parts int

// The parts, with the most CPU time that each has been seen to take there.
const (
	Repairs Parts = 1 << iota // 2.7 ms
	Clocks                    // 1.6 ms
	NVLink
	PCIe // 0.2 ms
)

// ClockReasons is a set of the driver's reasons why a card's clocks are below their highest.
type ClockReasons uint64

// HardwareSlowdowns are the reasons that show a fault of cooling or power, if they last.
const HardwareSlowdowns ClockReasons = 0x8 | 0x40 | 0x80

var clockReasons = []struct {
	bit   ClockReasons
	words string
}{
	{0x2, "clocks set by an administrator"},
	{0x4, "power cap"},
	{0x8, "hardware slowdown"},
	{0x10, "sync boost"},
	{0x20, "software thermal slowdown"},
	{0x40, "hardware thermal slowdown"},
	{0x80, "power brake"},
}

// Words names the reasons, apart from the card's being idle.
func (r ClockReasons) Words() (words []string) {
	for _, reason := range clockReasons {
		if r&reason.bit != 0 {
			words = append(words, reason.words)
		}
	}
	return words
}

// ReadHealth returns the health of each of m.GPUs, where m is this machine. A slice has that of its card.
func ReadHealth(m *topology.Machine, parts Parts) []Health {
	all := make([]Health, len(m.GPUs))
	if !slices.ContainsFunc(m.GPUs, isKnownToNVML) {
		return all
	}
	byUUID := queryHealth(parts)
	for i, gpu := range m.GPUs {
		all[i] = byUUID[cmp.Or(gpu.CardUUID, gpu.UUID)]
	}
	return all
}

func isKnownToNVML(gpu topology.GPU) bool { return isNVIDIA(gpu) && gpu.UUID != "" }

// An Xid is the driver's report of an error on a card. It says neither when that happened, nor which process caused it.
type Xid struct {
	Card   int // an index into the Watch's addresses
	Number int
}
