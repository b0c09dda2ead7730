package guidetest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// waitLimit turns a command that hangs into a failure.
const waitLimit = 2 * time.Minute

// notRun has the commands that the pages show and this test leaves out, each with the reason.
var notRun = map[string]string{
	"make test": "it would run these tests again",
}

// looksAtJobs matches the commands that show a job in the background. They are repeated until it has come as far as the page shows.
var looksAtJobs = regexp.MustCompile(`^gorun (status|jobs|gpus|logs)\b`)

// building lets one page at a time run make, since all of them write to bin in the source tree.
var building sync.Mutex

func TestHeavyPagesShowRealOutput(t *testing.T) {
	testenv.Heavy(t)
	guides, _ := filepath.Glob(filepath.Join(testenv.Root(), "docs", "guides", "*.md"))
	for _, path := range append(guides, filepath.Join(testenv.Root(), "README.md")) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			page, err := os.ReadFile(path)
			must(t, err)
			steps, err := parse(string(page))
			must(t, err)
			prepare, ok := sites[filepath.Base(path)]
			if !ok {
				t.Fatal("this page has no entry in sites")
			}
			s := prepare(t)
			logIn(t, s.Cluster, s.path).follow(steps)
		})
	}
}

// A shell is the reader's, on the head of a cluster.
type shell struct {
	t      *testing.T
	home   string
	input  io.Writer
	pipe   *os.File
	output *bufio.Reader
}

// logIn starts a shell in the source tree, with a directory first in its PATH.
func logIn(t *testing.T, c *testcluster.Cluster, path string) *shell {
	t.Helper()
	reader, writer, err := os.Pipe()
	must(t, err)
	defer writer.Close()
	bash := c.Command(testcluster.Head, "bash")
	bash.Dir, bash.Stdout, bash.Stderr = testenv.Root(), writer, writer
	bash.Env = append(bash.Env, readerEnv(t, c, path)...)
	input, err := bash.StdinPipe()
	must(t, err)
	must(t, bash.Start())
	t.Cleanup(func() {
		_ = bash.Process.Kill()
		_ = bash.Wait()
		_ = reader.Close()
	})
	return &shell{t, c.Home, input, reader, bufio.NewReader(reader)}
}

func (s *shell) follow(steps []step) {
	for i, step := range steps {
		switch {
		case step.file != "":
			dir, _ := s.run("pwd")
			if !strings.HasPrefix(dir, shownHome) {
				s.t.Fatalf("%s would be written to %s", step.file, dir)
			}
			s.run(fmt.Sprintf("cat >%s <<'END'\n%sEND", step.file, step.text))
		case notRun[step.command] == "":
			s.check(step, i+1 < len(steps) && steps[i+1].command == "echo $?")
		}
	}
}

func (s *shell) check(step step, mayFail bool) {
	if strings.HasPrefix(step.command, "make ") {
		building.Lock()
		defer building.Unlock()
	}
	deadline := time.Now().Add(waitLimit)
	for {
		output, succeeded := s.run(step.command)
		err := compare(step.text, output)
		if !succeeded && !mayFail {
			err = errors.New("it fails")
		}
		if err == nil {
			return
		}
		if !looksAtJobs.MatchString(step.command) || time.Now().After(deadline) {
			s.t.Fatalf("%v:\n$ %s\n%s", err, step.command, output)
		}
		time.Sleep(time.Second)
	}
}

// run returns a command's output, and whether it succeeded. The next command finds its status in $?.
func (s *shell) run(command string) (string, bool) {
	must(s.t, s.pipe.SetReadDeadline(time.Now().Add(waitLimit)))
	_, err := fmt.Fprintf(s.input, "{ %s\n} </dev/null; status=$?; printf '\\0%%d\\0' $status; (exit $status)\n", command)
	must(s.t, err)
	output, err := s.output.ReadString(0)
	if err != nil {
		s.t.Fatalf("%v:\n$ %s\n%s", err, command, output)
	}
	status, err := s.output.ReadString(0)
	must(s.t, err)
	return strings.ReplaceAll(strings.TrimSuffix(output, "\x00"), s.home, shownHome), status == "0\x00"
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
