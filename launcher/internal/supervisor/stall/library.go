package stall

import (
	"time"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// Library follows the status pages of one step's Go ranks. If the ranks run several Go programs in turn, each program is
// a generation, and is judged separately from the others.
type Library struct {
	hosts       []string // by rank
	exited      []int
	round       uint64
	generations []*generation
	latest      map[int]*generation // by rank
}

type generation struct {
	*status.Monitor
	present int  // ranks that have joined and not left
	closed  bool // no rank is present and nothing has changed since the last verdict, so it need not be checked again
}

// NewLibrary returns a Library for ranks on these hosts, which are given by rank.
func NewLibrary(hosts []string) *Library {
	return &Library{hosts: hosts, latest: map[int]*generation{}}
}

// InUse reports whether any rank has used the library.
func (l *Library) InUse() bool { return len(l.generations) > 0 }

// Observe records a host's status pages.
func (l *Library) Observe(pages wire.StatusPages, now time.Time) {
	for _, page := range pages.Pages {
		for page.Generation >= len(l.generations) {
			l.addGeneration()
		}
		g := l.generations[page.Generation]
		if l.latest[page.Rank] != g {
			l.latest[page.Rank] = g
			g.present++
			g.SetPhase(page.Rank, status.Joined)
		}
		g.closed = false
		g.Observe(page.Rank, pages.Round, page.Snapshot, now)
		if page.Left {
			g.present--
			g.SetPhase(page.Rank, status.Left)
		}
	}
}

func (l *Library) addGeneration() {
	g := &generation{Monitor: status.NewMonitor(l.hosts)}
	for range l.round { // all generations must be at the same round
		g.NextRound()
	}
	for _, rank := range l.exited {
		g.SetPhase(rank, status.Exited)
	}
	l.generations = append(l.generations, g)
}

// RankExited records that a rank's process has ended.
func (l *Library) RankExited(rank int) {
	l.exited = append(l.exited, rank)
	for _, g := range l.generations {
		g.SetPhase(rank, status.Exited)
	}
}

// NextRound starts a round of polling, and returns its number.
func (l *Library) NextRound() uint64 {
	for _, g := range l.generations {
		l.round = g.NextRound()
	}
	return l.round
}

// Verdict describes a deadlock or a mismatch between the ranks' calls that is certain, or returns "".
func (l *Library) Verdict() string {
	return l.firstAnswer(func(g *generation) string {
		g.closed = g.present == 0
		return g.Verdict()
	})
}

// Stall describes a wait that has outlasted the limit, or returns "".
func (l *Library) Stall(now time.Time, limit time.Duration) string {
	return l.firstAnswer(func(g *generation) string { return g.Stall(now, limit) })
}

// Summary says which ranks wait for which, or returns "".
func (l *Library) Summary() string {
	return l.firstAnswer(func(g *generation) string { return g.Summary() })
}

// Describe says what a rank is doing in the library, or returns "" if it has never used it.
func (l *Library) Describe(rank int) string {
	if g := l.latest[rank]; g != nil {
		return g.Describe(rank)
	}
	return ""
}

// firstAnswer asks each generation that is not closed, and returns the first answer that is not empty.
func (l *Library) firstAnswer(ask func(*generation) string) string {
	for _, g := range l.generations {
		if g.closed {
			continue
		}
		if answer := ask(g); answer != "" {
			return answer
		}
	}
	return ""
}
