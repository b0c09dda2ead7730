package supervisor

import (
	"maps"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// InspectionTimeout is how long hosts get to report on their ranks. It allows for a rank that does not send its stacks.
	InspectionTimeout = 3 * time.Second
	// ncclHosts is how many hosts ask NCCL. Each answer covers the whole job, but one host may be the stuck one.
	ncclHosts = 2
)

// fullLook asks for all that can be known.
var fullLook = wire.Inspect{Stacks: stack.Full, NCCL: true}

// looking holds the requests for reports that are out.
type looking struct {
	lastID int
	out    map[int]*look
}

type look struct {
	stacks  bool
	awaited int
	reports map[member]wire.RankReport
	nccl    event.NCCL
	then    func(event.Snapshot)
}

// look asks every host about its ranks, and passes what they say to then.
func (t *attempt) look(request wire.Inspect, then func(event.Snapshot)) {
	t.looking.lastID++
	id, l := t.looking.lastID, &look{stacks: request.Stacks != stack.None, reports: map[member]wire.RankReport{}, then: then}
	t.looking.out[id] = l
	for _, s := range t.steps {
		for _, h := range s.hosts {
			if !h.lost {
				s.send(h, wire.Inspect{ID: id, Stacks: request.Stacks, NCCL: request.NCCL && l.awaited < ncclHosts})
				l.awaited++
			}
		}
	}
	t.job.after(InspectionTimeout, func() { t.finishLook(id) })
}

func (t *attempt) reported(s *step, h *host, report wire.Inspection) {
	l := t.looking.out[report.ID]
	if l == nil {
		return
	}
	for _, rank := range report.Ranks {
		l.reports[member{s, rank.Rank}] = rank
	}
	if len(report.NCCL) > len(l.nccl.Lines) {
		l.nccl = event.NCCL{Host: h.label, Lines: report.NCCL}
	}
	l.awaited--
	if l.awaited == 0 {
		t.finishLook(report.ID)
	}
}

func (t *attempt) finishLooking() {
	for _, id := range slices.Sorted(maps.Keys(t.looking.out)) {
		t.finishLook(id)
	}
}

func (t *attempt) finishLook(id int) {
	l := t.looking.out[id]
	if l == nil {
		return
	}
	delete(t.looking.out, id)
	quit := map[member]bool{}
	for _, f := range t.failures {
		if gaveUp(f.complaint) {
			quit[member{f.step, f.Rank}] = true
		}
	}
	snapshot := event.Snapshot{NCCL: l.nccl}
	var ranks []stackmerge.Rank
	for _, s := range t.steps {
		if snapshot.Summary == "" {
			snapshot.Summary = s.watch.summary()
		}
		for number := range s.exited {
			rank, report := s.rank(number), l.reports[member{s, number}]
			snapshot.Ranks = append(snapshot.Ranks, event.RankState{Rank: rank, Report: report, Library: s.watch.describe(number)})
			ranks = append(ranks, stackmerge.Rank{
				Number: rank.Number,
				Host:   rank.Host,
				HasGPU: len(rank.GPUs) > 0,
				Report: report,
				// A rank may have printed its complaint and not yet exited. In a job that goes on, it has got over it.
				GaveUp: quit[member{s, number}] || t.inquest.open && gaveUp(report.PeerError),
			})
		}
	}
	if l.stacks {
		snapshot.Stacks = new(stackmerge.Merge(ranks))
	}
	l.then(snapshot)
}

// failAfterLooking is like fail, but shows where the ranks are before it ends them. A hang is blamed on what it finds.
func (t *attempt) failAfterLooking(f failure) {
	t.explainEnding(f)
	index := len(t.failures)
	t.failures = append(t.failures, f)
	t.look(fullLook, func(snapshot event.Snapshot) {
		t.job.tell(snapshot)
		if f.Cause == event.Hang {
			t.failures[index].explain(t, snapshot)
		}
		t.stop(f.Headline())
	})
}
