// Package wronggpu notices a process of the job that computes on someone else's GPU, as happens when a program sets
// CUDA_VISIBLE_DEVICES itself. It asks NVIDIA's driver, and reads no script or variable.
//
// A false alarm would end a sound job, so two looks must agree. The earlier one shows a holder on the card and no process
// of the job. The later one shows the same holder, and a process of the job beside it. The first such look is the one from
// which the job was planned. A card that has no holder is never asked, since that could wake it.
// Start at Watcher.Run.
package wronggpu

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/sharing"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

// The pauses between looks start at shortestPause, and grow by a quarter up to longestPause.
const shortestPause, longestPause = time.Second, 15 * time.Second

// strayMemory is how much a process may hold on a GPU that it has been shown. Libraries make a context on every GPU that
// they see, if only to ask for its free memory.
const strayMemory = 1 << 30

// An Intrusion is a process of the job on someone else's GPU.
type Intrusion struct {
	Process topology.Process
	GPU     int    // its position in the machine
	Holder  string // who has it; it continues "GPU 0 "
	IsShown bool   // the ranks' variables list the GPU
}

// A Watcher follows the GPUs that one attempt must keep off.
type Watcher struct {
	host  host
	cards []*card // these belong to Run's goroutine

	mu       sync.Mutex
	offLimit []int // positions
}

// A host is this machine, or a test's stand-in.
type host interface {
	claims() []wire.OtherClaim
	// use reports false if the driver gives no answer.
	use(gpu topology.GPU) (use nvml.SplitUse, isKnown bool)
	// isRelated reports whether a process is an ancestor or a descendant of this one.
	isRelated(pid int) bool
	// isReallyOwn reports whether the first of use.Own is certain to be the job's.
	isReallyOwn(use nvml.SplitUse) bool
}

type card struct {
	topology.GPU
	holders   map[holder]string // those who were there before any process of the job, each with its description
	isShown   bool
	isCleared bool // the job may use it for the rest of the attempt
}

// A holder is a job with a claim, or else a process. The zero value stands for processes that the driver does not list.
type holder struct {
	job string
	pid int
}

// NewWatcher returns a Watcher of the GPUs at the offLimit positions, of which the ranks' variables list those in shown.
// It must be called before the attempt has any process.
func NewWatcher(machine *topology.Machine, offLimit, shown []int, share *sharing.Share) *Watcher {
	return newWatcher(thisHost{share}, machine.GPUs, offLimit, shown, share.LastSeen())
}

func newWatcher(h host, gpus []topology.GPU, offLimit, shown []int, before sharing.Snapshot) *Watcher {
	w := &Watcher{host: h, offLimit: offLimit}
	for _, position := range offLimit {
		holders := holdersOf(before.Uses[position], claimsOn(position, before.Claims))
		w.cards = append(w.cards, &card{GPU: gpus[position], holders: holders, isShown: slices.Contains(shown, position)})
	}
	return w
}

// Narrow stops watching all GPUs but these, for a further step of the attempt. It does not block.
func (w *Watcher) Narrow(offLimit []int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.offLimit = slices.DeleteFunc(slices.Clone(w.offLimit), func(position int) bool { return !slices.Contains(offLimit, position) })
}

// isAllowed reports whether the job may use a card, given the claims on it. A gorun that a rank has started answers for
// the cards that it claims, and may use those of the job that started it.
func (w *Watcher) isAllowed(c *card, claims []wire.OtherClaim) bool {
	if slices.ContainsFunc(claims, func(claim wire.OtherClaim) bool { return w.host.isRelated(claim.PID) }) {
		return true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return !slices.Contains(w.offLimit, c.Index)
}

// Run looks at the GPUs until it has reported an Intrusion, or stop is closed. It blocks for as long as the driver does,
// so nothing may wait for it.
func (w *Watcher) Run(stop <-chan struct{}, report func(Intrusion)) {
	for pause := shortestPause; ; pause = min(pause+pause/4, longestPause) {
		select {
		case <-stop:
			return
		case <-time.After(pause):
		}
		if found := w.look(); found != nil {
			report(*found)
			return
		}
	}
}

func (w *Watcher) look() *Intrusion {
	claims := w.host.claims() // before the driver's lists, so that a claim is older than a process which they lack
	for _, c := range w.cards {
		hadHolders := len(c.holders) > 0
		found := w.lookAt(c, claimsOn(c.Index, claims))
		if found != nil && !w.isAllowed(c, claimsOn(c.Index, w.host.claims())) { // again, since the driver may have taken long
			return found
		}
		if hadHolders && len(c.holders) == 0 {
			nvml.AllowClosing()
		}
	}
	return nil
}

func (w *Watcher) lookAt(c *card, claims []wire.OtherClaim) *Intrusion {
	c.isCleared = c.isCleared || w.isAllowed(c, claims)
	if c.isCleared || len(c.holders)+len(claims) == 0 {
		c.holders = nil
		return nil
	}
	use, isKnown := w.host.use(c.GPU)
	if !isKnown {
		return nil
	}
	holders := holdersOf(use.Others, claims)
	use.Own = slices.DeleteFunc(use.Own, func(p topology.Process) bool { return c.isShown && p.Memory <= strayMemory })
	if len(use.Own) == 0 {
		c.holders = holders
		return nil
	}
	maps.DeleteFunc(c.holders, func(earlier holder, _ string) bool { return holders[earlier] == "" })
	if len(c.holders) == 0 { // the job may have come to an idle card
		c.isCleared = true
		return nil
	}
	if !w.host.isReallyOwn(use) {
		return nil
	}
	// A claim says more than a process does, and sorts after it.
	named := slices.MaxFunc(slices.Collect(maps.Keys(c.holders)), func(a, b holder) int { return strings.Compare(a.job, b.job) })
	return &Intrusion{Process: use.Own[0], GPU: c.Index, Holder: c.holders[named], IsShown: c.isShown}
}

func claimsOn(position int, claims []wire.OtherClaim) []wire.OtherClaim {
	return slices.DeleteFunc(slices.Clone(claims), func(claim wire.OtherClaim) bool { return !slices.Contains(claim.GPUs, position) })
}

// holdersOf returns those for whose sake --gpu-busy auto would refuse a card.
func holdersOf(use topology.Use, claims []wire.OtherClaim) map[holder]string {
	holders := map[holder]string{}
	if use.Busy && !use.Light {
		summary := "is in use (" + use.String() + ")"
		for _, p := range use.Processes {
			if !p.Display {
				holders[holder{pid: p.PID}] = summary
			}
		}
		if len(holders) == 0 && use.MemoryUsed > 0 { // a card that has not answered is busy too, but shows no memory
			holders[holder{}] = summary
		}
	}
	for _, claim := range claims {
		holders[holder{claim.ID, claim.PID}] = "is claimed by " + claim.Holder
	}
	return holders
}
