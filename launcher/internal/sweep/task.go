package sweep

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"reflect"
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

// withdraw takes a task out of the line of jobs that wait for cards, if it is there.
func (t *task) withdraw() {
	if t.waiter != nil {
		t.waiter.cancel(errWithdrawn)
		t.waiter = nil
	}
}

// fillQueue reads further tasks. One that an earlier sweep may have left running is held back until that run has ended.
func (s *sweep) fillQueue() {
	for len(s.queue.waiting) < lookahead && len(s.unread) > 0 && s.stopped == nil {
		t := &task{index: int(s.unread[0]), order: s.read}
		t.Task, s.unread, s.read = s.options.Task(t.index), s.unread[1:], s.read+1
		if err := s.resolve(t); err != nil {
			s.refuse(t, err)
			continue
		}
		earlier := slices.IndexFunc(s.lost, func(lost *lostRun) bool { return lost.task == nil && lost.Task == t.key() })
		if earlier >= 0 {
			s.lost[earlier].task = t
		} else {
			s.queue.put(t)
		}
	}
}

// failImpossible fails the tasks in the queue that could not run even on idle hosts, and reports whether there were any.
func (s *sweep) failImpossible() bool {
	isImpossible := func(shape *shape) bool { return shape.problem != nil && !errors.Is(shape.problem, errHostsDown) }
	if !slices.ContainsFunc(s.shapes, isImpossible) {
		return false
	}
	before := len(s.queue.waiting)
	for _, t := range slices.Clone(s.queue.waiting) {
		if isImpossible(t.shape) {
			t.withdraw()
			s.queue.remove(t)
			s.refuse(t, t.shape.problem)
		}
	}
	return len(s.queue.waiting) < before
}

// resolve gives a task its job and its shape.
func (s *sweep) resolve(t *task) (err error) {
	if t.job, err = s.jobOf(t.Task); err != nil {
		return err
	}
	if err := t.job.Validate(); err != nil {
		return err
	}
	request := t.job.WithDefaults().Placement
	if i := slices.IndexFunc(s.shapes, func(known *shape) bool { return reflect.DeepEqual(known.asked, request) }); i >= 0 {
		t.shape = s.shapes[i]
		return nil
	}
	unlimited := request
	unlimited.MaxHosts = 0
	contacts, err := unlimited.AllHosts()
	if err != nil {
		return err
	}
	t.shape = &shape{asked: request, request: request, version: -1}
	for _, contact := range contacts {
		contact.Slots = 0 // a task's own list limits that task, and not the others
		t.shape.hosts = append(t.shape.hosts, s.addHost(contact))
	}
	s.shapes = append(s.shapes, t.shape)
	return nil
}
