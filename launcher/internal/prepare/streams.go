package prepare

import (
	"os"

	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// Streams says where the job's standard streams lead.
func (j Job) Streams() output.Streams { return output.Locate(j.Stdin, j.Stdout, j.Stderr) }

// ReadsFromAttach reports whether the job's input is what is typed to gorun attach. That is so for a detached job
// that was started with a terminal as its input, in whose place package jobs gives it the null device.
func (j Job) ReadsFromAttach() bool {
	file, isFile := j.Stdin.(*os.File)
	return isFile && j.Record.IsDetached() && output.IsNullDevice(file)
}

// describeStreams tells the agents what kind of streams the ranks are to have.
func (j Job) describeStreams(setup *wire.Setup) {
	if j.Record.IsDetached() { // its transcript keeps the streams apart, and gorun attach may be watching
		setup.PromptStdout, setup.PromptStderr = true, true
		if j.ReadsFromAttach() {
			setup.Terminal = &wire.Terminal{Stdin: true, Size: wire.WindowSize{Columns: 80, Rows: 24}}
		}
		return
	}
	streams := j.Streams()
	setup.OneStream = streams.Shared
	if streams.Terminal == nil {
		return
	}
	on := streams.OnTerminal
	setup.PromptStdout = on.Stdout
	_, _, setup.PromptStderr = output.TerminalSize(j.Stderr)
	setup.Terminal = &wire.Terminal{Stdin: on.Stdin, Stdout: on.Stdout, Stderr: on.Stderr, Tagged: j.TagOutput || j.FoldOutput}
	setup.Terminal.Size.Columns, setup.Terminal.Size.Rows, _ = output.TerminalSize(streams.Terminal)
	if j.TimestampOutput {
		setup.Terminal.Margin = output.TimestampWidth
	}
}
