package agent

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/cleanenv"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/goranks"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/stdio"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/errortext"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
)

// quotedSize is how much of a rank's standard error goes to the failure report.
const quotedSize = 2 << 10

// A rank is one process that the agent starts, and what it has said about itself.
type rank struct {
	wire.Rank
	step           *step
	goRank         goranks.Rank
	cleanEnv       *cleanenv.Rank // nil if the rank may do without its variables
	pid            atomic.Int64   // 0 before it starts and after it is reaped
	exit           atomic.Pointer[syscall.WaitStatus]
	stdout, stderr atomic.Pointer[stdio.Stream]
	terminal       atomic.Pointer[stdio.Terminal] // nil if the job has no keyboard
	env            atomic.Pointer[environ.Env]    // the variables that differ from its program's
	usedMPI        atomic.Bool                    // it has called MPI_Init
	owesFinalize   atomic.Bool                    // it has not called MPI_Finalize since
	sourceReaders  atomic.Int32                   // calls of sourceLine that are under way

	// These belong to the attempt's goroutine.
	group        int                // the process group of its first process
	wasSuspended bool               // RankSuspended has been sent
	signalled    bool               // gorun has asked it to end, so its exit is no failure
	groupKill    proctree.GroupKill // ends its group if the agent and the guard are killed together

	// The ending sets these for a rank that it signals.
	program       proctree.Process // the process below any wrappers
	programExit   *syscall.WaitStatus
	wrapperStayed bool // a wrapper outlived the program, so the rank's status is not the program's
	killed        bool // the program was still running when its time was up
	blocked       bool // the program was killed early, as it could not act on the signal
}

// number returns the number by which users know the rank. It differs from ID in a spawned step.
func (r *rank) number() int { return r.step.layout.FirstRank + r.ID }

// first returns the process that the agent started, while that lives.
func (r *rank) first() (proctree.Process, bool) { return proctree.Read(int(r.pid.Load())) }

// processes returns the rank's processes, except for orphans that have left its process group.
func (r *rank) processes(tree proctree.Tree) (found []proctree.Process) {
	for _, p := range tree[os.Getpid()] {
		if p.BelongsTo(r.group) {
			found = append(append(found, p), tree.Below(p.PID)...)
		}
	}
	return found
}

func (r *rank) runsAfterClose() bool { return r.pid.Load() != 0 && r.goRank.ClosedAt.Load() != nil }

// errorOutput returns what the rank's output says about its failure.
func (r *rank) errorOutput() wire.ErrorOutput {
	stderr, cause := r.stderr.Load().LastLines()
	output := wire.ErrorOutput{Stderr: stderr[max(len(stderr)-quotedSize, 0):], Crash: cause}
	output.PeerError = errortext.ClassifyPeerError(output.Crash, output.Stderr)
	if env := r.env.Load(); env != nil {
		stdout, _ := r.stdout.Load().LastLines()
		output.Hint = errortext.Hint(append(stdout, stderr...), env.Get)
	}
	if output.Hint == "" && len(r.CPUs) > 0 {
		output.Hint = errortext.BindingHint(stderr)
	}
	return output
}

// startForkers returns a channel of work for threads that live as long as the agent. A child's parent-death signal,
// CPU set and memory policy all follow the thread that forks it. All ranks share these threads, so whatever
// is set on a thread for one rank must be undone after the fork.
func (a *agent) startForkers() chan<- func() {
	work := make(chan func())
	for range runtime.GOMAXPROCS(0) {
		go func() {
			runtime.LockOSThread()
			addTimerSlack(-agentSlack)
			for do := range work {
				do()
			}
		}()
	}
	return work
}

// fork starts a rank. It must run on one of the threads of startForkers.
func (s *step) fork(r *rank) (pid int, err error) {
	program := s.host.programs[r.Program]
	if program.Problem.Status != 0 {
		return 0, errors.New(program.Problem.Text)
	}
	set, defaults, socket, err := s.wireup.Prepare(r.ID)
	if err != nil {
		return 0, err
	}
	if socket != nil {
		defer socket.Close()
	}
	env := make(environ.Env, 64) // only what differs from the program's
	if s.unbuffersPython(program.Command) {
		defaults = slices.Concat(defaults, []string{"PYTHONUNBUFFERED=1"})
	}
	defaults = program.Env.Lacking(slices.Concat(r.Defaults, defaults))
	fixed := slices.Concat(r.Env, []string{
		bootstrap.AgentVariable + "=" + s.job.agent.scratch.Socket(s.id), "GORUN_ATTEMPT=" + strconv.Itoa(s.layout.Attempt),
	})
	env.Set(defaults...)
	env.Set(set...)
	env.Set(program.Asked.Env...) // the user's own variables override those that the MPI servers set
	env.Set(fixed...)
	own := environ.Unset(slices.Concat(defaults, set, fixed), s.job.setup.Unset, nil)
	env.Set(program.Env.ForContainers(env, environ.Names(own), program.NeedsCopies)...)
	if s.tracer != nil {
		env.Set(s.tracer.Env(r.number(), program.Path, func(name string) string { return cmp.Or(env.Get(name), program.Env.Get(name)) })...)
	}

	r.env.Store(&env)
	if dir := program.Env.Get("TMPDIR"); filepath.IsAbs(dir) {
		_ = os.MkdirAll(dir, 0o700) // mpirun makes it too; a program that needs it and lacks it will say so
	}

	streams, opened, err := s.openStreams(r)
	for _, fd := range opened {
		defer unix.Close(fd)
	}
	if err != nil {
		return 0, err
	}
	files := []uintptr{uintptr(streams[0]), uintptr(streams[1]), uintptr(streams[2])}
	if socket != nil {
		files = append(files, slices.Repeat([]uintptr{^uintptr(0)}, wireup.Descriptor-len(files))...)
		files = append(files, socket.Fd())
	}

	undo, err := s.job.share.Bind(r.CPUs, r.NUMA)
	if err != nil {
		return 0, err
	}
	defer undo()
	attributes := &syscall.ProcAttr{
		Dir:   program.Dir,
		Env:   environ.Unset(env.Over(program.Entries), s.job.setup.Unset, program.Asked.Env),
		Files: files,
		Sys:   &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
	}
	args := s.arguments(r, program.Asked.Args)
	pid, err = syscall.ForkExec(program.Path, args, attributes)
	if errors.Is(err, syscall.ENOEXEC) && isText(program.Path) { // a script with no #! line, which shells and execvp run
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", program.Path}, args[1:]...), attributes)
	}
	return pid, err
}

// unbuffersPython reports whether a rank's Python is to write at once, so that nothing is lost if it is ended. That suits
// a log but not data, which a shell may redirect: an unbuffered Python is slow, and drops the rest of a long write that a
// signal interrupts. PyTorch's and JAX's ranks are always unbuffered, as under torchrun.
func (s *step) unbuffersPython(command code.Command) bool {
	return s.layout.Rendezvous != nil || s.job.setup.OutputIsLog && command.RunsPythonWithoutShell()
}

func isText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, 128)
	n, _ := file.Read(head)
	return !slices.Contains(head[:n], 0)
}

func (s *step) descriptorsNeeded() uint64 { return uint64(4*len(s.ranks) + 32) }

func descriptorLimit() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return limit.Max
}

// cannotStart explains why fork failed.
func (s *step) cannotStart(r *rank, err error) wire.Abort {
	if problem := s.host.programs[r.Program].Problem; problem.Status != 0 {
		return wire.Abort{Rank: r.ID, Status: problem.Status, Text: "cannot start: " + problem.Text, Final: true, Alone: true}
	}
	remedy := ""
	switch {
	case errors.Is(err, syscall.ENOENT):
		remedy = "; the file is there, so check the interpreter in its #! line (and for a Windows line ending), or its dynamic loader"
	case errors.Is(err, syscall.ENOEXEC):
		remedy = "; build it for this host's architecture"
	case errors.Is(err, syscall.ETXTBSY):
		remedy = "; wait until it has been written"
	case errors.Is(err, syscall.EMFILE):
		remedy = fmt.Sprintf("; %d ranks need about %d descriptors but the hard limit (ulimit -Hn) is %d, so raise it or put fewer ranks there",
			len(s.ranks), s.descriptorsNeeded(), descriptorLimit())
	case errors.Is(err, syscall.EAGAIN):
		remedy = "; raise the limit on processes there (ulimit -u, or the cgroup's pids.max)"
	}
	text := fmt.Sprintf("cannot start %q: %v%s", s.host.programs[r.Program].Asked.Args[0], err, remedy)
	return wire.Abort{Rank: r.ID, Status: wire.StatusCannotRun, Text: text, Final: true, Alone: true}
}
