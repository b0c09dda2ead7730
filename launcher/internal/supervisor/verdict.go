package supervisor

import (
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// An evidenceLog collects what an attempt's hardware shows, and has the attempt judged on that.
type evidenceLog struct {
	job     *Supervisor
	attempt *attempt

	sightings    []blame.Sighting
	callsDiffer  bool // as in blame.Evidence
	linksDecided bool // whether to test the links has been decided
	testingLinks bool
	brokenLinks  []blame.BrokenLink
}

func (l *evidenceLog) add(h *host, m wire.Findings) {
	isFailing := l.attempt.stopper.started && l.attempt.stopper.isEndingForFailure()
	for _, finding := range m.Findings {
		l.sightings = append(l.sightings, blame.Sighting{Finding: finding, Host: h.Host, At: l.job.now})
		// Once a rank has failed, a program's Xid is either part of the report, or only follows from that failure.
		if !finding.Minor && (finding.Blame != health.BlameProgram || !isFailing) {
			l.job.emit(event.HealthFinding{Host: h.Label, Finding: finding})
		}
	}
}

// afterInput asks for a test of the network once the processes of a failed attempt are gone, if that could explain the
// failure. Behind a firewall a test takes seconds, so a job that may not use the network gets one only for its restart.
func (l *evidenceLog) afterInput() {
	a := l.attempt
	if l.linksDecided || !a.isOver() {
		return
	}
	l.linksDecided = true
	if a.failures.Empty() || a.interrupted || len(a.hosts.all) == 1 || a.hosts.any(func(h *host) bool { return h.lost }) {
		return
	}
	cause := a.failures.RootCause()
	if cause.Waited() || l.job.config.Spares && l.job.mayRestart() && cause.MayBeHardware() {
		l.testingLinks = true
		l.job.do(TestLinks{})
	}
}

func (in LinksTested) applyTo(s *Supervisor) {
	a := s.attempt
	a.evidence.testingLinks = false
	a.evidence.brokenLinks = slices.DeleteFunc(in.Broken, func(link blame.BrokenLink) bool { return a.hosts.byNumber[link.Host] == nil })
}

// judge gives the attempt's report its verdict, and adds the attempt to the job's history.
func (l *evidenceLog) judge(cause blame.Failure, report *event.Failure) {
	s, hosts := l.job, l.attempt.hosts.all
	evidence := blame.Evidence{
		Cause: cause, Sightings: l.sightings, BrokenLinks: l.brokenLinks, Hosts: len(hosts), KeepGoing: s.config.KeepGoing, Earlier: s.history,
		CallsDiffer: l.callsDiffer,
	}
	for _, h := range hosts {
		if h.lost {
			evidence.LostHosts++
		}
	}
	judged := blame.Judge(evidence)
	s.history = append(s.history, judged)
	report.Verdict, report.Repeats = judged.Verdict, s.history.Repeats()
}

// withdrawDoubtfulVerdicts takes back the blame that the program got on hardware without which the job has succeeded.
func (s *Supervisor) withdrawDoubtfulVerdicts() {
	for _, i := range s.history.InDoubt() {
		failure := *s.result.Attempts[i].Failure // a copy, because an event holds the original
		failure.Verdict = event.Verdict{Fault: event.FaultUnknown}
		s.result.Attempts[i].Failure = &failure
	}
}
