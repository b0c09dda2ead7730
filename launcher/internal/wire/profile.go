package wire

import (
	"time"

	"github.com/gorun-hpc/gorun/internal/profile"
)

// ReadClock is a question, answered by Clock.
type ReadClock struct{}

// A Clock is the host's profile.Now.
type Clock struct{ Now time.Duration }

// ReadProfile is a question about a step that is over, answered by Profile.
type ReadProfile struct{ Step int }

// A Profile is what profile.Read gave, or the reason why it could not.
type Profile struct {
	Host    profile.Host
	Calls   []byte `wire:"bulk"`
	Problem string
}
