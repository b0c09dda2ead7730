package goranks

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A generation is what the ranks' first, or second, or later Go programs share. A rank that is a script may run several
// in turn, and each needs fresh memory. Server.mu guards it.
type generation struct {
	number         int
	memory, status int // memfds, open until every local rank has them
	awaitingFiles  int
	published      int // how many local ranks have sent their contacts
	pages          []byte
	contacts       map[int]string
	waiting        map[int][]*member
}

func newGeneration(number, ranks int) (*generation, error) {
	g := &generation{number: number, awaitingFiles: ranks, contacts: map[int]string{}, waiting: map[int][]*member{}}
	var errMemory, errStatus error
	g.memory, errMemory = unix.MemfdCreate("gorun", unix.MFD_CLOEXEC)
	g.status, errStatus = unix.MemfdCreate("gorun-status", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	err := errors.Join(errMemory, errStatus)
	if err == nil {
		err = unix.Ftruncate(g.status, int64(ranks*status.PageSize))
	}
	if err == nil { // a rank that shrank the file would crash the agent
		_, err = unix.FcntlInt(uintptr(g.status), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	}
	if err == nil {
		g.pages, err = unix.Mmap(g.status, 0, ranks*status.PageSize, unix.PROT_READ, unix.MAP_SHARED)
	}
	if err != nil {
		g.closeFiles()
		return nil, err
	}
	return g, nil
}

func (g *generation) page(local int) []byte { return g.pages[local*status.PageSize:][:status.PageSize] }

// handedOut counts a rank that has the files. After the last, the memory lives only as long as the ranks do.
func (g *generation) handedOut() {
	g.awaitingFiles--
	if g.awaitingFiles == 0 {
		g.closeFiles()
	}
}

// lookUp sends m a rank's contact, now or once it is known. It reports whether m is the first to wait, so that the
// launcher has yet to be asked.
func (g *generation) lookUp(m *member, rank int) (first bool) {
	if contact, ok := g.contacts[rank]; ok {
		go m.send(bootstrap.Reply{Contact: &bootstrap.Contact{Rank: rank, Contact: contact}})
		return false
	}
	g.waiting[rank] = append(g.waiting[rank], m)
	return len(g.waiting[rank]) == 1
}

func (g *generation) addContact(contact wire.Contact) {
	g.contacts[contact.Rank] = contact.Contact
	for _, m := range g.waiting[contact.Rank] {
		g.lookUp(m, contact.Rank)
	}
	delete(g.waiting, contact.Rank)
}

func (g *generation) closeFiles() {
	_, _ = unix.Close(g.memory), unix.Close(g.status)
	g.memory, g.status = -1, -1
}
