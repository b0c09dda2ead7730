package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A launch is a request to start a launcher in a session of its own. A terminal as its input is its controlling terminal.
type launch struct {
	Args, Env []string
	Dir       string
	Streams   []string // paths that lead to files
	files     []*os.File
	isOnTTY   bool
}

// A starter carries out a launch. wait returns the exit status.
type starter func(t *testing.T, l launch) (pid int, wait func() int)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startProgram(path string) starter {
	return func(t *testing.T, l launch) (int, func() int) {
		cmd := exec.Command(path, l.Args...)
		cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = l.Dir, l.Env, l.files[0], l.files[1], l.files[2]
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: l.isOnTTY}
		succeed(t, cmd.Start())
		return cmd.Process.Pid, func() int {
			_ = cmd.Wait()
			return cmd.ProcessState.ExitCode()
		}
	}
}

// startTorchrunServer returns a starter of the real torchrun, for one launch at a time.
func startTorchrunServer(t *testing.T, python string) starter {
	server := exec.Command(python, "testdata/torchrun/server.py")
	server.Stderr = os.Stderr
	requests, err := server.StdinPipe()
	succeed(t, err)
	pipe, err := server.StdoutPipe()
	succeed(t, err)
	succeed(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	answers := bufio.NewReader(pipe)
	return func(t *testing.T, l launch) (pid int, wait func() int) {
		succeed(t, json.NewEncoder(requests).Encode(l))
		_, err := fmt.Fscanln(answers, &pid)
		succeed(t, err)
		return pid, func() int {
			status := -1
			_, _ = fmt.Fscanln(answers, &status)
			return status
		}
	}
}

// openStreams returns a launcher's three streams, the other end of its input, and the other ends of its output by name.
func openStreams(t *testing.T, onTerminal bool) (theirs []*os.File, input *os.File, outputs map[string]*os.File) {
	if onTerminal {
		master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
		succeed(t, err)
		succeed(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
		succeed(t, unix.IoctlSetWinsize(int(master.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 33, Col: 111}))
		number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
		succeed(t, err)
		terminal, err := os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
		succeed(t, err)
		modes, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
		succeed(t, err)
		modes.Lflag |= unix.NOFLSH // Ctrl-C would otherwise discard the ranks' lines that are still on their way
		succeed(t, unix.IoctlSetTermios(int(terminal.Fd()), unix.TCSETS, modes))
		return []*os.File{terminal, terminal, terminal}, master, map[string]*os.File{"the terminal": master}
	}
	stdin, input, err := os.Pipe()
	succeed(t, err)
	theirs, outputs = []*os.File{stdin}, map[string]*os.File{}
	for _, name := range []string{"stdout", "stderr"} {
		reader, writer, err := os.Pipe()
		succeed(t, err)
		theirs, outputs[name] = append(theirs, writer), reader
	}
	return theirs, input, outputs
}

// observe runs a line with probe.py, and returns the facts about the run and all that the launcher wrote.
func observe(t *testing.T, start starter, line torchrunLine, env []string) (facts map[string]string, said string) {
	l := launch{Args: line.Args, Env: append(env[:len(env):len(env)], line.Env...), Dir: t.TempDir(), isOnTTY: line.OnTerminal}
	probe, err := filepath.Abs("testdata/torchrun/probe.py")
	succeed(t, err)
	succeed(t, os.Symlink(probe, filepath.Join(l.Dir, "probe.py")))
	files, input, outputs := openStreams(t, line.OnTerminal)
	defer input.Close()
	for _, file := range files {
		l.files, l.Streams = append(l.files, file), append(l.Streams, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()))
	}

	facts = map[string]string{}
	var mu sync.Mutex
	var readers sync.WaitGroup
	for name, output := range outputs {
		defer output.Close()
		readers.Go(func() {
			text, _ := io.ReadAll(output) // a terminal ends with an error
			mu.Lock()
			defer mu.Unlock()
			said += string(text)
			plain := regexp.MustCompile(`\x1b\[[?0-9;]*[A-Za-z]`).ReplaceAllString(string(text), "")
			for _, m := range regexp.MustCompile(`([^\r\n]*)(<std\w+ of [\d.]+>)`).FindAllStringSubmatch(plain, -1) {
				if m[1] != "  | " { // gorun's report of a failure quotes the rank
					facts[m[2]] += fmt.Sprintf("on %s after %q;", name, m[1])
				}
			}
		})
	}
	_, err = input.WriteString("typed\n")
	succeed(t, err)
	pid, wait := start(t, l)
	defer time.AfterFunc(time.Minute, func() { _ = syscall.Kill(pid, syscall.SIGKILL) }).Stop()
	if line.Signal != 0 {
		awaitRanks(l.Dir, line.ranks, pid)
		if line.OnTerminal && line.Signal == syscall.SIGINT {
			_, _ = input.WriteString("\x03")
		} else {
			_ = syscall.Kill(pid, line.Signal)
		}
	}
	status := wait()
	for _, file := range files {
		file.Close()
	}
	readers.Wait()
	facts["status"] = strconv.Itoa(status)
	if addRanksFacts(t, facts, l.Dir) == 0 {
		t.Errorf("%q started no rank:\n%s", line.Args, said)
	}
	return facts, said
}

// awaitRanks returns once n ranks have started, or their launcher has ended.
func awaitRanks(dir string, n, launcher int) {
	for range time.Tick(10 * time.Millisecond) {
		started, _ := filepath.Glob(filepath.Join(dir, "started.*"))
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", launcher))
		if len(started) == n || len(command) == 0 {
			return
		}
	}
}

// addRanksFacts adds what the ranks have written down, and returns the number of their reports.
func addRanksFacts(t *testing.T, facts map[string]string, dir string) int {
	paths, _ := filepath.Glob(filepath.Join(dir, "s*ed.*"))
	for _, path := range paths {
		text, err := os.ReadFile(path)
		succeed(t, err)
		for line := range strings.Lines(string(text)) {
			fact, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
			facts[fact] = cmp.Or(value, "empty")
			if rank, found := strings.CutSuffix(fact, "$RANK"); found { // with no list, a rank sees every card
				facts[rank+"$CUDA_VISIBLE_DEVICES"] = cmp.Or(facts[rank+"$CUDA_VISIBLE_DEVICES"], "0,1,2,3")
			}
		}
	}
	return len(paths)
}
