package sweep

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
)

const (
	// A sweep looks broken if its firstTasks have all failed within quickFailure.
	firstTasks   = 10
	quickFailure = 15 * time.Second
	// listedFailures is the length of the closing table.
	listedFailures = 20
	// These bound the messages and the files of code that are remembered so that each is mentioned once.
	maxRemembered, maxRememberedFiles = 1000, 100_000
	// progressNoteInterval spaces the notes of progress that are meant for logs.
	progressNoteInterval = 5 * time.Minute
)

// A report counts how tasks have ended, and tells the user.
type report struct {
	emit   event.Sink
	counts event.SweepCounts
	before int // tasks that earlier sweeps have done
	began  time.Time
	noted  time.Time

	failures      []event.FailedTask
	quickFailures int               // among the first tasks
	code          map[string]string // each file's first version, or "" once it has changed
	said          map[string]bool

	latest atomic.Pointer[event.SweepProgress]
}

func newReport(emit event.Sink, total, left int, code map[string]string) *report {
	r := &report{emit: emit, before: total - left, began: jobclock.Now(), code: map[string]string{}, said: map[string]bool{}}
	r.counts, r.noted = event.SweepCounts{Total: total, Done: r.before}, r.began
	maps.Copy(r.code, code)
	r.latest.Store(&event.SweepProgress{SweepCounts: r.counts})
	return r
}

func (r *report) failed(t *task, failure event.FailedTask, took time.Duration) {
	r.counts.Failed++
	if t.order < firstTasks && took < quickFailure {
		r.quickFailures++
	}
	if len(r.failures) < listedFailures {
		r.failures = append(r.failures, failure)
	}
	r.emit(event.TaskFailed{FailedTask: failure})
}

// looksBroken reports whether no task is likely to succeed.
func (r *report) looksBroken() bool { return r.quickFailures == firstTasks && r.counts.Done == 0 }

// once emits an event, unless one has been emitted about the same subject.
func (r *report) once(subject string, e event.Event) {
	if !r.said[subject] && len(r.said) < maxRemembered {
		r.said[subject] = true
		r.emit(e)
	}
}

// codeUsed says so the first time that a run uses another version of a script or a module than the runs before it.
func (r *report) codeUsed(used runCode, log string) {
	var changed []string
	for name, version := range used.files {
		first, known := r.code[name]
		if !known && len(r.code) < maxRememberedFiles {
			r.code[name] = version
		} else if first != "" && first != version {
			r.code[name], changed = "", append(changed, name)
		}
	}
	if changed != nil {
		slices.Sort(changed)
		r.emit(event.ScriptChanged{Files: changed, Log: log})
	}
}

// progress updates the terminal's last line, and now and then writes the same as a note.
func (r *report) progress(running int) {
	progress := event.SweepProgress{SweepCounts: r.counts, Running: running}
	if ended := r.counts.Done + r.counts.Failed - r.before; ended > 0 {
		left := float64(r.counts.Left()) - float64(running)/2 // those that run are half done, on average
		progress.TimeLeft = time.Duration(float64(jobclock.Since(r.began)) * left / (float64(ended) + float64(running)/2))
	}
	if jobclock.Since(r.noted) > progressNoteInterval {
		r.noted = jobclock.Now()
		r.emit(event.SweepProgressNote{SweepProgress: progress})
	}
	r.latest.Store(&progress)
	r.emit(progress)
}

// summary returns the latest progress. Any goroutine may call it.
func (r *report) summary() string { return r.latest.Load().Summary() }
