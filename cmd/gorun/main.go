// Command gorun starts a parallel job on a cluster and gives each rank its own GPU. See docs/reference/command.md.
//
// Each subcommand has a function here that describes it, and a place in newCLI. Package options turns
// the command line into a launcher.Job, and the subcommand hands that to package launcher.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/help"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher"
)

// A build may set these with the linker's -X flag.
var (
	version      string
	siteDefaults = "/etc/gorun/config.toml"
)

// Some of the exit statuses in docs/reference/command.md.
const (
	statusFailed   = 1
	statusUsage    = 2
	statusHostLost = 255
)

// stdout waits for its reader even if the descriptor is non-blocking, since a table may not fit in a pipe.
var stdout = userfile.BlockingWriter{To: os.Stdout}

// init reserves the process's first thread, which main keeps idle. The kernel delivers every signal to that thread,
// even while it is waiting for a dead file server and so could not act on one.
func init() { runtime.LockOSThread() }

func main() {
	go func() {
		launcher.ServeIfAgent()
		os.Exit(execute(os.Args[1:]))
	}()
	select {}
}

func newCLI() *options.CLI {
	return &options.CLI{
		Version: version, SiteDefaults: siteDefaults,
		Main: runCommand(),
		Subcommands: []options.Command{ // the most used come first, since --help has room to describe only those
			gpusCommand(), jobsCommand(), logsCommand(), statusCommand(),
			jobCommand("stop", "end a job, and wait until it has ended", (*launcher.RecordedJob).Stop),
			sweepCommand(), checkCommand(),
			jobCommand("attach", "follow a detached job, and type to it", (*launcher.RecordedJob).Attach),
			jobCommand("wait", "wait for a job to end, and exit with its status", (*launcher.RecordedJob).Wait),
			mapCommand(), topoCommand(), eachCommand(), helpCommand(),
		},
	}
}

func helpCommand() options.Command {
	return options.Command{
		Name: "help", Operands: "[TOPIC]", Summary: "explain a command, a group of flags or one flag",
		Examples: []string{"gorun help topics", "gorun help sweep", "gorun help restarts", "gorun help gpu-busy"},
		Run: func(_ context.Context, inv *options.Invocation) error {
			return help.WriteTopic(stdout, newCLI(), strings.Join(inv.Operands(), " "))
		},
	}
}

// execute carries out a command line, and returns the exit status.
func execute(args []string) int {
	cli := newCLI()
	cli.DetachedID = launcher.TakeDetachedID()
	inv, err := cli.Parse(args)
	for _, warning := range inv.Warnings {
		launcher.Notify(os.Stderr, warning)
	}
	switch {
	case err == nil && inv.Info != "":
		err = help.Write(os.Stdout, cli, inv.Command, inv.Info)
	case err == nil && inv.Detach:
		var status int
		status, err = launcher.Detach(terminal())
		if err == nil {
			return status
		}
	case err == nil:
		err = inv.Command.Run(inv.Files.Context(), inv)
	case inv.Info == "" && inv.Command.Refuse != nil:
		err = inv.Command.Refuse(inv, err)
	}
	if err != nil && !errors.Is(err, syscall.EPIPE) {
		printError(err)
	}
	status := launcher.ExitStatus(err)
	// A port that was taken for a number of slots can cause either of these.
	if hint := inv.PortHint(); hint != "" && (status == statusUsage || status == statusHostLost) {
		launcher.Notify(os.Stderr, launcher.PortSuspected{Hint: hint})
	}
	endRecord(inv, err)
	return status
}

// formatFlag returns a subcommand's --format, which takes one of a few words. The first is the default.
func formatFlag(chosen *string, help string, choices ...string) flags.Flag {
	*chosen = choices[0]
	return flags.Flag{Name: "format", Value: strings.Join(choices, "|"), Help: help, Set: flags.String(chosen)}
}

// printError writes the last message. A job that was told to end does not wait for a stalled reader of it.
func printError(err error) {
	signal.Ignore(syscall.SIGPIPE) // a reader that has left must not keep the status from the record and the shell
	written := make(chan struct{})
	go func() {
		launcher.Notify(os.Stderr, launcher.CommandFailed{Status: launcher.ExitStatus(err), Report: err.Error()})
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
