package launcher

import (
	"time"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// mpiUse holds a rank that called MPI_Init, and one that exited without; each is -1 until there is one.
type mpiUse struct{ user, stranger int }

// checkMPIUse ends a job whose MPI ranks wait in MPI_Init for one that has gone.
func (t *attempt) checkMPIUse() {
	if t.mpi.user >= 0 && t.mpi.stranger >= 0 && !t.stopped {
		t.failForLeaving(t.mpi.stranger, "MPI_Init", t.rankName(t.mpi.user))
	}
}

// checkAwaited ends a job whose Go ranks wait for the address of one that has gone.
func (t *attempt) checkAwaited(rank int) {
	if rank < 0 || rank >= len(t.exited) || !t.exited[rank] || t.stopped {
		return
	}
	if asker := t.directory.asker(rank); asker != nil {
		t.failForLeaving(rank, "Init", "a rank on "+asker.String())
	}
}

func (t *attempt) failForLeaving(rank int, call, waiter string) {
	f := hang("%s exited without calling %s, while %s waits for it; every rank must join the job", t.rankName(rank), call, waiter)
	f.err.Rank, f.err.Host = rank, t.hostOf(rank).Name
	t.fail(f)
}

// diagnose acts on the last round of status pages, and asks for the next.
func (t *attempt) diagnose() {
	if t.checkVerdict(); t.stopped {
		return
	}
	if t.job.StallWarning > 0 {
		if stall := t.watch.stall(t.job.StallWarning); stall != "" {
			t.out.Notef("no progress for %v: %s (the job goes on; see `gorun status`)", t.job.StallWarning, stall)
		}
	}
	round := t.watch.nextRound()
	for _, h := range t.active {
		h.send(wire.Down{Poll: round})
	}
}

func (t *attempt) checkVerdict() {
	if verdict := t.watch.verdict(); verdict != "" && !t.stopped {
		t.fail(hang("%s", verdict))
	}
}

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
func (w *watch) observe(pages *wire.Pages, now time.Time) (first bool) {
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

func (w *watch) stall(after time.Duration) string {
	return w.first(func(g *watched) string { return g.Stall(time.Now(), after) })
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
