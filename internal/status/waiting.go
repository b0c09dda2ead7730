package status

// Waiting says in which call a goroutine waits.
type Waiting struct {
	Comm uint64 // as given to Page.Slot
	Size int
	Call Call
}

// A WaitEntry is a wait's place on the page. The zero WaitEntry is not on the page.
type WaitEntry struct {
	layout *waitLayout
	serial uint64
}

// Show puts a wait on the page if there is room, or brings it up to date. peer is the rank of the job that it awaits,
// or Any. polls counts the program's own tests of the call, and is 0 for a wait that sleeps.
func (p *Page) Show(entry *WaitEntry, w *Waiting, peer int, polls uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := 0; entry.layout == nil; i++ {
		if i == waitCount {
			return
		}
		if free := &p.layout.waits[i]; free.place.a == 0 {
			p.waits++
			*entry = WaitEntry{free, p.waits}
			free.call.setCall(entry.serial, &w.Call)
			p.layout.usedWaits = max(p.layout.usedWaits, uint64(i+1))
		}
	}
	entry.layout.place.set(0, entry.serial, w.Comm, uint64(w.Size)<<32|uint64(uint32(peer)), polls)
}

// Hide takes a wait off the page.
func (p *Page) Hide(entry *WaitEntry) {
	if entry.layout != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		entry.layout.place, *entry = record{}, WaitEntry{}
	}
}

// A Finding is what a rank reports about itself as a whole, each time that its waits wake up to check.
type Finding uint64

const (
	// Progressing says that something has changed, or is about to.
	Progressing Finding = iota
	// Refused says that a peer has refused this rank's connection. The rank will soon fail for that, unless the
	// launcher ends the job first with a better reason.
	Refused
	// NoProgress says that no call can return until another rank acts. The rank promises that:
	//   - since the last report, each of its waits has checked everything that could help it, and nothing has moved;
	//   - all that it has sent has been acknowledged, and no connection is being looked up, made or accepted.
	NoProgress
	// Stuck says in addition that no other goroutine, timer or deadline of the rank could act. A Monitor ends jobs on this evidence.
	Stuck
)

// Report records what the rank has found, and its count of all the progress that it has ever made.
// As soon as an earlier finding ceases to hold, the rank must report Progressing.
func (p *Page) Report(finding Finding, moves uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if finding != p.finding || moves != p.moves {
		p.episode, p.checks, p.finding, p.moves = p.episode+1, 0, finding, moves
	}
	if finding != Progressing {
		p.checks++
	}
	p.layout.report.set(0, p.episode, p.checks, uint64(finding), moves)
}
