package mapping

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// ErrGPUsBusy is in the error of a job that would have a plan if others were not using its GPUs.
var ErrGPUsBusy = errors.New("GPUs that the job needs are in use")

// A Claim is what one job holds on one host.
type Claim struct {
	Holder string          `json:"holder"`
	GPUs   []int           `json:"gpus,omitempty"` // indexes
	CPUs   topology.CPUSet `json:"cpus"`
	// Borrowed are further CPUs that the job's ranks run on until another job claims them.
	Borrowed topology.CPUSet `json:"-"`
	// Reserved says that nobody holds the GPUs yet, but they are kept for a job that waits.
	Reserved bool `json:"reserved,omitempty"`
}

// String returns a line such as "GPU 0-1, CPUs 0-7: alice's gorun (pid 4242)".
func (c Claim) String() string {
	var parts []string
	if len(c.GPUs) > 0 {
		parts = append(parts, "GPU "+text.Sequence(c.GPUs))
	}
	if !c.CPUs.IsEmpty() {
		parts = append(parts, "CPUs "+c.CPUs.String())
	}
	return strings.Join(parts, ", ") + ": " + c.Holder
}

// InUse returns all that others hold on the host: its claims, and then each GPU that is busy.
func (n Node) InUse() []Claim {
	held := slices.Clone(n.Claims)
	for index, use := range n.Use {
		if use.Busy {
			held = append(held, Claim{Holder: use.String(), GPUs: []int{index}})
		}
	}
	return held
}

// hostSharing records what the job and others hold on a host.
type hostSharing struct {
	claim  Claim
	others []Claim
}

// Claim returns what the job is to hold on the host, so that other jobs keep off it. It has no Holder.
func (h *Host) Claim() Claim {
	if h.sharing == nil {
		return Claim{}
	}
	return h.sharing.claim
}

// InUse returns what others held on the host when the plan was made. The result is read-only.
func (h *Host) InUse() []Claim {
	if h.sharing == nil {
		return nil
	}
	return h.sharing.others
}

// ownClaim returns the job's claim on the host, for a step of planning to add to.
func (h *Host) ownClaim() *Claim {
	if h.sharing == nil {
		h.sharing = &hostSharing{}
	}
	return &h.sharing.claim
}

// claimGPUs records the GPUs that the job is to hold. If others use any of them, it returns an error or adds a warning.
func claimGPUs(j *job, contacts []*jobHost, plan *Plan) error {
	var refused, shared []string
	for _, h := range contacts {
		if len(h.ranks) == 0 || h.usable.vendor == "" {
			continue
		}
		host := &plan.Hosts[h.index]
		gpus := plan.GPUIndexes(host)
		slices.Sort(gpus)
		gpus = slices.Compact(gpus)
		host.ownClaim().GPUs = gpus
		for _, other := range host.InUse() {
			other.CPUs = topology.CPUSet{}
			other.GPUs = slices.DeleteFunc(slices.Clone(other.GPUs), func(index int) bool {
				return h.load[index] == loadIdle || !slices.Contains(gpus, index)
			})
			if len(other.GPUs) == 0 {
				continue
			}
			load := loadIdle
			for _, index := range other.GPUs {
				load = max(load, h.load[index])
			}
			line := fmt.Sprintf("%s: %s", h.Host, other)
			switch {
			case load >= loadExclusive:
				refused = append(refused, line+"; in compute mode EXCLUSIVE_PROCESS, it cannot be shared without MPS")
			case load <= h.acceptedLoad || j.policy.GPUBusy == GPUBusyAvoid:
				shared = append(shared, line)
			default:
				refused = append(refused, line)
			}
		}
	}
	if refused != nil {
		refused = withReservations(refused, contacts)
		return fmt.Errorf("%w%s%s", ErrGPUsBusy, indentedList(refused), busyRemedy(j.policy, contacts))
	}
	if shared != nil {
		j.notes.ofJob = append(j.notes.ofJob,
			"ranks get GPUs that are in use, which --gpu-busy wait or refuse would prevent"+indentedList(shared))
	}
	return nil
}

// withReservations adds the reserved GPUs to the lines of a refusal. They look idle, so the user needs to know why the job
// cannot have them.
func withReservations(refused []string, contacts []*jobHost) []string {
	var lines []string
	for _, h := range contacts {
		for _, claim := range h.Claims {
			if claim.Reserved && !slices.ContainsFunc(refused, func(line string) bool { return strings.Contains(line, claim.Holder) }) {
				lines = append(lines, fmt.Sprintf("%s: %s", h.Host, claim))
			}
		}
	}
	const shownFirst = 4 // a long list is cut, and must still show both kinds
	return slices.Insert(refused, min(len(refused), shownFirst), lines...)
}

// indentedList returns a colon, followed by the first few lines with an indent.
func indentedList(lines []string) string {
	const shown = 8
	if len(lines) > shown {
		lines = append(lines[:shown:shown], fmt.Sprintf("and %d more", len(lines)-shown))
	}
	return ":\n  " + strings.Join(lines, "\n  ")
}

// busyRemedy returns the last line of a refusal, which counts the idle GPUs. A job that waits needs none.
func busyRemedy(policy Policy, contacts []*jobHost) string {
	if policy.Waits() {
		return ""
	}
	idle := map[gpuIdentity]bool{}
	for _, h := range contacts {
		for _, g := range h.usable.gpus {
			if h.load[g.Index] == loadIdle {
				idle[h.identify(g)] = true
			}
		}
	}
	remedy := "wait for them with --gpu-busy wait"
	if len(idle) >= policy.gpusPerRank() {
		remedy = "ask for fewer ranks with -n, or " + remedy
	}
	if policy.GPUBusy != GPUBusyAvoid {
		remedy += "; --gpu-busy avoid shares them, and --no-gpu runs a job that needs none"
	}
	return fmt.Sprintf("\n  the job's hosts have %s; %s", text.Plural(len(idle), "idle GPU"), remedy)
}
