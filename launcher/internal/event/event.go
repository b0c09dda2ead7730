// Package event is the only way from the launcher to the user. Every message is a value of a type that is declared
// here. Its Text method is the view for people, and [Entry] is the view in JSON, with the time, the kind and the fields.
//
// To add a message, declare a struct with a Text method in the file for its phase, add an example to the tests, and pass
// the value to a [Sink]. Keep facts in fields, and the sentence in Text.
package event

import (
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"
	"unicode"

	"github.com/gorun-hpc/gorun/internal/userfile"
)

// An Event is something that the user is told about.
type Event interface {
	// Text returns whole lines for the user, except for an event whose [Display] is [ProgressLine].
	Text() string
}

// A Sink takes events from any goroutine, and does not block.
type Sink func(Event)

// Emit passes an event on. A nil Sink discards it.
func (s Sink) Emit(e Event) {
	if s != nil {
		s(e)
	}
}

// Kind returns the name by which programs know an event: that of its type, as in "hosts-left-out" for [HostsLeftOut].
func Kind(e Event) string {
	name := []rune(reflect.TypeOf(e).Name())
	var kind strings.Builder
	for i, r := range name {
		beforeLowerCase := i+1 < len(name) && unicode.IsLower(name[i+1])
		if i > 0 && unicode.IsUpper(r) && (unicode.IsLower(name[i-1]) || beforeLowerCase) {
			kind.WriteByte('-')
		}
		kind.WriteRune(unicode.ToLower(r))
	}
	return kind.String()
}

// An Entry is an event with the time at which it happened.
type Entry struct {
	Time  time.Time
	Event Event
}

// MarshalJSON returns an object with the members "time", "kind" and "fields".
func (e Entry) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]any{"time": e.Time, "kind": Kind(e.Event), "fields": e.Event})
}

// A Display says when and how an event's text is shown.
type Display int

// The ways to show an event.
const (
	Always       Display = iota
	IfVerbose            // only with --verbose
	ProgressLine         // on a terminal's last line, until the next thing is written; empty text clears the line
)

// DisplayOf returns how an event is shown.
func DisplayOf(e Event) Display {
	switch e.(type) {
	case RouteChosen, RouteFailed, StartedWithinStep, LoggedIn, CallbackExpected, AgentFound,
		AddressesFound, RendezvousChosen, LogsMovedAside:
		return IfVerbose
	case SweepProgress, FetchProgress, StartProgress, StartProgressEnded:
		return ProgressLine
	}
	return Always
}

// Write shows an event outside a job, where no other output can be under way. It waits until the text is written.
func Write(w io.Writer, e Event) { _, _ = userfile.WriteBlocking(w, []byte(e.Text())) }

// WriteJSON writes a value in the style of all of gorun's JSON documents.
func WriteJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// note formats one of gorun's own lines.
func note(format string, args ...any) string { return fmt.Sprintf("gorun: "+format+"\n", args...) }
