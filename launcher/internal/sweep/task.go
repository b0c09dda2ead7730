package sweep

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
)

// A Task is one job of a sweep, as the user wrote it. Its Flags and Args identify it from one start of the sweep to the next.
type Task struct {
	Flags []string // its own flags, without those that all tasks have
	Args  []string // the program and its arguments
	Place string   // where it was written, such as "tasks.txt:3"; it may be empty
}

// String returns the task as one line for a terminal.
func (t Task) String() string { return text.Command(slices.Concat(t.Flags, t.Args)) }

// A key is the hash of a task's words. A task that is listed twice has the same key both times.
type key [16]byte

func (t Task) key() key {
	words := make([]byte, 0, 256)
	for _, list := range [][]string{t.Flags, t.Args} {
		for _, word := range list {
			words = append(append(words, word...), 0) // no argument can hold a zero byte
		}
	}
	sum := sha256.Sum256(words)
	return key(sum[:])
}

func (k key) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, k[:]), nil }

func (k *key) UnmarshalText(digits []byte) error {
	if hex.DecodedLen(len(digits)) != len(k) {
		return errors.New("not a task's hash")
	}
	_, err := hex.Decode(k[:], digits)
	return err
}

// A task is a Task that has been read into the queue, and has not yet succeeded or failed for good.
type task struct {
	Task
	index int // in the sweep's list
	order int // among the tasks that are left to run
	job   prepare.Job
	shape *shape

	failures int     // runs that count against the retries
	losses   int     // runs that a host or a card is to blame for
	unfit    []*host // hosts that have refused it, as when they lack its program
	waiter   *run    // set while it waits in line with other users' jobs
	// expected is when it was first expected to start, if it has had to wait at the head of the queue.
	expected time.Time
}
