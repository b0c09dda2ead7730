// Package nvml describes this machine with the help of NVIDIA's management library, which it loads at run time.
// It needs cgo to reach the library. Without cgo or the library, it learns less, from /proc/driver/nvidia.
// [DiscoverAndHold] describes the hardware, [Uses] says what each GPU is doing, and [ReadHealth] and [Watch] what is wrong with it.
// Apart from those of a Watch, all calls return within a limit, even if the driver is stuck.
package nvml

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Discover describes this machine, within the CPUs and GPUs that the process may use.
// Trouble with a GPU or its driver is not an error: it is recorded in GPU.Fault and Machine.DriverFault.
// CUDA_VISIBLE_DEVICES and its like are not applied.
func Discover() (*topology.Machine, error) {
	m, release, err := DiscoverAndHold(nil)
	if err != nil {
		return nil, err
	}
	release()
	return m, nil
}

// DiscoverAndHold is [Discover], but keeps NVIDIA's cards open until release is called. Without persistence mode,
// a card that nobody has open takes seconds to open. If that happens and slow is not nil, it is called with the time limit.
func DiscoverAndHold(slow func(limit time.Duration)) (m *topology.Machine, release func(), err error) {
	m, err = topology.Load("/")
	if err != nil {
		return nil, nil, err
	}
	closeFiles := func() {}
	if slices.ContainsFunc(m.GPUs, isNVIDIA) {
		closeFiles = openDeviceFiles(slow)
	}
	releaseDriver := holdDriver()
	addNVIDIA(m, slow)
	return m, sync.OnceFunc(func() {
		releaseDriver()
		closeFiles()
	}), nil
}

// A Load is how busy a GPU is.
type Load struct {
	Percent                 int // of the time in which a kernel ran; -1 if the GPU does not say
	MemoryUsed, MemoryTotal uint64
	Clock                   int // of its multiprocessors, in MHz; 0 if unknown
	ClockReasons            ClockReasons
}

// Loads returns the loads of the GPUs with the given UUIDs, leaving out those that NVML says nothing of.
func Loads(uuids []string) map[string]Load {
	if len(uuids) == 0 {
		return nil
	}
	loads := map[string]Load{}
	readings, _ := queryReadings(uuids)
	for uuid, r := range readings {
		if slices.Contains(uuids, uuid) && (r.percent >= 0 || r.total > 0) {
			loads[uuid] = Load{r.percent, uint64(r.used), uint64(r.total), r.clock, r.clockReasons}
		}
	}
	return loads
}

// A card is what NVML says of one physical GPU. Its CPUs may include some that the process may not use.
type card struct {
	topology.GPU
	slices []topology.GPU
}

// An absentError means that NVML is not there to ask, which is only a fault on a machine with an NVIDIA card.
type absentError string

func (e absentError) Error() string { return string(e) }

// errNotLoaded means that NVIDIA's library is installed and its kernel module is not running, as after a kernel upgrade.
const errNotLoaded = absentError("the NVIDIA driver is not loaded: try nvidia-smi")

func isNVIDIA(gpu topology.GPU) bool { return gpu.Vendor == topology.NVIDIA }

// addNVIDIA completes what sysfs shows with what NVIDIA's driver says, or with why it says nothing.
func addNVIDIA(m *topology.Machine, slow func(limit time.Duration)) {
	cards, version, err := queryCards(slow)
	_, absent := errors.AsType[absentError](err)
	if absent {
		cards, version = cardsWithoutNVML("/")
	}
	if err != nil && len(cards) == 0 {
		if !absent || slices.ContainsFunc(m.GPUs, isNVIDIA) {
			m.DriverFault = err.Error()
		}
		for i, gpu := range m.GPUs {
			if isNVIDIA(gpu) {
				m.GPUs[i].Fault = m.DriverFault
				m.GPUs[i].NoAccess = absent && !errors.Is(err, errNotLoaded)
			}
		}
		return
	}
	if err != nil {
		m.UseUnknown = "gorun cannot see whether others use its GPUs, because " + err.Error()
	}
	m.DriverVersion = version
	replaceNVIDIA(m, cards)
}

// replaceNVIDIA replaces the cards from sysfs with the driver's, because sysfs shows a container or a batch job all the host's cards.
func replaceNVIDIA(m *topology.Machine, cards []card) {
	addressLostCards(cards, m)
	sortCards(cards)
	numberCards(cards)

	var gpus []topology.GPU
	for _, c := range cards {
		c.Vendor, c.Device = topology.NVIDIA, locate(m, c.Device)
		c.Links = bundleSwitchLinks(m, c.Links)
		if len(c.slices) == 0 {
			gpus = append(gpus, c.GPU)
		}
		for _, slice := range c.slices {
			slice.Ordinal, slice.Vendor, slice.Device, slice.MIG, slice.CardUUID = c.Ordinal, c.Vendor, c.Device, true, c.UUID
			gpus = append(gpus, slice)
		}
	}
	for _, other := range slices.DeleteFunc(m.GPUs, isNVIDIA) {
		i := slices.IndexFunc(gpus, func(gpu topology.GPU) bool { return topology.ComparePCI(gpu.PCI, other.PCI) > 0 })
		if i < 0 {
			i = len(gpus)
		}
		gpus = slices.Insert(gpus, i, other)
	}
	for i := range gpus {
		gpus[i].Index = i
	}
	m.GPUs = gpus
}

// bundleSwitchLinks joins the links that lead to switches, some of which a driver may know only by address.
func bundleSwitchLinks(m *topology.Machine, links []topology.Link) (bundles []topology.Link) {
	switched := topology.Link{To: topology.ToNVSwitch}
	for _, link := range links {
		if link.To != switched.To && !slices.ContainsFunc(m.NVSwitches, func(d topology.Device) bool { return d.PCI == link.To }) {
			bundles = append(bundles, link)
			continue
		}
		switched.Count += link.Count
		switched.Bandwidth += link.Bandwidth
	}
	if switched.Count > 0 {
		bundles = append(bundles, switched)
	}
	return bundles
}

// addressLostCards gives the cards that NVML could not open the addresses that are left over in sysfs,
// if there are as many of those as of such cards.
func addressLostCards(cards []card, m *topology.Machine) {
	var unaddressed []*card
	for i := range cards {
		if cards[i].PCI == "" {
			unaddressed = append(unaddressed, &cards[i])
		}
	}
	leftOver := slices.DeleteFunc(slices.Clone(m.GPUs), func(gpu topology.GPU) bool {
		return !isNVIDIA(gpu) || slices.ContainsFunc(cards, func(c card) bool { return c.PCI == gpu.PCI })
	})
	if len(leftOver) == len(unaddressed) {
		for i, c := range unaddressed {
			c.PCI = leftOver[i].PCI
		}
	}
}

// sortCards puts cards in PCI order. One with no address keeps its position, so that the rest keep nvidia-smi's numbers.
func sortCards(cards []card) {
	known := slices.DeleteFunc(slices.Clone(cards), func(c card) bool { return c.PCI == "" })
	slices.SortStableFunc(known, func(a, b card) int { return topology.ComparePCI(a.PCI, b.PCI) })
	for i := range cards {
		if cards[i].PCI != "" {
			cards[i], known = known[0], known[1:]
		}
	}
}

// numberCards gives cards their numbers in CUDA_VISIBLE_DEVICES. CUDA does not count the denied ones, so they come last.
func numberCards(cards []card) {
	next := 0
	for _, denied := range []bool{false, true} {
		for i := range cards {
			if cards[i].NoAccess == denied {
				cards[i].Ordinal = next
				next++
			}
		}
	}
}

// locate returns a card's bridges and local CPUs from sysfs or, where sysfs lacks the card, as under WSL, from NVML's CPU affinity.
func locate(m *topology.Machine, d topology.Device) topology.Device {
	for _, gpu := range m.GPUs {
		if gpu.PCI == d.PCI && isNVIDIA(gpu) {
			return gpu.Device
		}
	}
	if d.CPUs.IsEmpty() {
		d.CPUs = m.CPUs
	}
	d.CPUs = d.CPUs.Intersect(m.CPUs)
	d.NUMA = m.NUMANodesOf(d.CPUs)
	return d
}
