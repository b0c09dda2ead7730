package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/errortext"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
)

// A rank is one process that the agent starts, and what it has said about itself.
type rank struct {
	wire.Rank
	step           *step
	local          int
	pid            atomic.Int64 // 0 before it starts and after it is reaped
	exit           atomic.Pointer[syscall.WaitStatus]
	stdout, stderr atomic.Pointer[stream]
	env            atomic.Pointer[environ.Env] // what differs from its program's
	// usedMPI says that it has called MPI_Init.
	usedMPI atomic.Bool
	// owesFinalize and owesClose say that it may not exit yet.
	owesFinalize, owesClose atomic.Bool
	closedAt                atomic.Pointer[time.Time] // nil unless its latest Go program has called Close
	sourceReaders           atomic.Int32

	// These belong to the attempt's goroutine.
	group     int  // its first process's
	signalled bool // gorun told it to end, so its status means nothing
	halted    bool // a stop has been reported
	// These say what became of it once it was signalled.
	program               proctree.Process
	programExit           *syscall.WaitStatus
	wrapperStayed, killed bool
}

// number is the one by which users know the rank.
func (r *rank) number() int { return r.step.layout.FirstRank + r.ID }

// first returns the process that the agent started, while that lives.
func (r *rank) first() (proctree.Process, bool) { return proctree.Read(int(r.pid.Load())) }

// processes returns the rank's, but for orphans that have left its group.
func (r *rank) processes(tree proctree.Tree) (found []proctree.Process) {
	for _, p := range tree[os.Getpid()] {
		if p.Group == r.group || p.PID == r.group {
			found = append(append(found, p), tree.Below(p.PID)...)
		}
	}
	return found
}

func (r *rank) lingersClosed() bool { return r.pid.Load() != 0 && r.closedAt.Load() != nil }

func (r *rank) lastWords() wire.ErrorOutput {
	stderr, cause := r.stderr.Load().lastLines()
	words := wire.ErrorOutput{Stderr: stderr[max(len(stderr)-quotedSize, 0):], Crash: cause}
	words.PeerError = errortext.ClassifyPeerError(words.Crash, words.Stderr)
	if env := r.env.Load(); env != nil {
		stdout, _ := r.stdout.Load().lastLines()
		words.Hint = errortext.Hint(append(stdout, stderr...), env.Get)
	}
	return words
}

// spawn starts a rank. It must run on a spawner's thread.
func (s *step) spawn(r *rank) (pid int, err error) {
	program := s.host.programs[r.Program]
	if program.problem.Status != 0 {
		return 0, errors.New(program.problem.Text)
	}
	set, defaults, socket, err := s.wireup.Prepare(r.ID)
	if err != nil {
		return 0, err
	}
	if socket != nil {
		defer socket.Close()
	}
	env := make(environ.Env, 64) // only what differs from the program's
	env.Set(program.env.Lacking(r.Defaults)...)
	env.Set(program.env.Lacking(defaults)...)
	env.Set(set...)
	env.Set(program.asked.Env...) // what the user asked for by name beats the protocols' choices
	env.Set(r.Env...)
	env.Set(bootstrap.AgentVariable+"="+s.members.address, "GORUN_ATTEMPT="+strconv.Itoa(s.layout.Attempt))

	r.env.Store(&env)
	if dir := program.env.Get("TMPDIR"); filepath.IsAbs(dir) {
		_ = os.MkdirAll(dir, 0o700) // mpirun makes it too; a program that needs it and lacks it will say so
	}

	var files []uintptr
	for _, open := range []func(*rank) (int, error){s.openStdin, s.openStdout, s.openStderr} {
		fd, err := open(r)
		if err != nil {
			return 0, err
		}
		defer unix.Close(fd)
		files = append(files, uintptr(fd))
	}
	if s.agent.setup.MergeStderr {
		files[2] = files[1]
	}
	if socket != nil {
		files = append(files, slices.Repeat([]uintptr{^uintptr(0)}, wireup.Descriptor-len(files))...)
		files = append(files, socket.Fd())
	}

	undo, err := s.agent.sharing.bind(r.CPUs, r.NUMA)
	if err != nil {
		return 0, err
	}
	defer undo()
	attributes := &syscall.ProcAttr{
		Dir:   program.dir,
		Env:   environ.Unset(env.Over(program.entries), s.agent.setup.Unset, program.asked.Env),
		Files: files,
		Sys:   &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
	}
	pid, err = syscall.ForkExec(program.path, program.args, attributes)
	if errors.Is(err, syscall.ENOEXEC) && isText(program.path) { // a script with no #! line, which shells and execvp run
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", program.path}, program.args[1:]...), attributes)
	}
	return pid, err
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

// cannotStart explains why spawn failed.
func (s *step) cannotStart(r *rank, err error) wire.Abort {
	if problem := s.host.programs[r.Program].problem; problem.Status != 0 {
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
	text := fmt.Sprintf("cannot start %q: %v%s", s.host.programs[r.Program].args[0], err, remedy)
	return wire.Abort{Rank: r.ID, Status: wire.StatusCannotRun, Text: text, Final: true, Alone: true}
}
