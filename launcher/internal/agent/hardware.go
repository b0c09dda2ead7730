package agent

import (
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

// descriptionLifetime is how long one discovery serves an agent's jobs. A card may fail or be divided at any time.
const descriptionLifetime = time.Minute

// heldAfterStart is how long cards are kept awake for ranks that have started. Python may import for that long before it opens one.
const heldAfterStart = time.Minute

// heldForView is how long they are kept awake if no rank is to start. It lets their use be read without waking them again.
const heldForView = time.Second

// hardware discovers the host's hardware. It keeps the GPUs open meanwhile, because a card that nobody has open may go
// to sleep, and each rank would then wait for it to wake.
type hardware struct {
	latest       atomic.Pointer[description]
	releaseCards atomic.Pointer[func()] // nil unless the GPUs are held open
	unusable     sync.Map               // what attempts have found, as a health.Finding by the GPU's UUID. Older drivers do not remember it
}

// A description is the host's hardware, also in the form in which it is sent.
type description struct {
	machine   *topology.Machine
	json      json.RawMessage
	findings  []health.Finding
	noGPU     bool
	useFaulty bool
	at        time.Time
}

// describe is like discover, but uses what was discovered for a recent job if it can.
func (h *hardware) describe(j *job) (description, error) {
	latest := h.latest.Load()
	if latest != nil && latest.noGPU == j.setup.NoGPU && latest.useFaulty == j.setup.UseFaultyGPUs &&
		!j.setup.SurveyHealth && time.Since(latest.at) < descriptionLifetime {
		return *latest, nil
	}
	return h.discover(j)
}

// discover describes the host for a job, and keeps its cards awake until releaseCardsSoon.
func (h *hardware) discover(j *job) (found description, err error) {
	h.latest.Store(nil)
	found.noGPU, found.useFaulty, found.at = j.setup.NoGPU, j.setup.UseFaultyGPUs, time.Now()
	if found.noGPU { // then a stuck driver does no harm
		found.machine, err = topology.Load("/")
	} else {
		found.machine, err = h.discoverWithGPUs(j)
	}
	if err == nil {
		found.findings = h.applyHealth(found.machine, j.setup)
		found.json, err = json.Marshal(found.machine)
	}
	if err == nil {
		h.latest.Store(&found)
	}
	return found, err
}

func (h *hardware) discoverWithGPUs(j *job) (*topology.Machine, error) {
	machine, release, err := nvml.DiscoverAndHold(func(limit time.Duration) { j.conn.Send(wire.GPUsStarting{Limit: limit}) })
	switch {
	case err != nil:
	case j.setup.ViewOnly:
		time.AfterFunc(heldForView, release)
	default:
		h.releaseCardsSoon() // an earlier discovery may still hold them
		h.releaseCards.Store(&release)
	}
	return machine, err
}

// releaseCardsSoon closes the cards after heldAfterStart, since one that is held open cannot be reset or divided.
func (h *hardware) releaseCardsSoon() {
	if release := h.releaseCards.Swap(nil); release != nil {
		time.AfterFunc(heldAfterStart, *release)
	}
}
