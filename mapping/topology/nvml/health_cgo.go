//go:build cgo

package nvml

import (
	"encoding/binary"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// queryHealth returns the health of every card that answers, by UUID.
func queryHealth(parts Parts) map[string]Health {
	type named struct {
		uuid   string
		health Health
	}
	defer holdDriver()()
	s, _ := openSession(nil)
	read := func(card nvml.Device) named {
		uuid, _ := card.GetUUID()
		return named{uuid, s.health(card, parts)}
	}
	byUUID := map[string]Health{}
	for _, answer := range askCards(s, read) {
		byUUID[answer.value.uuid] = answer.value.health
	}
	delete(byUUID, "")
	return byUUID
}

func (d driver) health(card nvml.Device, parts Parts) (h Health) {
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}, {FieldId: nvml.FI_DEV_ECC_DBE_VOL_TOTAL}}
	values, status := d.fieldValues(card, fields)
	h.Lost, h.NeedsReset = status == nvml.ERROR_GPU_IS_LOST, status == nvml.ERROR_RESET_REQUIRED
	h.RecoveryAction, h.Uncorrected = values[0], values[1]

	// Only a card that detects memory errors can repair them. An RTX 4090 does neither, but answers about remapping.
	if parts&Repairs != 0 && h.Uncorrected != nil {
		values, _ = d.fieldValues(card, []nvml.FieldValue{
			{FieldId: nvml.FI_DEV_REMAPPED_FAILURE}, {FieldId: nvml.FI_DEV_REMAPPED_PENDING}, {FieldId: nvml.FI_DEV_RETIRED_PENDING},
		})
		isSet := func(value *uint64) bool { return value != nil && *value != 0 }
		h.RemappingFailed, h.RepairPending = isSet(values[0]), isSet(values[1]) || isSet(values[2])
	}
	if parts&Clocks != 0 {
		h.ClockReasons = d.clockReasons(card)
	}
	if parts&NVLink != 0 {
		h.NVLinks, h.NVLinkRecoveries = d.linkHealth(card)
	}
	if parts&PCIe != 0 {
		h.PCIeWidth = orZero(tryCall(d, "nvmlDeviceGetCurrPcieLinkWidth", card.GetCurrPcieLinkWidth))
		h.MaxPCIeWidth = orZero(tryCall(d, "nvmlDeviceGetMaxPcieLinkWidth", card.GetMaxPcieLinkWidth))
	}
	return h
}

// fieldValues returns the value of each field, or nil for one that failed. The status is the call's, or else that of a
// field which shows that the card is broken.
func (d driver) fieldValues(card nvml.Device, fields []nvml.FieldValue) ([]*uint64, nvml.Return) {
	values := make([]*uint64, len(fields))
	if len(fields) == 0 || !d.has("nvmlDeviceGetFieldValues") {
		return values, nvml.ERROR_FUNCTION_NOT_FOUND
	}
	status := card.GetFieldValues(fields)
	if status != nvml.SUCCESS {
		return values, status
	}
	for i, field := range fields {
		switch own := nvml.Return(field.NvmlReturn); {
		case own == nvml.ERROR_GPU_IS_LOST || own == nvml.ERROR_RESET_REQUIRED:
			status = own
		case own != nvml.SUCCESS:
		case nvml.ValueType(field.ValueType) == nvml.VALUE_TYPE_UNSIGNED_INT:
			values[i] = new(uint64(binary.NativeEndian.Uint32(field.Value[:])))
		case nvml.ValueType(field.ValueType) == nvml.VALUE_TYPE_UNSIGNED_LONG, nvml.ValueType(field.ValueType) == nvml.VALUE_TYPE_UNSIGNED_LONG_LONG:
			values[i] = new(binary.NativeEndian.Uint64(field.Value[:]))
		}
	}
	return values, status
}

func orZero[T any](answer T, status nvml.Return) (known T) {
	if status == nvml.SUCCESS {
		return answer
	}
	return known
}

func (d driver) clock(card nvml.Device) int {
	ask := func() (uint32, nvml.Return) { return card.GetClockInfo(nvml.CLOCK_SM) }
	return int(orZero(tryCall(d, "nvmlDeviceGetClockInfo", ask)))
}

func (d driver) clockReasons(card nvml.Device) ClockReasons {
	if d.has("nvmlDeviceGetCurrentClocksEventReasons") { // its name from release 535
		return ClockReasons(orZero(card.GetCurrentClocksEventReasons()))
	}
	return ClockReasons(orZero(tryCall(d, "nvmlDeviceGetCurrentClocksThrottleReasons", card.GetCurrentClocksThrottleReasons)))
}

// linkHealth returns how many NVLinks work, and the sum of their recoveries. Blackwell counts those in another field.
func (d driver) linkHealth(card nvml.Device) (working int, recoveries *uint64) {
	var fields []nvml.FieldValue
	for link, active := range d.linkStates(card) {
		if active {
			working++
			fields = append(fields,
				nvml.FieldValue{FieldId: nvml.FI_DEV_NVLINK_ERROR_DL_RECOVERY, ScopeId: uint32(link)},
				nvml.FieldValue{FieldId: nvml.FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS, ScopeId: uint32(link)})
		}
	}
	values, _ := d.fieldValues(card, fields)
	var sum uint64
	for _, value := range values {
		if value != nil {
			sum += *value
			recoveries = &sum
		}
	}
	return working, recoveries
}

// A Watch keeps some cards open, to follow their health. Its methods block for as long as the driver does, which may
// be for ever. They are for one goroutine.
type Watch struct {
	addresses []string
	driver    driver
	release   func()
	count     int // of all cards
	cards     []result[nvml.Device]
	events    nvml.EventSet // nil unless it listens
}

// OpenWatch opens the cards at some PCI addresses. One that cannot be opened has an unknown Health.
func OpenWatch(addresses []string) *Watch {
	w := &Watch{addresses: addresses, release: holdDriver()}
	var started nvml.Return
	w.driver, started = startDriver()
	if started == nvml.SUCCESS {
		w.count = orZero(w.driver.DeviceGetCount())
	}
	for _, address := range addresses {
		card := result[nvml.Device]{status: nvml.ERROR_NOT_SUPPORTED}
		if started == nvml.SUCCESS && w.driver.has("nvmlDeviceGetHandleByPciBusId_v2", "nvmlDeviceGetHandleByPciBusId") {
			card.value, card.status = w.driver.DeviceGetHandleByPciBusId(address)
		}
		w.cards = append(w.cards, card)
	}
	return w
}

// Read returns the health of the card at an index into the addresses.
func (w *Watch) Read(card int, parts Parts) Health {
	if status := w.cards[card].status; status != nvml.SUCCESS {
		return Health{Lost: status == nvml.ERROR_GPU_IS_LOST, NeedsReset: status == nvml.ERROR_RESET_REQUIRED}
	}
	return w.driver.health(w.cards[card].value, parts)
}

// Listen makes the driver keep the cards' Xids for this process. It has no record of earlier ones.
// It asks for Xids alone, as the driver raises one with every other event that matters.
func (w *Watch) Listen() {
	if w.count == 0 || !w.driver.has("nvmlDeviceRegisterEvents") {
		return
	}
	w.events = orZero(tryCall(w.driver, "nvmlEventSetCreate", w.driver.EventSetCreate))
	for _, card := range w.cards {
		if w.events != nil && card.status == nvml.SUCCESS {
			_ = card.value.RegisterEvents(nvml.EventTypeXidCriticalError, w.events) // some cards have none, and are only polled
		}
	}
}

// maxXids bounds one call of Xids. A card in trouble can raise them without end.
const maxXids = 1000

// Xids returns those that have come since the last call, without waiting. It also reports whether any card is lost.
func (w *Watch) Xids() (xids []Xid, lost bool) {
	for tries := 0; w.events != nil && tries < maxXids; tries++ {
		event, status := w.events.Wait(0)
		if status != nvml.SUCCESS {
			return xids, status == nvml.ERROR_GPU_IS_LOST
		}
		for i, card := range w.cards {
			if card.value == event.Device && event.EventType == nvml.EventTypeXidCriticalError {
				xids = append(xids, Xid{Card: i, Number: int(event.EventData)})
			}
		}
	}
	return xids, false
}

// CloseOtherCards closes the cards that earlier queries have opened and the Watch does not need, since a card that is
// open cannot be reset. That takes a restart of NVML, during which Xids are missed, so call Xids just before.
func (w *Watch) CloseOtherCards() {
	if shared.hasCardsToClose.Load() && w.count > len(w.cards) && shared.holders.Load() == 1 {
		w.Close()
		*w = *OpenWatch(w.addresses)
		w.Listen()
	}
}

// Close ends the Watch.
func (w *Watch) Close() {
	if w.events != nil {
		_ = w.events.Free()
	}
	stopDriver(1)
	w.release()
}
