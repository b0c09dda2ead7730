package event

import (
	"fmt"

	"github.com/gorun-hpc/gorun/internal/text"
)

// KeyboardGiven says which rank gets what is typed.
type KeyboardGiven struct {
	Rank    Rank
	Waiting []int  // the other ranks that want input
	Job     string // the job's id, if it is detached
}

func (e KeyboardGiven) Text() string {
	others := ""
	if len(e.Waiting) > 0 {
		others = fmt.Sprintf(" (next: %s)", text.ShortSet(e.Waiting))
	}
	if e.Job != "" {
		return note("%v waits for input from `gorun attach %s`%s; there, Ctrl-C goes to the rank, and Ctrl-\\ leaves", e.Rank, e.Job, others)
	}
	return note("%v has the keyboard%s; Ctrl-\\ ends the job", e.Rank, others)
}

// KeyboardAwaited names the first rank to want input while another has the keyboard.
type KeyboardAwaited struct{ Rank Rank }

func (e KeyboardAwaited) Text() string { return note("%v waits for its turn at the keyboard", e.Rank) }

// KeyboardInBackground says why a rank cannot be given the input that it waits for.
type KeyboardInBackground struct{ Rank Rank }

func (e KeyboardInBackground) Text() string {
	return note("%v waits for input, and gorun is in the background; `fg` lets you type", e.Rank)
}

// BarsHidden stands for the unfinished lines that the screen has no room for.
type BarsHidden struct{ Ranks []int }

func (e BarsHidden) Text() string {
	return note("no room for the lines of ranks %s", text.ShortSet(e.Ranks))
}
