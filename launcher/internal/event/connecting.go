package event

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/internal/text"
)

// RouteChosen says how a host is reached, and why.
type RouteChosen struct {
	Host   string
	Route  string // as in "by srun" or "directly"
	Reason string
}

func (e RouteChosen) Text() string { return note("%s: %s, as %s", e.Host, e.Route, e.Reason) }

// RouteFailed says why one way to a host did not work. Another is tried next.
type RouteFailed struct{ Host, Cause string }

func (e RouteFailed) Text() string { return note("%s: %s", e.Host, e.Cause) }

// StartedWithinStep says that a host's agent runs in the Slurm job step that gorun itself runs in.
type StartedWithinStep struct{ Host string }

func (e StartedWithinStep) Text() string {
	return note("%s: as a child of gorun, within what its job step has there", e.Host)
}

// LoggedIn says as whom the built-in SSH client has logged in.
type LoggedIn struct{ Host, Login string }

func (e LoggedIn) Text() string {
	return note("%s: by the built-in SSH client, logged in as %s", e.Host, e.Login)
}

// CallbackExpected says that an agent must connect to gorun, because the program that starts it passes on no input.
type CallbackExpected struct {
	Host, Program string
	Port          int
}

func (e CallbackExpected) Text() string {
	return note("%s: the agent is to call back on port %d, as %s passes no stdin", e.Host, e.Port, e.Program)
}

// AgentFound says where a host's copy of the agent came from.
type AgentFound struct{ Host, Origin string }

func (e AgentFound) Text() string { return note("%s: the agent is %s", e.Host, e.Origin) }

// FallbackUsed says that SSH has been used because the site's own way to the hosts failed.
type FallbackUsed struct{ Reason string }

func (e FallbackUsed) Text() string { return note("%s; --verbose says why", e.Reason) }

// AllocationUncertain says why the list of GPUs that a Slurm job's script has set is not obeyed.
type AllocationUncertain struct{ Reason string }

func (e AllocationUncertain) Text() string { return note("%s", e.Reason) }

// OutsideAllocation names hosts that are not part of the Slurm job that gorun runs in.
type OutsideAllocation struct {
	Hosts []string
	Job   string
}

func (e OutsideAllocation) Text() string {
	return note("%s: reached outside Slurm job %s, so ranks there may take GPUs and CPUs that are not the job's; "+
		"--launcher slurm keeps to the job", text.List(e.Hosts), e.Job)
}

// LoginsPending names the hosts that have not been reached yet.
type LoginsPending struct {
	Timeout time.Duration
	ByCause map[string][]string
}

func (e LoginsPending) Text() string {
	var groups []string
	for cause, hosts := range e.ByCause {
		groups = append(groups, fmt.Sprintf("%s (%s)", text.List(slices.Sorted(slices.Values(hosts))), cause))
	}
	slices.Sort(groups)
	return note("waiting up to %v for %s", e.Timeout, strings.Join(groups, "; "))
}

// AddressesFound lists the addresses at which a host's ranks can be reached, best first.
type AddressesFound struct {
	Host      string
	Addresses []hostnet.Address
}

func (e AddressesFound) Text() string {
	describe := func(a hostnet.Address) string { return fmt.Sprintf("%v (%s)", a.Prefix, a.Interface) }
	return note("%s: addresses for ranks, best first: %s", e.Host, text.Join(e.Addresses, ", ", describe))
}

// Readiness says how far the hosts have come towards being ready.
type Readiness struct {
	Ready, Hosts    int
	Staged, ToStage int64 // bytes
	Pending         []string
}

// Summary describes the readiness in part of a line.
func (r Readiness) Summary() string {
	summary := fmt.Sprintf("%d of %d hosts ready", r.Ready, r.Hosts)
	if r.ToStage > 0 {
		summary += fmt.Sprintf(", %s of %s staged", text.Size(r.Staged), text.Size(r.ToStage))
	}
	if len(r.Pending) > 0 {
		summary += "; waiting for " + text.List(r.Pending)
	}
	return summary
}

// StartProgress is the line that a terminal shows while hosts get ready.
type StartProgress struct{ Readiness }

func (e StartProgress) Text() string { return "gorun: " + e.Summary() }

// StartProgressEnded removes that line.
type StartProgressEnded struct{}

func (StartProgressEnded) Text() string { return "" }

// SlowStart says now and then what a start is waiting for, for those who read a log.
type SlowStart struct{ Readiness }

func (e SlowStart) Text() string { return note("%s", e.Summary()) }
