package blame

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/errortext"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// recent is how long after a finding a failure may still follow from it. A job that has outlived a finding for longer
// has recovered, or is waiting for a time-out.
const recent = 2 * time.Minute

// Evidence is all that gorun knows about a failed attempt.
type Evidence struct {
	Cause     Failure // the root cause
	Sightings []Sighting
	// BrokenLinks holds the attempt's hosts that a test of the network found cut off, the worst last.
	BrokenLinks      []BrokenLink
	Hosts, LostHosts int  // how many the attempt had, and lost
	CallsDiffer      bool // at a hang or a time-out, the records of the ranks' collectives showed different calls
	KeepGoing        bool
	Earlier          History
}

// A Sighting is a finding that an agent has reported during an attempt.
type Sighting struct {
	health.Finding
	Host *Host
	At   time.Time // when it was noticed, which may be after a failure that it caused
}

// A BrokenLink is a host that cannot reach others over the ranks' network, or that they cannot reach.
type BrokenLink struct {
	Host    int
	Example string // as in "node1 cannot reach node2 (no route to host)"
}

// A reading is what a failure says by itself.
type reading int

const (
	external      reading = iota // gorun ended the attempt, or could not start it
	hostGone                     // a host was lost
	waited                       // a rank lost a peer or gave up on it, or the job hung
	unclear                      // a rank failed in a way that hardware causes as easily as programs do
	likelyProgram                // a rank failed as programs do, though a bad host could have made it
	surelyProgram
)

func (f *Failure) read() reading {
	switch {
	case f.Cause == event.HostLost:
		return hostGone
	case f.Cause == event.Hang && f.Status == wire.StatusTimeout:
		return waited
	case f.Cause == event.Hang: // gorun has proved that the ranks' calls cannot match
		return surelyProgram
	case f.Cause != event.Exit && f.Cause != event.Signal:
		return external
	}
	switch origin := errortext.OriginOf(f.said, f.ErrorOutput); {
	case f.outOfMemory:
		return likelyProgram
	case f.killedBy(syscall.SIGKILL, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGBUS, syscall.SIGILL):
		return unclear
	case origin == errortext.Peers || f.killedBy(syscall.SIGPIPE):
		return waited
	case origin == errortext.Code:
		return surelyProgram
	case origin == errortext.Surroundings && f.Hint == "":
		return unclear
	}
	return likelyProgram
}

// Waited reports whether the failure is that of ranks which lost each other, or waited in vain.
func (f *Failure) Waited() bool { return f.read() == waited }

// MayBeHardware reports whether a rank's failure may be the effect of bad hardware, as far as the failure itself shows.
func (f *Failure) MayBeHardware() bool {
	return slices.Contains([]reading{waited, unclear, likelyProgram}, f.read())
}

// Judge says whose fault a failed attempt was. It prefers FaultUnknown to a guess.
func Judge(e Evidence) Judged {
	j := judging{Evidence: e, reading: e.Cause.read()}
	judged := Judged{rank: e.Cause.Blamed, failure: identify(e.Cause), sightings: e.Sightings}
	judged.Verdict, judged.basis = j.byHardware()
	if judged.Fault != "" {
		return judged
	}
	if e.CallsDiffer && j.reading == waited {
		judged.Verdict = event.Verdict{Fault: event.FaultProgram, Evidence: "its ranks called different collectives"}
		return judged
	}
	judged.Verdict = event.Verdict{Fault: event.FaultUnknown}
	if j.reading == surelyProgram || j.reading == likelyProgram {
		judged.Fault = event.FaultProgram
	}
	// A rank that only missed its peers says nothing about its own hardware. The rank that it waited for does.
	judged.open = judged.rank != nil && e.Cause.MayBeHardware() && (j.reading != waited || e.Cause.failedRank != e.Cause.Rank)
	if i := slices.IndexFunc(e.Sightings, j.leavesCauseOpen); i >= 0 && judged.open {
		judged.Verdict, judged.failure.xid = j.verdictOf(e.Sightings[i]), e.Sightings[i].Xid
	}
	if from, followed := e.Earlier.followedFrom(judged); followed {
		judged.Verdict = event.Verdict{Fault: event.FaultProgram, Evidence: fmt.Sprintf(
			"the same failure has followed rank %d from %s to %s", judged.rank.Number, placeOf(from), placeOf(judged.rank))}
	}
	return judged
}

// judging holds the rules that weigh the evidence from the hardware.
type judging struct {
	Evidence
	reading reading
}

// byHardware returns the verdict that findings, lost hosts and broken links give, and the finding that it rests on.
// The verdict is zero if they give none.
func (j judging) byHardware() (event.Verdict, *Sighting) {
	var causes []Sighting
	for _, s := range j.Sightings {
		if j.explains(s) {
			causes = append(causes, s)
		}
	}
	if causes != nil {
		strongest := slices.MinFunc(causes, j.compare)
		if strongest.Blame != health.BlameProgram || len(j.BrokenLinks) == 0 {
			return j.verdictOf(strongest), &strongest
		}
	}
	switch {
	case j.reading == hostGone && j.LostHosts > 1 && j.LostHosts == j.Hosts: // gorun's own host may be the one that is cut off
		return event.Verdict{Fault: event.FaultUnknown}, nil
	case j.reading == hostGone:
		return event.Verdict{Fault: event.FaultHost}, nil
	case len(j.BrokenLinks) == 0:
		return event.Verdict{}, nil
	}
	verdict := event.Verdict{Fault: event.FaultUnknown, Evidence: j.BrokenLinks[len(j.BrokenLinks)-1].Example}
	if j.reading == waited { // otherwise the job may never have used that link
		verdict.Fault, verdict.Remedy = event.FaultNetwork, "`gorun check` tests the links between the hosts"
	}
	return verdict, nil
}

// explains reports whether a finding is the cause of the failure.
func (j judging) explains(s Sighting) bool {
	own, old := j.isOnOwnGPU(s), j.Cause.At.Sub(s.At) > recent
	switch {
	case s.Blame == health.BlameNothing || j.reading == external:
		return false
	case j.reading == hostGone:
		return s.Host == j.Cause.Reporter && s.Unusable()
	case s.Blame == health.BlameProgram:
		// A rank's death makes its peers' kernels fault on the memory that they shared with it.
		first := own && !j.Cause.killedBy(syscall.SIGKILL) || j.reading == waited && s.At.Before(j.Cause.At) && !j.KeepGoing
		return first && !old
	case s.Blame == health.BlameNetwork && j.Hosts == 1:
		return false
	case old:
		return s.Unusable() && (j.reading == waited || j.reading == unclear && own)
	case j.reading == surelyProgram || j.Cause.outOfMemory:
		return own && s.Kind != health.NoAnswer
	case j.KeepGoing:
		return own || s.Host == j.Cause.Reporter && (s.GPU == health.NoGPU || s.Blame == health.BlameHost)
	}
	return true
}

// leavesCauseOpen reports whether a finding shows where the failure happened, but not whose fault it was.
func (j judging) leavesCauseOpen(s Sighting) bool {
	return s.Blame == health.BlameNothing && s.Reuse == health.Suspect && j.isOnOwnGPU(s) && j.Cause.At.Sub(s.At) <= recent
}

func (j judging) isOnOwnGPU(s Sighting) bool {
	rank := j.Cause.Blamed
	return rank != nil && s.GPU != health.NoGPU && s.hardware().overlaps(rank.hardware())
}

// compare puts the finding first that says the most. Bad hardware also raises the Xids of bad programs, and an Xid names
// the fault where the driver's state shows only its result.
func (j judging) compare(a, b Sighting) int {
	weight := func(s Sighting) (weight int) {
		for _, holds := range []bool{
			s.Blame != health.BlameProgram && s.Kind != health.NoAnswer, s.Kind != health.NoAnswer,
			s.Blame == health.BlameHost, s.Blame != health.BlameNetwork, j.isOnOwnGPU(s), s.Kind == health.Xid,
		} {
			weight *= 2
			if holds {
				weight++
			}
		}
		return weight
	}
	return cmp.Or(cmp.Compare(weight(b), weight(a)), a.At.Compare(b.At))
}

func (j judging) verdictOf(s Sighting) event.Verdict {
	what := "the job hung"
	switch {
	case j.reading == hostGone:
		what = "the host was lost"
	case j.Cause.failedRank >= 0:
		what = fmt.Sprintf("rank %d failed", j.Cause.failedRank)
	}
	when := ", just before "
	switch before := j.Cause.At.Sub(s.At).Round(time.Second); {
	case j.Cause.At.IsZero():
		when = ", before "
	case before < 0:
		when = ", found after "
	case before >= recent:
		when = fmt.Sprintf(", %.0f min before ", before.Minutes())
	case before > 0:
		when = fmt.Sprintf(", %.0f s before ", before.Seconds())
	}
	return event.Verdict{
		Fault:    cmp.Or(event.Fault(s.Blame), event.FaultUnknown),
		Evidence: s.Describe(s.Host.Label) + when + what,
		Remedy:   s.Remedy,
		Finding:  &s.Finding,
		FoundOn:  s.Host.Label,
	}
}

func placeOf(rank *Rank) string {
	if len(rank.GPUs) == 0 {
		return rank.On.Label
	}
	return fmt.Sprintf("%s GPU %d", rank.On.Label, rank.GPUs[0].Index)
}
