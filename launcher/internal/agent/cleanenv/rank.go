package cleanenv

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// warnAfter is how long a suspect rank has to join the job before the user is told.
	warnAfter = 10 * time.Second
	// maxContainers is how many of a rank's containers are reported.
	maxContainers = 16
)

// A Rank is one of the host's ranks, and what is known against it.
type Rank struct {
	Needs     environ.Libraries // those that would go wrong in this rank without its variables
	Command   code.Command
	Scripted  code.CleanStart // what its scripts show
	PID       func() int      // of its first process, or 0
	HasJoined func() bool     // it has called MPI_Init, or Init of gorun's library
	Report    func(wire.CleanStart)

	ranksHaveMet func() bool // at the port of PyTorch or JAX
	known        judgements  // belongs to the Watcher's goroutine

	mu         sync.Mutex
	complaint  string    // about the first program that was found, which may have ended
	warnAt     time.Time // zero unless a warning is still to come
	containers []sighting
}

func (r *Rank) isCleared() bool { return r.HasJoined() || r.ranksHaveMet() }

// suspect records a complaint. The caller holds r.mu, unless the rank has yet to start.
func (r *Rank) suspect(complaint string) {
	if r.complaint == "" {
		r.complaint, r.warnAt = complaint, jobclock.Now().Add(warnAfter)
	}
}

// look examines the rank's processes, including those that the agent has adopted.
func (r *Rank) look(tree proctree.Tree) {
	e := examination{needs: r.Needs, command: r.Command, tree: tree, earlier: r.known, known: judgements{}}
	for _, p := range tree[os.Getpid()] {
		if p.BelongsTo(r.PID()) {
			e.visit(p, 0)
		}
	}
	r.known = e.known
	for _, s := range e.found {
		r.note(s)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.warnAt.IsZero() && jobclock.Now().After(r.warnAt) && !r.isCleared() {
		r.warnAt = time.Time{}
		r.Report(wire.CleanStart{Text: r.complaint, State: wire.MayYetJoin})
	}
}

func (r *Rank) note(s sighting) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.container != "" {
		isKnown := slices.ContainsFunc(r.containers, func(other sighting) bool { return other.container == s.container })
		if !isKnown && len(r.containers) < maxContainers {
			r.containers = append(r.containers, s)
		}
		return
	}
	r.suspect(s.complaint())
	if s.pid != 0 && s.pid == r.PID() && !s.canJoin && !r.isCleared() {
		r.Report(wire.CleanStart{Text: s.complaint(), State: wire.CannotJoin})
	}
}

// Exited reports what is known against a rank that has exited with status 0.
func (r *Rank) Exited() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.complaint == "" && r.containers == nil || r.isCleared() {
		return
	}
	if r.complaint != "" {
		r.Report(wire.CleanStart{Text: r.complaint, State: wire.ExitedAlone})
	}
	for _, s := range r.containers {
		text := fmt.Sprintf("started the same container as another rank, by %s and without the rank's variables; %s", s.program, environ.CleanEnvRemedy)
		r.Report(wire.CleanStart{Text: text, State: wire.ExitedAlone, Container: s.container})
	}
}
