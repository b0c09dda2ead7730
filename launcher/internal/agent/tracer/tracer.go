// Package tracer turns PyTorch's flight recorder on in a step's ranks, and reads it, for --trace-collectives.
//
// There are three ways to a rank's records, which Tracer.Ask tries in this order:
//
//   - a thread that sitecustomize.py starts in the rank answers on a socket;
//   - NCCL's process group writes them to a file when asked through its pipe. That takes up to a second and prints an
//     error on the rank, and gloo has no such pipe, so it is for a rank that does not run sitecustomize.py;
//   - a rank that has failed has left them in a file: at its exit, or when NCCL's watchdog timed out.
package tracer

import (
	"context"
	_ "embed"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// keptRecords is how many collectives each recorder remembers, unless the user says otherwise.
	keptRecords = "2000"
	// settleTime is how long a rank must call no collective before its records are read. Reading them holds the GIL, which
	// a healthy rank is spared.
	settleTime = 250 * time.Millisecond
	// maxAnswer bounds what is read from a rank.
	maxAnswer = 64 << 20
	// dumpPollInterval is how often the file is read after a request through the pipe.
	dumpPollInterval = 50 * time.Millisecond
)

//go:embed sitecustomize.py
var hook []byte

// A Tracer serves the ranks of one step.
type Tracer struct {
	dir    string
	socket string // how the names of the ranks' abstract sockets begin, with the @
}

// New writes the hook below dir, which must be private to the user, and new for each step.
func New(dir, socket string) (*Tracer, error) {
	t := &Tracer{dir: dir, socket: socket}
	if err := os.MkdirAll(t.hookDir(), 0o700); err != nil {
		return nil, err
	}
	return t, os.WriteFile(filepath.Join(t.hookDir(), "sitecustomize.py"), hook, 0o600)
}

// hookDir has a name by which stacks count the hook as a library, and not as the user's code.
func (t *Tracer) hookDir() string { return filepath.Join(t.dir, "site-packages") }

func (t *Tracer) socketPrefix(rank int) string { return t.socket + "/" + strconv.Itoa(rank) + "/" }

// These begin the paths of files. The rank's number follows.
func (t *Tracer) exitStem() string { return filepath.Join(t.dir, "exit") }
func (t *Tracer) dumpStem() string { return filepath.Join(t.dir, "dump") }

// Env returns the variables to lay over a rank's environment, which getenv reads. What the user has set of PyTorch's own stays.
func (t *Tracer) Env(rank int, program string, getenv func(string) string) []string {
	env := []string{
		"PYTHONPATH=" + strings.TrimSuffix(t.hookDir()+":"+getenv("PYTHONPATH"), ":"),
		"GORUN_TRACE_SOCKET=" + t.socketPrefix(rank)[1:],
		"GORUN_TRACE_FILE=" + t.exitStem() + strconv.Itoa(rank),
	}
	if getenv("TORCH_FR_BUFFER_SIZE")+getenv("TORCH_NCCL_TRACE_BUFFER_SIZE") == "" {
		env = append(env, "TORCH_FR_BUFFER_SIZE="+keptRecords)
	}
	if getenv("TORCH_FR_DUMP_TEMP_FILE")+getenv("TORCH_NCCL_DEBUG_INFO_TEMP_FILE")+getenv("TORCH_NCCL_DEBUG_INFO_PIPE_FILE") != "" {
		return env
	}
	env = append(env, "TORCH_FR_DUMP_TEMP_FILE="+t.dumpStem())
	// PyTorch aborts if it cannot make its pipe, and any other program may start a container that hides the directory.
	if strings.HasPrefix(filepath.Base(program), "python") {
		env = append(env, "TORCH_NCCL_DEBUG_INFO_PIPE_FILE="+t.dumpStem())
	}
	return env
}

// Ask returns a rank's trace, or the zero one if there is no answer before ctx ends. sockets is from ListSockets.
func (t *Tracer) Ask(ctx context.Context, rank int, depth wire.TraceDepth, sockets []string) wire.Trace {
	number := strconv.Itoa(rank)
	// Each of the rank's processes that has imported PyTorch has a socket. Its data loaders are in no process group.
	answers, asked := make(chan wire.Trace, len(sockets)), 0
	for _, socket := range sockets {
		if strings.HasPrefix(socket, t.socketPrefix(rank)) {
			asked++
			go func() { answers <- askHook(ctx, socket, rank, depth) }()
		}
	}
	for range asked {
		if trace := <-answers; trace.Answered {
			return trace
		}
	}
	if depth != wire.TraceRecords {
		return wire.Trace{}
	}
	if pipe, err := os.OpenFile(t.dumpStem()+number+".pipe", os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
		defer pipe.Close()
		if asked > 0 { // its hook needs the GIL, and so would the dump
			return wire.Trace{}
		}
		return askPipe(ctx, pipe, t.dumpStem()+number)
	}
	for _, stem := range []string{t.exitStem(), t.dumpStem()} {
		if saved := readFile(stem + number); saved != nil && (saved.rank == rank || saved.rank == noRank) {
			return saved.trace(true)
		}
	}
	return wire.Trace{}
}

// HasHook reports whether any of the sockets from ListSockets belongs to a rank.
func (t *Tracer) HasHook(rank int, sockets []string) bool {
	return slices.ContainsFunc(sockets, func(socket string) bool { return strings.HasPrefix(socket, t.socketPrefix(rank)) })
}

// ListSockets returns the names of the sockets on which the step's ranks answer.
func (t *Tracer) ListSockets() (sockets []string) {
	table, _ := os.ReadFile("/proc/net/unix")
	for field := range strings.FieldsSeq(string(table)) {
		if strings.HasPrefix(field, t.socket) {
			sockets = append(sockets, field)
		}
	}
	slices.Sort(sockets)
	return slices.Compact(sockets) // a connection is listed under its listener's name
}

func askHook(ctx context.Context, socket string, rank int, depth wire.TraceDepth) wire.Trace {
	const counts, records = "c", "r"
	first := exchange(ctx, socket, counts)
	if first == nil || first.rank != rank {
		return wire.Trace{}
	}
	if depth == wire.TraceCounts {
		return first.trace(false)
	}
	time.Sleep(settleTime)
	if second := exchange(ctx, socket, counts); second != nil && second.issued != first.issued {
		return wire.Trace{Answered: true, Issued: second.issued, Moving: true}
	}
	return exchange(ctx, socket, records).trace(false)
}

// exchange asks the hook one question. It returns nil if there is no whole answer.
func exchange(ctx context.Context, socket, question string) *recording {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := bootstrap.PeerProcess(conn.(*net.UnixConn)); err != nil {
		return nil
	}
	_, _ = io.WriteString(conn, question)
	return parse(conn)
}

func askPipe(ctx context.Context, pipe io.Writer, path string) wire.Trace {
	_ = os.Remove(path)
	if _, err := io.WriteString(pipe, "1\n"); err != nil {
		return wire.Trace{}
	}
	for ctx.Err() == nil {
		time.Sleep(dumpPollInterval)
		if dumped := readFile(path); dumped != nil {
			return dumped.trace(false)
		}
	}
	return wire.Trace{}
}

func readFile(path string) *recording {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	return parse(file)
}
