package blame

import (
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/launcher/internal/errortext"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/mapping"
)

// A History holds a job's failed attempts, in order.
type History []Judged

// Judged is a failed attempt's verdict, with what later attempts are compared to.
type Judged struct {
	event.Verdict
	rank      *Rank // nil if none is to blame
	failure   identity
	sightings []Sighting
	basis     *Sighting // the one that decided the verdict, if any did
	// open says that the rank's hardware may have caused the failure, although nothing shows that. Moving the rank would tell.
	open bool
}

// An identity is equal for failures with the same error at the same place.
type identity struct {
	kind
	text string
}

// A kind is equal for failures that ended their ranks in the same way.
type kind struct {
	cause       event.Cause
	status, xid int
}

func identify(f Failure) identity {
	id := identity{kind: kind{cause: f.Cause, status: f.Status}}
	if f.Cause == event.Exit || len(f.Crash) > 0 {
		id.text = errortext.Fingerprint(f.ErrorOutput)
	} else { // a signal or a hang has no message, and its only known place is its rank
		id.text = strconv.Itoa(f.Rank)
	}
	return id
}

// Hardware is a host, or some of its GPUs.
type Hardware struct {
	Host int           // its number in the job's pool
	GPUs []mapping.GPU // none means the whole host
}

func (r *Rank) hardware() Hardware { return Hardware{Host: r.On.Number, GPUs: r.GPUs} }

func (s Sighting) hardware() Hardware {
	if s.GPU == health.NoGPU || s.Reuse == health.AvoidHost {
		return Hardware{Host: s.Host.Number}
	}
	return Hardware{Host: s.Host.Number, GPUs: []mapping.GPU{{Index: s.GPU, UUID: s.UUID}}}
}

// sameGPU goes by UUID where it can, as indexes shift when a card leaves the bus.
func sameGPU(a, b mapping.GPU) bool { return a.UUID == b.UUID && (a.UUID != "" || a.Index == b.Index) }

func (h Hardware) equals(other Hardware) bool {
	return h.Host == other.Host && slices.EqualFunc(h.GPUs, other.GPUs, sameGPU)
}

// overlaps reports whether h has one of other's GPUs, or is the whole of other's host.
func (h Hardware) overlaps(other Hardware) bool {
	inOther := func(a mapping.GPU) bool {
		return slices.ContainsFunc(other.GPUs, func(b mapping.GPU) bool { return sameGPU(a, b) })
	}
	return h.Host == other.Host && (len(h.GPUs) == 0 || slices.ContainsFunc(h.GPUs, inOther))
}

// Repeats returns how many of the latest attempts in a row had the same error at the same place, with no hardware at fault.
func (h History) Repeats() (n int) {
	for n < len(h) && h[len(h)-1-n].failure == h[len(h)-1].failure && !h[len(h)-1-n].Fault.IsHardware() {
		n++
	}
	return n
}

// isElsewhereThan reports whether two open failures were too far apart for one piece of hardware to have caused both.
func (j Judged) isElsewhereThan(other Judged) bool {
	here, there := j.rank.hardware(), other.rank.hardware()
	return here.Host != there.Host || j.failure.xid != 0 && !here.overlaps(there)
}

// followedFrom returns the place where a rank had the same failure as now, on other hardware, with no other failure between.
func (h History) followedFrom(now Judged) (_ *Rank, followed bool) {
	for _, earlier := range slices.Backward(h) {
		if !now.open || !earlier.open || earlier.failure != now.failure {
			break
		}
		if earlier.rank.Number == now.rank.Number && now.isElsewhereThan(earlier) {
			return earlier.rank, true
		}
	}
	return nil, false
}

// A Suspect is hardware that a restart avoids if the job fits without it.
type Suspect struct {
	Hardware
	Reason string // continues "avoiding node2, "
	// OnTrial says that nothing was found wrong with it. The job leaves it to see whether the failure stays behind.
	OnTrial bool

	failure kind // that it is suspected of, if the cause of that is open
}

// Suspects returns the hardware that the next attempt should do without. The strongest suspicion comes last.
// A GPU that must not be used at all is not among them, because its host's description says so.
func (h History) Suspects() []Suspect {
	suspects := h.onTrial()
	var once []Hardware
	for _, attempt := range h {
		s := attempt.basis
		if s == nil || s.Reuse != health.Suspect {
			continue
		}
		if slices.ContainsFunc(once, s.hardware().equals) {
			suspects = withSuspect(suspects, Suspect{Hardware: s.hardware(), Reason: "which has ended two attempts (" + s.Text() + ")"})
		}
		once = append(once, s.hardware())
	}
	for _, attempt := range h {
		for _, s := range slices.Backward(attempt.sightings) { // so that a host's first finding gives the reason
			if s.Reuse == health.AvoidHost {
				suspects = withSuspect(suspects, Suspect{Hardware: s.hardware(), Reason: "which needs an administrator (" + s.Text() + ")"})
			}
		}
	}
	return suspects
}

// onTrial returns the GPUs on which two attempts in a row failed with the cause open, and the hosts on which two in a row
// failed alike. A failure that turns up on other hardware too ends its trials, and starts no more while it lasts.
func (h History) onTrial() (suspects []Suspect) {
	anywhere := false
	for i := 1; i < len(h); i++ {
		before, now := h[i-1], h[i]
		if !before.open || !now.open {
			anywhere = anywhere && now.Fault != event.FaultProgram
			continue
		}
		alike, here := before.failure.kind == now.failure.kind, now.rank.hardware()
		anywhere = alike && (anywhere || now.isElsewhereThan(before))
		suspect := Suspect{Hardware: here, Reason: "where the job failed twice in a row", OnTrial: now.failure.xid == 0, failure: now.failure.kind}
		switch {
		case anywhere:
			suspects = slices.DeleteFunc(suspects, func(s Suspect) bool { return s.failure == now.failure.kind })
		case len(here.GPUs) > 0 && here.equals(before.rank.hardware()):
			suspects = withSuspect(suspects, suspect)
		case alike:
			suspect.GPUs = nil
			suspects = withSuspect(suspects, suspect)
		}
	}
	return suspects
}

func withSuspect(suspects []Suspect, s Suspect) []Suspect {
	return append(slices.DeleteFunc(suspects, func(other Suspect) bool { return other.equals(s.Hardware) }), s)
}

// InDoubt returns the attempts that were put down to the program for want of other evidence, on hardware that is still on
// trial. If the job has succeeded since, the hardware may well have been the cause.
func (h History) InDoubt() (attempts []int) {
	suspects := h.onTrial()
	for i, attempt := range h {
		if attempt.open && attempt.Fault == event.FaultProgram &&
			slices.ContainsFunc(suspects, func(s Suspect) bool { return s.overlaps(attempt.rank.hardware()) }) {
			attempts = append(attempts, i)
		}
	}
	return attempts
}
