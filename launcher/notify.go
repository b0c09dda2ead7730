package launcher

import (
	"io"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
)

// An Event is a message to the user.
type Event = event.Event

// The events that the gorun command reports itself, outside any job.
type (
	SettingsIgnored  = event.SettingsIgnored
	LauncherDiffers  = event.LauncherDiffers
	SettingOrigin    = event.SettingOrigin
	VariableNotSet   = event.VariableNotSet
	HostShown        = event.HostShown
	PortSuspected    = event.PortSuspected
	RecordIncomplete = event.RecordIncomplete
	CommandFailed    = event.CommandFailed
)

// Notify writes an event's text to w, and waits until that is done.
func Notify(w io.Writer, e Event) { event.Write(w, e) }
