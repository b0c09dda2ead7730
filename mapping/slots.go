package mapping

import (
	"fmt"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/internal/corelist"
)

// declaredSlots returns a host's slots if they do not depend on its hardware.
func (j *job) declaredSlots(h *jobHost) (slots int, known bool) {
	switch {
	case h.Slots != 0:
		return max(h.Slots, 0), true
	case j.policy.NoGPU:
	case len(h.gpuOrder()) > 0:
		return max(len(h.gpuOrder())/j.policy.gpusPerRank(), 1), true
	case j.declaredGPUs(h) > 0:
		return max(j.declaredGPUs(h)/j.policy.gpusPerRank(), 1), true
	}
	return 0, false
}

// rankLimit returns the most ranks that a surveyed host can run.
func (j *job) rankLimit(h *jobHost, oversubscribe bool) int {
	slots := h.capacity
	if oversubscribe && slots > 0 {
		slots = h.maxRanks()
	}
	if j.policy.PerUnit > 0 {
		slots = min(slots, h.quota)
	}
	return min(slots, h.gpuSlots)
}

// checkRoom returns an error if a host has been given more ranks than it may run. cause begins the message.
func (j *job) checkRoom(h *jobHost, cause string, oversubscribe bool) error {
	switch {
	case h.used <= h.capacity:
		return nil
	case h.used > h.maxRanks():
		return fmt.Errorf("%s %s on %s, which has max_slots=%d", cause, text.Plural(h.used, "rank"), h.Host, h.maxRanks())
	case !oversubscribe:
		return fmt.Errorf("%s %s on %s, which has %s; %s", cause, text.Plural(h.used, "rank"), h.Host, j.describeSlots(h), slotRemedy)
	}
	return nil
}

const slotRemedy = "add slots, or use --oversubscribe (with --gpu-share or --no-gpu if GPUs are too few)"

// describeHosts lists the slots of a program's first few hosts, for a message.
func (j *job) describeHosts(p program) string {
	const shown = 3
	var described []string
	for _, h := range p.hosts[:min(len(p.hosts), shown)] {
		described = append(described, fmt.Sprintf("%s has %s", h.Host, j.describeSlots(h.jobHost)))
	}
	if len(p.hosts) > shown {
		described = append(described, "and "+text.Plural(len(p.hosts)-shown, "more host"))
	}
	return strings.Join(described, "; ")
}

// describeSlots gives a host's number of slots for a message. If the user did not write that number, it says where it came from.
func (j *job) describeSlots(h *jobHost) string {
	slots := text.Plural(h.capacity, "slot")
	switch {
	case h.excluded:
		return "no slots, as it is excluded"
	case h.hostSurvey != nil && h.shortOfGPUs:
		return slots + " for its " + text.Plural(len(h.usable.gpus), "GPU") + h.usable.explanation()
	case h.Slots != 0 || h.MaxSlots == h.capacity:
		return slots
	case len(h.gpuOrder()) > 0 && !j.policy.NoGPU:
		return slots + " for its gpu_order"
	case j.declaredGPUs(h) > 0 && !j.policy.NoGPU:
		return slots + " for its " + text.Plural(j.declaredGPUs(h), "GPU")
	case h.hostSurvey == nil || h.Machine == nil:
		return slots
	case len(h.usable.gpus) > 0:
		return slots + " for its " + text.Plural(len(h.usable.gpus), "GPU") + h.usable.explanation()
	}
	threads := j.policy.countsThreads()
	return slots + " for its " + text.Plural(len(corelist.All(h.Machine, threads)), corelist.Noun(threads)) + h.usable.explanation()
}

func (j *job) noteSmallerSize(size, asked int) {
	j.notes.ofJob = append(j.notes.ofJob,
		fmt.Sprintf("there is room for only %d of %s, which --min-ranks allows", size, text.Plural(asked, "rank")))
}
