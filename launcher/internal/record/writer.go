package record

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/mapping/planfmt"
)

const (
	// heartbeatInterval is how often a launcher touches its record, for readers that cannot see its lock.
	heartbeatInterval = time.Minute
	// endTimeout is how long an attached job that is over waits for its record to be written.
	endTimeout = 2 * time.Second
	// maxPendingEvents is how many bytes of events are kept while the disk does not answer. Later ones are dropped.
	maxPendingEvents = 4 << 20
)

// A Writer keeps the record of this process's job. A goroutine of its own does all the I/O, so no method but End waits for
// the disk. Any goroutine may call its methods, and those of a nil Writer do nothing.
type Writer struct {
	header  Header
	wake    chan struct{}
	written chan error // gets the first error, or nil, once the end has been written

	mu       sync.Mutex
	id       string
	progress Progress
	events   []byte // not yet written
	plan     []byte // likewise
}

// Begin starts a record. id is that of a detached job, whose directory has been reserved, or else empty.
// The caller fills in the header's Name, Command and Display.
func Begin(id string, header Header) *Writer {
	header.Version, header.Started, header.PID, header.Detached = version, time.Now(), os.Getpid(), id != ""
	w := &Writer{header: header, id: id, wake: make(chan struct{}, 1), written: make(chan error, 1)}
	w.progress = Progress{State: Starting, Since: header.Started}
	go func() { w.written <- w.run(id) }()
	return w
}

// ID returns the job's id, or "" while it has no record.
func (w *Writer) ID() string {
	if w == nil {
		return ""
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.id
}

// IsDetached reports whether this process runs in the background, with the record's output file as its output.
func (w *Writer) IsDetached() bool { return w != nil && w.header.Detached }

// SetState records what the job is doing.
func (w *Writer) SetState(state State) {
	w.update(func() {
		if w.progress.State != state {
			w.progress = Progress{State: state, Since: time.Now(), HasRun: w.progress.HasRun || state == Running}
		}
	})
}

// Add records an event. It leaves out the parts that may hold a variable's value.
func (w *Writer) Add(e event.Event) {
	if w == nil || event.DisplayOf(e) == event.ProgressLine {
		return
	}
	var plan bytes.Buffer
	if chosen, ok := e.(event.PlanChosen); ok {
		_ = planfmt.WriteJSON(&plan, chosen.Plan)
		w.update(func() { w.plan = plan.Bytes() })
		return
	}
	entry := line(event.Entry{Time: time.Now(), Event: event.WithoutValues(e)})
	w.update(func() {
		if len(w.events) < maxPendingEvents {
			w.events = append(w.events, entry...)
		}
	})
}

// End records how the job ended, which is as the command's error says. It returns why the record is incomplete, if it is.
func (w *Writer) End(jobErr error) error {
	if w == nil {
		return nil
	}
	w.update(func() {
		end := Progress{State: Ended, Since: time.Now(), HasRun: w.progress.HasRun, Cause: event.Success}
		if jobErr != nil {
			failure := event.Classify(jobErr, event.NotStarted)
			end.Status, end.Cause, end.Message = failure.Status, failure.Cause, failure.Headline()
			if known, ok := errors.AsType[*event.Failure](jobErr); ok {
				end.Cause, end.Fault = cmp.Or(known.Cause, end.Cause), known.Fault
			}
			if end.HasRun && end.Cause == event.NotStarted {
				end.Cause = event.Exit
			}
		}
		w.progress = end
	})
	var giveUp <-chan time.Time
	if !w.header.Detached { // the record is all that will be left of a detached job
		giveUp = time.After(endTimeout)
	}
	select {
	case err := <-w.written:
		return err
	case <-giveUp:
		return errors.New("the state directory does not respond")
	}
}

func (w *Writer) update(change func()) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.progress.State != Ended {
		change()
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// run creates the record, and writes each change until the job has ended. A write that fails does not stop later ones.
func (w *Writer) run(id string) error {
	store, err := Locate()
	if err == nil && id == "" {
		id, err = store.Reserve()
	}
	if err != nil {
		return err
	}
	dir := store.Path(id)
	job, events := lineFile{path: filepath.Join(dir, jobFile)}, lineFile{path: filepath.Join(dir, eventsFile)}
	defer job.close()
	defer events.close()
	recorded := Progress{State: Starting, Since: w.header.Started}
	if err := create(&job, w.header, recorded); err != nil {
		_ = os.Remove(job.path)
		_ = os.Remove(dir)
		return err
	}
	w.update(func() { w.id = id })
	var pruning sync.WaitGroup
	defer pruning.Wait()
	pruning.Go(store.pruneIfDue)

	for heartbeat := time.Tick(heartbeatInterval); ; {
		select {
		case <-w.wake:
		case now := <-heartbeat:
			_ = os.Chtimes(job.path, now, now)
		}
		progress, newEvents, plan := w.takePending()
		if plan != nil {
			err = cmp.Or(err, os.WriteFile(filepath.Join(dir, planFile), plan, 0o600))
		}
		if newEvents != nil {
			err = cmp.Or(err, events.append(newEvents))
		}
		if progress != recorded {
			recorded = progress
			err = cmp.Or(err, job.append(line(progress)))
		}
		if progress.State == Ended {
			return err
		}
	}
}

func (w *Writer) takePending() (progress Progress, events, plan []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	events, plan, w.events, w.plan = w.events, w.plan, nil, nil
	return w.progress, events, plan
}

// create locks the job's file before it writes the first lines, so that no reader finds a new job lost.
func create(job *lineFile, header Header, first Progress) error {
	header.Host, header.PIDSpace = thisHost(), pidSpace()
	header.Directory, _ = os.Getwd()
	if err := job.open(); err != nil {
		return err
	}
	_ = syscall.Flock(int(job.file.Fd()), syscall.LOCK_EX) // where there are no locks, readers go by the heartbeat
	return job.append(append(line(header), line(first)...))
}

func line(value any) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil
	}
	return append(encoded, '\n')
}

// A lineFile is a private file that grows by whole lines.
type lineFile struct {
	path string
	file *os.File
	size int64 // of the writes that succeeded. The next one replaces what a full disk has left of a failed one
}

func (f *lineFile) open() (err error) {
	if f.file == nil {
		f.file, err = os.OpenFile(f.path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	}
	return err
}

func (f *lineFile) append(lines []byte) error {
	if err := f.open(); err != nil {
		return err
	}
	if _, err := f.file.WriteAt(lines, f.size); err != nil {
		return err
	}
	f.size += int64(len(lines))
	return nil
}

func (f *lineFile) close() { _ = f.file.Close() }
