package event

import (
	"reflect"
	"strings"
)

// SettingsIgnored names settings that have no effect. The job's result is the same without them.
type SettingsIgnored struct {
	Settings []string
	Reason   string
}

func (e SettingsIgnored) Text() string {
	return note("ignoring %s: %s", strings.Join(e.Settings, ", "), e.Reason)
}

// LauncherDiffers explains where gorun treats another launcher's command line differently from that launcher.
type LauncherDiffers struct{ Difference string }

func (e LauncherDiffers) Text() string { return note("%s", e.Difference) }

// SettingOrigin says where a setting came from that was not typed.
type SettingOrigin struct{ Origin string }

func (e SettingOrigin) Text() string { return note("%s", e.Origin) }

// VariableNotSet says that -x names a variable that does not exist.
type VariableNotSet struct{ Name string }

func (e VariableNotSet) Text() string { return note("-x %s: no such variable is set here", e.Name) }

// HostShown says which of several hosts `gorun topo` draws.
type HostShown struct{ Host string }

func (e HostShown) Text() string {
	return note("showing %s; choose another of the job's hosts with --show", e.Host)
}

// PortSuspected says that a host's slot count may have been meant as its port.
type PortSuspected struct{ Hint string }

func (e PortSuspected) Text() string { return note("%s", e.Hint) }

// CommandFailed is the last message of a command that fails.
type CommandFailed struct {
	Status int
	Report string
}

func (e CommandFailed) Text() string { return note("%s", e.Report) }

// RecordSkipped names a job's record that cannot be read.
type RecordSkipped struct{ Path, Cause string }

func (e RecordSkipped) Text() string { return note("skipping the record %s: %s", e.Path, e.Cause) }

// RecordIncomplete says why a job has left no record, or only part of one.
type RecordIncomplete struct{ Cause string }

func (e RecordIncomplete) Text() string { return note("cannot write this job's record: %s", e.Cause) }

// LogoutHazard says how the end of the login would harm a detached job, and how to avoid that.
type LogoutHazard struct{ Hazard, Remedy string }

func (e LogoutHazard) Text() string { return note("%s; %s", e.Hazard, e.Remedy) }

// Attached says that this terminal follows a detached job.
type Attached struct {
	Job     string
	NoInput string // why the job does not get what is typed, if it does not
}

func (e Attached) Text() string {
	attached := note("attached to job %s; Ctrl-C leaves it running", e.Job)
	if e.NoInput != "" {
		attached += note("the job does not get what you type, because %s", e.NoInput)
	}
	return attached
}

// Left says that `gorun attach` has ended, and the job has not.
type Left struct{ Job string }

func (e Left) Text() string { return note("job %s goes on; `gorun stop %[1]s` ends it", e.Job) }

// AlreadyOver says that `gorun stop` had nothing to do.
type AlreadyOver struct{ Job string }

func (e AlreadyOver) Text() string {
	return note("job %s was already over; `gorun jobs` lists those that are not", e.Job)
}

// WithoutValues returns a copy of an event without what may hold a variable's value: the ranks' output that a Failure quotes,
// and the commands of a sweep's tasks.
func WithoutValues(e Event) Event {
	switch e := e.(type) {
	case TaskFailed:
		e.Task = ""
		return e
	case SweepEnded:
		e.Failures = nil // each has had a TaskFailed
		return e
	}
	copied := reflect.New(reflect.TypeOf(e)).Elem()
	copied.Set(reflect.ValueOf(e))
	for field, value := range copied.Fields() {
		if field.Type == reflect.TypeFor[*Failure]() && !value.IsNil() {
			bare := *value.Interface().(*Failure)
			bare.Stderr, bare.Crash = nil, nil
			value.Set(reflect.ValueOf(&bare))
		}
	}
	return copied.Interface().(Event)
}
