package slurm

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/hostfile"
)

const (
	// The script travels in a variable, since a shell that read it from stdin might read on into what follows.
	// It runs in the task's own process, so whatever it execs gets the signals that Slurm sends to tasks.
	// Its stderr joins its stdout, because srun keeps no order between the two.
	scriptVariable = "GORUN_STEP_SCRIPT"
	nodeMarker     = "gorun-node:" // starts the line in which a task names its node and its GPUs
	bootstrap      = `[ "$SLURM_LOCALID" = 0 ] || exec cat >/dev/null; exec 2>&1; ` +
		`echo "` + nodeMarker + `$SLURMD_NODENAME $SLURM_STEP_GPUS"; ` +
		`eval "unset ` + scriptVariable + `; $` + scriptVariable + `"`
)

// A Step is one srun, which runs a script in a shell on each of its nodes.
//
// All shells read one stdin. So the callers must write the same bytes to each, and each byte is sent once.
// Every task must go on reading it: Slurm keeps what one does not take, and stops sending to all at about a megabyte.
type Step struct {
	job    *Job
	nodes  []*Node
	shells map[string]*Shell // by node

	starting sync.Once
	startErr error
	cmd      *exec.Cmd
	done     chan struct{} // closed once srun is reaped

	writing sync.Mutex
	stdin   io.WriteCloser
	sent    int64
	readers atomic.Int32 // shells that may yet need stdin
	stalled atomic.Bool
}

func (s *Step) add(node *Node) {
	if s.shells[node.Name] == nil {
		s.nodes, s.shells[node.Name] = append(s.nodes, node), newShell(s, node)
		s.readers.Add(1)
	}
}

// Nodes returns the step's nodes.
func (s *Step) Nodes() []*Node { return s.nodes }

// Run starts srun, unless another node's call has, and returns this node's shell. Lines that hold
// marker are what the shell's Read returns; all others, and what srun says of the node, go to stderr.
func (s *Step) Run(node *Node, script, marker string, stderr io.Writer) (*Shell, error) {
	shell := s.shells[node.Name]
	shell.attach(stderr)
	s.starting.Do(func() {
		if err := s.start(script, marker); err != nil {
			s.startErr = fmt.Errorf("starting srun: %w", err)
			close(s.done)
		}
	})
	return shell, s.startErr
}

func (s *Step) start(script, marker string) error {
	options, tasks := s.job.request(s.nodes)
	list, err := nameFile(tasks)
	if err != nil {
		return err
	}
	defer list.Close()
	options = append(options, "--nodelist=/proc/self/fd/3")
	files := []*os.File{list}
	if names := s.job.excluded(s.nodes); len(names) > 0 {
		excluded, err := nameFile(names)
		if err != nil {
			return err
		}
		defer excluded.Close()
		options, files = append(options, "--exclude=/proc/self/fd/4"), append(files, excluded)
	}
	cmd := exec.Command("srun", append(options, "/bin/sh", "-c", bootstrap)...)
	cmd.ExtraFiles = files
	cmd.Env = append(srunEnvironment(), scriptVariable+"="+script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of the terminal's signals
	if s.stdin, err = cmd.StdinPipe(); err != nil {
		return err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout // so that a task's last output comes before srun's report of its end
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd = cmd
	go func() {
		s.distribute(output, marker)
		status := ""
		if err := cmd.Wait(); err != nil {
			status = "srun: " + err.Error()
		}
		for _, shell := range s.shells {
			shell.end(status)
		}
		close(s.done)
	}()
	return nil
}

// nameFile returns a file in memory that lists nodes, since thousands of names do not fit in an argument.
func nameFile(names []string) (*os.File, error) {
	fd, err := unix.MemfdCreate("nodes", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "nodes")
	if _, err := file.WriteAt([]byte(strings.Join(names, "\n")+"\n"), 0); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// distribute gives each line of srun's output to the shells that it concerns.
func (s *Step) distribute(output io.Reader, marker string) {
	labelled := regexp.MustCompile(`^\s*((?:P\d+ +)?\d+): (.*)`)
	ended := regexp.MustCompile(`^srun: error: (\S+): tasks? \S+: (.*)`)
	byLabel := map[string]*Shell{}
	for lines := bufio.NewReader(output); ; {
		text, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		line := string(text)
		if strings.Contains(line, "lacks support for cpu binding") {
			continue // to be expected of --cpu-bind=none without the affinity plug-in
		}
		if m := labelled.FindStringSubmatch(line); m != nil {
			label, printed := m[1], m[2]
			if announced, ok := strings.CutPrefix(printed, nodeMarker); ok {
				name, gpus, _ := strings.Cut(announced, " ")
				if shell := s.shells[name]; shell != nil {
					byLabel[label] = shell
					shell.begin(gpus)
				}
			} else if shell := byLabel[label]; shell != nil {
				shell.addLine(printed, strings.Contains(printed, marker))
			} else {
				s.addToWaiting(printed)
			}
		} else if m := ended.FindStringSubmatch(line); m != nil {
			nodes, _ := hostfile.ParseList(m[1])
			for _, node := range nodes {
				if shell := s.shells[node.Name]; shell != nil {
					shell.end("srun: " + m[2])
				}
			}
		} else {
			for _, shell := range s.shells {
				shell.addLine(line, false)
			}
		}
	}
}

// addToWaiting gives a line from slurmstepd to the shells that have not begun, as it may explain why they never do.
func (s *Step) addToWaiting(line string) {
	for _, shell := range s.shells {
		if !shell.begun.Load() {
			shell.addLine(line, false)
		}
	}
}

// send writes p, which belongs at an offset in the common stdin. It skips the bytes that were already sent for another shell.
func (s *Step) send(p []byte, offset int64) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	n, err := s.stdin.Write(p[min(max(s.sent-offset, 0), int64(len(p))):])
	s.sent += int64(n)
	return err
}

// Close waits for srun until ctx ends. To kill srun is to kill the step without warning,
// so where a script has begun, which may have ranks to end, that is put off for linger.
func (s *Step) Close(ctx context.Context, linger time.Duration) {
	s.starting.Do(func() {
		s.startErr = os.ErrClosed
		close(s.done)
	})
	if s.cmd == nil {
		return
	}
	_ = s.stdin.Close()
	kill := func() { _ = s.cmd.Process.Signal(syscall.SIGTERM) }
	begun := false
	for _, shell := range s.shells {
		begun = begun || shell.begun.Load()
	}
	if !begun {
		kill()
	}
	select {
	case <-s.done:
	case <-ctx.Done():
		if s.stalled.Load() { // shells wait for an end of stdin that will never reach them
			kill()
		} else {
			time.AfterFunc(linger, kill)
		}
	}
}
