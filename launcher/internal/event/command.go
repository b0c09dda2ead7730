package event

import (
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
