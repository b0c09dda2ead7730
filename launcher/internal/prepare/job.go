// Package prepare does all that must happen before ranks can start: it connects, plans, claims, stages and checks programs.
//
// A [Placer] turns a request into a plan on live hosts, and claims what the plan gives out. A [Preparer] uses one to answer
// a supervisor's requests for attempts and spawns, and ends by building each agent's Start message. Start reading at
// [Preparer.Attempt]. Logins are in package hostset, and the check of programs is in package codecheck.
package prepare

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/fetch"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A Job is a launcher.Job, which documents the fields. The compiler keeps the two alike, as one is converted to the other.
type Job struct {
	Programs       []option.Program
	Placement      mapping.Request
	Topology       *topology.Machine
	Offline        bool
	Method         option.Method
	Stage          []string
	Sync           bool
	Fetch          []string
	Stdin          io.Reader
	StdinRank      int
	Stdout, Stderr io.Writer
	HandleSignals  bool
	Record         *record.Writer
	option.Connection
	option.Ranks
	option.Output
	option.Supervision
}

// WithDefaults returns the job with its zero settings filled in. A negative duration, which means none, becomes zero.
func (j Job) WithDefaults() Job {
	j.Method = cmp.Or(j.Method, option.MethodAuto)
	j.Network = cmp.Or(j.Network, option.Network(os.Getenv(bootstrap.NetworkVariable)), option.NetworkAuto)
	j.MPI = cmp.Or(j.MPI, option.MPIAuto)
	j.Leftovers = cmp.Or(j.Leftovers, option.LeftoversAuto)
	j.ConnectTimeout = cmp.Or(j.ConnectTimeout, option.DefaultConnectTimeout)
	j.Grace = max(cmp.Or(j.Grace, option.DefaultGrace), 0)
	j.HeartbeatTimeout = max(cmp.Or(j.HeartbeatTimeout, option.DefaultHeartbeatTimeout), 0)
	j.StallWarning = max(cmp.Or(j.StallWarning, option.DefaultStallWarning), 0)
	j.Stdout = cmp.Or(j.Stdout, io.Discard)
	j.Stderr = cmp.Or(j.Stderr, io.Discard)
	if j.Placement.Policy.Torch { // each rank is one trainer, which every other process only serves
		j.StopSignal = cmp.Or(j.StopSignal, syscall.SIGTERM)
	}
	j.Placement = j.withGPUEnv()
	j.Placement.Policy.GPUBusy = j.gpuBusy()
	if j.Placement.ThisHost == "" {
		name, _ := os.Hostname()
		j.Placement.ThisHost = cmp.Or(name, "localhost")
	}
	return j
}

// Validate returns the reason why a job cannot be run as it is, if there is one. It takes a job without its defaults.
func (j Job) Validate() error {
	lacksCommand := func(p option.Program) bool { return len(p.Args) == 0 || p.Args[0] == "" }
	leftovers := []option.Leftovers{"", option.LeftoversAuto, option.LeftoversEnd, option.LeftoversWait, option.LeftoversKeep}
	for _, path := range j.Fetch {
		if err := fetch.CheckPath(path); err != nil {
			return err
		}
	}
	switch {
	case len(j.Programs) == 0 || slices.ContainsFunc(j.Programs, lacksCommand):
		return errors.New("no program to run")
	case len(j.Programs) != max(len(j.Placement.Programs), 1):
		return errors.New("the job's Programs and its Placement.Programs differ in number")
	case j.JAX && j.Placement.Policy.Torch:
		return errors.New("--jax and torchrun's flags would have their ranks meet at one port; give one of them")
	case j.Offline:
		return errors.New("a job cannot run offline; use `gorun map --offline` to see its plan, or --launcher local to rehearse it")
	case j.HasSpares() && j.MaxRestarts > 0 && j.HeartbeatTimeout < 0:
		return errors.New("--spares and --min-ranks need a --heartbeat-timeout: " +
			"without one, a host that is cut off would run its old ranks beside the new ones")
	case !slices.Contains(leftovers, j.Leftovers):
		return errors.New("--leftovers must be auto, end, wait or keep")
	case j.StopSignal < 0 || j.StopSignal > syscall.SIGSYS || j.StopSignal >= syscall.SIGCHLD && j.StopSignal <= syscall.SIGTTOU:
		return errors.New("--stop-signal must be one that can ask a program to end, such as TERM, INT or USR1")
	case !slices.Contains([]option.MPI{"", option.MPIAuto, option.MPIPMI, option.MPIPMIx, option.MPINone}, j.MPI):
		return errors.New("--mpi must be auto, pmi, pmix or none")
	}
	return bootstrap.CheckNetwork(j.WithDefaults().Network)
}

// HasSpares reports whether the job may do without some of its hosts.
func (j Job) HasSpares() bool { return hasSpares(j.Placement) }

func hasSpares(request mapping.Request) bool { return request.Spares || request.MinRanks > 0 }

// ProgramNames returns the first word of each program.
func (j Job) ProgramNames() (names []string) {
	for _, program := range j.Programs {
		names = append(names, program.Args[0])
	}
	return names
}

// Command returns the programs and their arguments, with a ":" between two programs.
func (j Job) Command() (command []string) {
	for i, program := range j.Programs {
		if i > 0 {
			command = append(command, ":")
		}
		command = append(command, program.Args...)
	}
	return command
}

// requestedRanks is the size to which a job that started small may grow.
func (j Job) requestedRanks() (ranks int) {
	for _, program := range j.Placement.Programs {
		ranks += program.Ranks
	}
	return ranks
}

// Setup returns what all agents are told first.
func (j Job) Setup() wire.Setup {
	dir, _ := os.Getwd() // if the directory is gone, agents use the home directory and say so
	host, _ := os.Hostname()
	setup := wire.Setup{
		Ranks:            j.Ranks,
		Supervision:      j.Supervision,
		Host:             host,
		Dir:              dir,
		ExportInterfaces: len(j.Interfaces) > 0,
		DropInherited:    j.NoForwardEnv,
		NoGPU:            !j.Placement.AssignsGPUs(),
		Torch:            j.Placement.Policy.Torch,
		WantAddresses:    j.needsRendezvous() || j.Verbose || j.HasSpares(),
		Profile:          j.Profile != "",
		EndLines:         j.TagByHost,
		OutputIsLog:      j.Record.IsDetached(),
	}
	if !j.NoForwardEnv {
		setup.Env = environ.Forwarded(os.Environ())
		if setup.NoGPU && !exportedGPUsAreLocal() { // no plan applies the user's list, so ranks get the list itself
			setup.Env = append(setup.Env, environ.GPULists(os.Environ())...)
		}
	}
	if j.Method != option.MethodLocal {
		setup.Claimant = rand.Text()
	}
	if j.Method == option.MethodLocal && len(j.Interfaces) == 0 {
		setup.Interfaces = []string{"127.0.0.0/8"}
	}
	for _, p := range j.Programs {
		if p.Dir != "" && !filepath.IsAbs(p.Dir) {
			p.Dir = filepath.Join(dir, p.Dir)
		}
		setup.Programs = append(setup.Programs, wire.Program{Args: p.Args, Env: p.Env, Dir: p.Dir})
	}
	j.describeStreams(&setup)
	return setup
}

// Streams says where the job's standard streams lead.
func (j Job) Streams() output.Streams { return output.Locate(j.Stdin, j.Stdout, j.Stderr) }

// ReadsFromAttach reports whether the job's input is what is typed to gorun attach. That is so for a detached job
// that was started with a terminal as its input, in whose place package jobs gives it the null device.
func (j Job) ReadsFromAttach() bool {
	return j.Record.IsDetached() && output.IsNullDevice(j.Stdin)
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
