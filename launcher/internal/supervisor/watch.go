package supervisor

import (
	"time"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A watch follows the Go ranks' status pages. Ranks that run several programs in turn make a
// generation of each, and generations have nothing to do with each other.
type watch struct {
	hosts       []string // by rank
	gone        []int
	round       uint64
	generations []*watched
	latest      map[int]*watched // by rank
}

type watched struct {
	*status.Monitor
	present int
	judged  bool // nothing has changed since the last verdict, and nobody is present
}

func newWatch(hosts []string) *watch { return &watch{hosts: hosts, latest: map[int]*watched{}} }

// observe takes a host's pages, and reports whether they are the attempt's first.
func (w *watch) observe(pages wire.StatusPages, now time.Time) (first bool) {
	first = len(w.generations) == 0
	for _, page := range pages.Pages {
		for page.Generation >= len(w.generations) {
			w.addGeneration()
		}
		g := w.generations[page.Generation]
		if w.latest[page.Rank] != g {
			w.latest[page.Rank] = g
			g.present++
			g.SetPhase(page.Rank, status.Joined)
		}
		g.judged = false
		g.Observe(page.Rank, pages.Round, page.Snapshot, now)
		if page.Left {
			g.present--
			g.SetPhase(page.Rank, status.Left)
		}
	}
	return first
}

func (w *watch) addGeneration() {
	g := &watched{Monitor: status.NewMonitor(w.hosts)}
	for range w.round { // all generations count rounds alike
		g.NextRound()
	}
	for _, rank := range w.gone {
		g.SetPhase(rank, status.Exited)
	}
	w.generations = append(w.generations, g)
}

func (w *watch) exited(rank int) {
	w.gone = append(w.gone, rank)
	for _, g := range w.generations {
		g.SetPhase(rank, status.Exited)
	}
}

func (w *watch) nextRound() uint64 {
	for _, g := range w.generations {
		w.round = g.NextRound()
	}
	return w.round
}

// first returns the first thing that a generation has to say.
func (w *watch) first(say func(*watched) string) string {
	for _, g := range w.generations {
		if g.judged {
			continue
		}
		if text := say(g); text != "" {
			return text
		}
	}
	return ""
}

func (w *watch) verdict() string {
	return w.first(func(g *watched) string {
		g.judged = g.present == 0
		return g.Verdict()
	})
}

func (w *watch) stall(now time.Time, after time.Duration) string {
	return w.first(func(g *watched) string { return g.Stall(now, after) })
}

func (w *watch) summary() string {
	return w.first(func(g *watched) string { return g.Summary() })
}

// describe says what a rank is doing in the library, or "" if it has never used it.
func (w *watch) describe(rank int) string {
	if g := w.latest[rank]; g != nil {
		return g.Describe(rank)
	}
	return ""
}
