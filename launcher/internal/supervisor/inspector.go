package supervisor

import (
	"maps"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/tracemerge"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// InspectionTimeout is how long hosts get to report on their ranks. It allows for a rank that does not send its stacks.
	InspectionTimeout = 3 * time.Second
	// ncclHosts is how many hosts query NCCL's status. One answer covers the whole job, but one host may be the stuck one.
	ncclHosts = 2
)

// fullInspection asks for everything that an agent can find out.
var fullInspection = wire.Inspect{Stacks: stack.Full, NCCL: true, Trace: wire.TraceRecords}

// An inspector asks the hosts for their ranks' state and stacks, and combines the answers into a snapshot.
type inspector struct {
	job     *Supervisor
	attempt *attempt

	lastID  int
	pending map[int]*inspection // by ID
}

// An inspection is one request to all hosts, and their answers so far.
type inspection struct {
	wantsStacks bool
	traced      bool // some host has asked its ranks for their records of collectives
	unanswered  int
	reports     map[int]wire.RankReport // by the rank's number in the attempt
	nccl        event.NCCL
	then        func(event.Snapshot)
}

// inspect starts an inspection. It calls then once every host has answered, the time is up, or the attempt is over.
func (i *inspector) inspect(request wire.Inspect, then func(event.Snapshot)) {
	i.lastID++
	id := i.lastID
	pending := &inspection{wantsStacks: request.Stacks != stack.None, reports: map[int]wire.RankReport{}, then: then}
	i.pending[id] = pending
	for _, s := range i.attempt.steps {
		for _, h := range s.hosts {
			if !h.lost {
				request.ID, request.NCCL = id, request.NCCL && pending.unanswered < ncclHosts
				s.send(h, request)
				pending.unanswered++
			}
		}
	}
	i.job.after(InspectionTimeout, func() { i.finish(id) })
}

func (i *inspector) receive(s *step, h *host, answer wire.Inspection) {
	pending := i.pending[answer.ID]
	if pending == nil {
		return
	}
	for _, report := range answer.Ranks {
		pending.reports[s.firstRank+report.Rank] = report
	}
	if len(answer.NCCL) > len(pending.nccl.Lines) {
		pending.nccl = event.NCCL{Host: h.Label, Lines: answer.NCCL}
	}
	pending.traced = pending.traced || answer.Traced
	pending.unanswered--
	if pending.unanswered == 0 {
		i.finish(answer.ID)
	}
}

func (i *inspector) finishAll() {
	for _, id := range slices.Sorted(maps.Keys(i.pending)) {
		i.finish(id)
	}
}

func (i *inspector) finish(id int) {
	if pending := i.pending[id]; pending != nil {
		delete(i.pending, id)
		pending.then(i.snapshot(pending))
	}
}

func (i *inspector) snapshot(answers *inspection) event.Snapshot {
	gaveUp := map[int]bool{}
	for _, f := range i.attempt.failures.Failures {
		gaveUp[f.Rank] = gaveUp[f.Rank] || f.GaveUp
	}
	snapshot := event.Snapshot{NCCL: answers.nccl}
	if answers.traced {
		traces := make([]wire.Trace, i.attempt.size())
		for rank := range traces {
			traces[rank] = answers.reports[rank].Trace
		}
		snapshot.Collectives = tracemerge.Compare(traces)
	}
	var ranks []stackmerge.Rank
	for _, s := range i.attempt.steps {
		if snapshot.Summary == "" {
			snapshot.Summary = s.library.Summary()
		}
		for number := range s.exited {
			rank := s.rank(number).Rank
			report := answers.reports[rank.Number]
			snapshot.Ranks = append(snapshot.Ranks, event.RankState{Rank: rank, Report: report, Library: s.library.Describe(number)})
			// A rank may have printed its error and not yet exited. But if no rank has failed, it has recovered from the error.
			givingUp := i.attempt.timeout.started && blame.GaveUp(report.PeerError)
			ranks = append(ranks, stackmerge.Rank{
				Number:   rank.Number,
				Host:     rank.Host,
				HasGPU:   len(rank.GPUs) > 0,
				Report:   report,
				GaveUp:   gaveUp[rank.Number] || givingUp,
				Diverged: slices.Contains(snapshot.Collectives.Culprits(), rank.Number),
				Stalled:  i.attempt.silence.reportAtStall(rank.Number),
			})
		}
	}
	if answers.wantsStacks {
		snapshot.Stacks = new(stackmerge.Merge(ranks))
	}
	return snapshot
}
