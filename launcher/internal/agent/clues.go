package agent

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/errortext"
	"github.com/gorun-hpc/gorun/launcher/internal/ncclstatus"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// maxSource is how many bytes of a Python file are searched for a line.
	maxSource = 4 << 20
	// maxSourceLine is how much of that line is sent.
	maxSourceLine = 120
)

// addClues adds to each rank's report what helps to interpret its stacks: its latest error, how often its main thread
// has woken and how much it has written, and the text of the Python line that it is on.
func (s *step) addClues(ctx context.Context, rows []wire.RankReport) {
	lines := make([]chan string, len(rows))
	for i, r := range s.ranks {
		row := &rows[i]
		row.PeerError = errortext.ClassifyPeerError(r.stderr.Load().Cause(), nil)
		if row.PeerError != wire.NoPeerError {
			stderr, _ := r.stderr.Load().LastLines()
			row.Traceback = errortext.LastTraceback(stderr)
		}
		if isExiting(row.Program) && errortext.IsPythonException(r.stderr.Load().Cause()) {
			row.Raised, row.Finalizing = new(r.errorOutput()), r.usedMPI.Load() && hasLeftPython(row.Program)
		}
		if len(row.Program.Threads) == 0 || row.Program.Threads[0].ID != row.Program.PID {
			continue
		}
		pid, frames := row.Program.PID, row.Program.Threads[0].Frames
		row.Wakeups = readCounter(fmt.Sprintf("/proc/%d/status", pid), "voluntary_ctxt_switches:")
		row.Written = readCounter(fmt.Sprintf("/proc/%d/task/%d/io", pid, pid), "wchar:")
		if at := slices.IndexFunc(frames, func(f stack.Frame) bool { return f.Language == stack.Python }); at >= 0 {
			lines[i] = make(chan string, 1)
			go func() { lines[i] <- r.sourceLine(pid, frames[at]) }()
		}
	}
	for i, line := range lines {
		if line != nil {
			select {
			case rows[i].Line = <-line:
			case <-ctx.Done():
			}
		}
	}
}

// isExiting reports whether a process is a Python interpreter whose program has ended. It may still run exit handlers, or
// wait for threads. Until then its outermost frame is that of the script, or of runpy.
func isExiting(p stack.Process) bool {
	if hasLeftPython(p) {
		return true
	}
	inProgram := func(f stack.Frame) bool { return f.Function == "<module>" || f.Function == "_run_module_as_main" }
	return p.Python != "" && p.Threads[0].Missing == "" && !slices.ContainsFunc(p.Threads[0].Frames, inProgram)
}

// hasLeftPython reports whether a process is a Python interpreter whose main thread runs no more Python.
func hasLeftPython(p stack.Process) bool {
	inPython := func(f stack.Frame) bool { return f.Language == stack.Python }
	return p.Python != "" && (len(p.Threads) == 0 || p.Threads[0].ID != p.PID || !slices.ContainsFunc(p.Threads[0].Frames, inPython))
}

// sourceLine returns the text of a frame's line, or "". Reading it can hang on a file server, so each rank may have only
// a few such reads under way.
func (r *rank) sourceLine(pid int, frame stack.Frame) string {
	const mostReaders = 4
	defer r.sourceReaders.Add(-1)
	if r.sourceReaders.Add(1) > mostReaders {
		return ""
	}
	base := "cwd"
	if strings.HasPrefix(frame.File, "/") {
		base = "root"
	}
	path := fmt.Sprintf("/proc/%d/%s/%s", pid, base, frame.File)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	lines := bufio.NewScanner(io.LimitReader(file, maxSource))
	for number := 1; lines.Scan(); number++ {
		if number == frame.Line {
			line := strings.TrimSpace(lines.Text())
			return strings.ToValidUTF8(line[:min(len(line), maxSourceLine)], "?")
		}
	}
	return ""
}

// askNCCL returns what NCCL says of the job, if one of the processes runs its status service.
func (s *step) askNCCL(ctx context.Context, pids []int) []string {
	const variable = "NCCL_RAS_ADDR"
	first := s.ranks[0]
	setting := s.host.programs[first.Program].Env.Get(variable)
	if env := first.env.Load(); env != nil {
		setting = cmp.Or(env.Get(variable), setting)
	}
	return ncclstatus.Query(ctx, pids, setting)
}
