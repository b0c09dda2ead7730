package status

// Waiting says in which call a goroutine waits.
type Waiting struct {
	Comm uint64 // as given to Page.Slot
	Size int
	Call Call
}

// A WaitEntry is a wait's place on the page. The zero Notice has none.
type WaitEntry struct {
	layout *waitLayout
	serial uint64
}

// Show puts a wait on the page if there is room, or brings it up to date. peer is the rank of the job that it awaits,
// or Any. polls counts the program's own tests of the call, and is 0 for a wait that sleeps.
func (p *Page) Show(n *WaitEntry, w *Waiting, peer int, polls uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := 0; n.layout == nil; i++ {
		if i == waitCount {
			return
		}
		if free := &p.layout.waits[i]; free.place.a == 0 {
			p.waits++
			*n = WaitEntry{free, p.waits}
			free.call.setCall(n.serial, &w.Call)
			p.layout.usedWaits = max(p.layout.usedWaits, uint64(i+1))
		}
	}
	n.layout.place.set(0, n.serial, w.Comm, uint64(w.Size)<<32|uint64(uint32(peer)), polls)
}

// Hide takes a wait off the page.
func (p *Page) Hide(n *WaitEntry) {
	if n.layout != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		n.layout.place, *n = record{}, WaitEntry{}
	}
}

// A Finding is what one look at a whole rank shows.
type Finding uint64

const (
	// Progressing says that something has changed, or is about to.
	Progressing Finding = iota
	// Refused says that a rank which it must send to does not listen. It will soon fail for that, unless told the reason.
	Refused
	// NoProgress says that no call can return until another rank acts. The rank vouches that:
	//   - since the last look, each of its waits has looked afresh at everything that could help it, and nothing moved;
	//   - all that it has sent has been acknowledged, and no connection is being looked up, made or accepted.
	NoProgress
	// Stuck says also that no other goroutine, timer or deadline of the rank could act. A Monitor ends jobs on this evidence.
	Stuck
)

// Report records what the rank has found, and its count of all that has ever moved.
// As soon as an earlier finding ceases to hold, it must record Moving.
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
