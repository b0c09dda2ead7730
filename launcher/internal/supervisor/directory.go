package supervisor

import "github.com/gorun-hpc/gorun/launcher/internal/wire"

// A directory passes Go ranks' addresses to the hosts that ask for them, and to no others.
type directory struct {
	send    func(*host, wire.ToAgent)
	entries map[int]map[int]*directoryEntry // by rank, then generation
}

type directoryEntry struct {
	contact *wire.Contact // nil until the rank has published it
	askers  []*host       // the hosts that are waiting for it
}

func (d *directory) entry(of wire.Lookup) *directoryEntry {
	if d.entries[of.Rank] == nil {
		d.entries[of.Rank] = map[int]*directoryEntry{}
	}
	if d.entries[of.Rank][of.Generation] == nil {
		d.entries[of.Rank][of.Generation] = &directoryEntry{}
	}
	return d.entries[of.Rank][of.Generation]
}

func (d *directory) publish(contact wire.Contact) {
	entry := d.entry(wire.Lookup{Generation: contact.Generation, Rank: contact.Rank})
	entry.contact = &contact
	d.answer(entry)
}

func (d *directory) lookUp(asker *host, wanted wire.Lookup) {
	entry := d.entry(wanted)
	entry.askers = append(entry.askers, asker)
	d.answer(entry)
}

func (d *directory) answer(e *directoryEntry) {
	if e.contact == nil {
		return
	}
	for _, h := range e.askers {
		d.send(h, *e.contact)
	}
	e.askers = nil
}

// asker returns a host that still waits for a rank's address, or nil.
func (d *directory) asker(rank int) *host {
	for _, entry := range d.entries[rank] {
		if len(entry.askers) > 0 {
			return entry.askers[0]
		}
	}
	return nil
}
