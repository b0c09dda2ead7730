// Package keyboard reads what the user types for a rank that waits for input, and leaves all other typing to the shell.
//
// A [Terminal] is a keyboard at hand. A detached job has a [Server] in its place, which [Lend] connects to the Terminal of gorun attach.
package keyboard

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Keyboard is where a job's typed input comes from.
type Keyboard interface {
	// Set says whose turn it is. It does not block.
	Set(Turn)
	Events() <-chan Event
	// Close leaves the keyboard as it was found.
	Close()
}

// A Turn says which rank has the keyboard. In the zero Turn none has.
type Turn struct {
	Taken bool
	Rank  int
	// Reading says that the rank wants a line. Once a Keyboard has delivered one, it reads no more until the next Set.
	Reading bool
}

// An Event is one thing that has happened at a keyboard.
type Event struct {
	Keys    []byte           // for the rank that is reading; at most one line
	Ended   bool             // a rank is reading, and no more will ever be typed
	Pending bool             // something has been typed while no rank has the keyboard. It is repeated while that lasts
	Resized *wire.WindowSize // the window's new size
}

// InBackground reports whether a terminal is this process's own, and the shell has given it to another command.
func InBackground(terminal *os.File) bool {
	group, err := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && int(group) != unix.Getpgrp()
}
