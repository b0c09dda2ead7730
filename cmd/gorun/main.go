// Command gorun starts a parallel job on a cluster and gives each rank its own GPU. See docs/command.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/gorun-hpc/gorun/internal/blocking"
	"github.com/gorun-hpc/gorun/launcher"
)

// A command is a subcommand of gorun, or the running of a job.
type command struct {
	name     string
	operands string // for the usage line
	summary  string
	shared   scope // which of the shared options it takes
	// setup adds the command's own flags, and returns what to do once all are parsed.
	setup func(*pflag.FlagSet) action
}

type action func(context.Context, *invocation) error

var runCommand = command{"", "PROGRAM [args] [: [flags] PROGRAM [args]]...", "run a job", allScopes, setupRun}

// commands are recognised only as the first argument.
var commands = []command{
	{"map", "[PROGRAM...]", "print the plan and start no rank", allScopes, setupMap},
	{"check", "[PROGRAM]", "test every host before a job", allScopes, setupCheck},
	{"status", "[PID]", "show what each rank of a running job is doing", 0, setupStatus},
	{"topo", "", "show a machine, and where ranks would sit on it", hostScope | placementScope, setupTopo},
}

// stdout takes tables, which may be longer than a pipe.
var stdout = blocking.Writer{To: os.Stdout}

// The process's first thread is kept idle. The kernel gives it every signal, even while it is waiting for a dead file server
// and so cannot act on one.
func init() { runtime.LockOSThread() }

func main() {
	go func() {
		launcher.ServeIfAgent()
		os.Exit(run(os.Args[1:]))
	}()
	select {}
}

func run(args []string) int {
	c := runCommand
	if i := slices.IndexFunc(commands, func(c command) bool { return len(args) > 0 && c.name == args[0] }); i >= 0 {
		c, args = commands[i], args[1:]
	}
	inv, act, err := c.parse(args)
	work := func() error {
		if err != nil {
			return err
		}
		return act(inv.ctx, inv)
	}
	if c.name == runCommand.name && inv.info == "" {
		err = inv.withRecords(work)
	} else {
		err = work()
	}
	if err != nil && !errors.Is(err, syscall.EPIPE) {
		report(err)
	}
	status := launcher.ExitStatus(err)
	if hint := inv.portHint(); hint != "" && (status == statusUsage || status == statusHostLost) { // a port mistaken for a slot count can cause these
		warn("%s", hint)
	}
	return status
}

// Some of the exit statuses in docs/command.md.
const (
	statusFailed   = 1
	statusUsage    = 2
	statusTimeout  = 124
	statusSignaled = 128 // plus the signal's number
	statusHostLost = 255
)

// report writes the last message. A job that was told to end does not wait for a stalled reader of it.
func report(err error) {
	written := make(chan struct{})
	go func() {
		warn("%v", err)
		close(written)
	}()
	var giveUp <-chan time.Time
	if failure, ok := errors.AsType[*launcher.Error](err); ok && failure.Rank < 0 && failure.Host == "" {
		giveUp = time.After(time.Second)
	}
	select {
	case <-written:
	case <-giveUp:
	}
}

// warn writes one of gorun's own messages.
func warn(format string, args ...any) {
	_, _ = blocking.Write(os.Stderr, fmt.Appendf(nil, "gorun: "+format+"\n", args...))
}

func setupRun(*pflag.FlagSet) action {
	return func(ctx context.Context, inv *invocation) error {
		for i, p := range inv.sections {
			if len(p.args) == 0 && len(inv.sections) == 1 {
				return errors.New("no program to run; see gorun --help")
			} else if len(p.args) == 0 {
				return fmt.Errorf("part %d of the command has no program; after --, a ':' is an ordinary argument", i+1)
			}
		}
		if err := inv.refuseSlurmCopies(); err != nil {
			return err
		}
		inv.job.HandleSignals = true
		var err error
		inv.result, err = launcher.RunWithResult(ctx, inv.job)
		return err
	}
}
