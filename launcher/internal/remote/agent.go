package remote

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

const (
	// agentArg is the first argument of a program that is started as an agent.
	agentArg = "--gorun-agent"

	// marker starts each message from the start-up script or the agent to the launcher. It may stand in the
	// middle of a line, because a login's banner need not end in a newline.
	marker   = "gorun-start-1:"
	greeting = marker + "ready\n"
)

// ErrAgent matches an error from Dial if the host was reached but its agent did not start.
var ErrAgent = errors.New("the agent did not start")

type agentError struct{ error }

func (e agentError) Unwrap() []error { return []error{e.error, ErrAgent} }

// IsAgent reports whether a program whose os.Args are args was started by Dial.
func IsAgent(args []string) bool {
	return len(args) > 1 && (args[1] == agentArg || strings.HasPrefix(args[1], agentArg+"="))
}

// Greet tells Dial that the agent runs. From then on stdin and stdout are the stream to the launcher.
// Exactly one of the agent's processes calls it.
func Greet() error {
	if _, invitation, invited := strings.Cut(os.Args[1], "="); invited {
		if err := callBack(invitation); err != nil {
			return err
		}
	}
	// On stderr the greeting separates what the login printed from the agent's own diagnostics.
	_, _ = os.Stderr.WriteString(greeting)
	if _, err := os.Stdout.WriteString(greeting); err != nil {
		return fmt.Errorf("greeting the launcher: %w", err)
	}
	return nil
}
