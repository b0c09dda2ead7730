package jobtest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestLinesStayWhole(t *testing.T) {
	onBothSites(t, func(s *site) {
		const script = `printf a$GORUN_RANK; sleep 0.3; printf b; sleep 0.3; echo c
			head -c 1000000 /dev/zero | tr '\0' $GORUN_RANK; echo
			yes $(head -c 10000 /dev/zero | tr '\0' $GORUN_RANK) | head -n 2000
			printf last$GORUN_RANK`
		j := s.script(script, "--tag-output").begin().wantCleanExit(0)
		got := map[string]int{}
		for line := range strings.Lines(j.stdout.String()) {
			got[line]++
		}
		for rank := range 6 {
			digit := strconv.Itoa(rank)
			for text, times := range map[string]int{"a" + digit + "bc": 1, strings.Repeat(digit, 1e6): 1, strings.Repeat(digit, 1e4): 2000, "last" + digit: 1} {
				if n := got["["+digit+"] "+text+"\n"]; n != times {
					s.Errorf("rank %d: the line %.20q of %d bytes came %d times, want %d", rank, text, len(text), n, times)
				}
			}
		}
		if len(got) != 6*4 {
			s.Errorf("%d different lines, want %d", len(got), 6*4)
		}
	})
}

// Output in bulk passes through memory that is used again and again.
func TestBulkOutputArrivesWholeAndInOrder(t *testing.T) {
	onBothSites(t, func(s *site) {
		const lines = 200_000
		j := s.script(`seq $((GORUN_RANK * 1000000 + 1)) $((GORUN_RANK * 1000000 + 200000))`).begin().wantCleanExit(0)
		var counts [6]int
		for line := range strings.Lines(j.stdout.String()) {
			number, err := strconv.Atoi(strings.TrimSuffix(line, "\n"))
			rank := number / 1e6
			if err != nil || rank >= len(counts) || number%1e6 != counts[rank]+1 {
				s.Fatalf("the line %q came after %v lines of the ranks", line, counts)
			}
			counts[rank]++
		}
		if counts != [6]int{lines, lines, lines, lines, lines, lines} {
			s.Errorf("the ranks' lines number %v, want %d each", counts, lines)
		}
	})
}

func TestTimestampsAndFiles(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.script("echo out $GORUN_RANK; echo err $GORUN_RANK >&2", "--timestamp-output", "--output-dir", "logs").begin().wantCleanExit(0)
	stamp := regexp.MustCompile(`(?m)^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3} `)
	if n := len(stamp.FindAllString(j.stdout.String(), -1)); n != 6 {
		t.Errorf("%d stamped lines, want 6\n%s", n, j)
	}
	log, err := os.ReadFile(s.dir + "/logs/rank.4.log")
	if got := sortedLines(stamp.ReplaceAllString(string(log), "")); err != nil || !slices.Equal(got, []string{"err 4", "out 4"}) {
		t.Errorf("rank 4's file holds %q (%v)", log, err)
	}
}

// beginWithUnreadOutput sends a job's standard output, and any other streams named, to a pipe that nobody reads yet.
func (j *job) beginWithUnreadOutput(others ...*io.Writer) *os.File {
	reader, writer, err := os.Pipe()
	if err != nil {
		j.site.Fatal(err)
	}
	j.site.Cleanup(func() { _ = reader.Close() })
	j.Stdout = writer
	for _, stream := range others {
		*stream = writer
	}
	j.begin()
	_ = writer.Close()
	return reader
}

const hundredMegabytes = `yes $(printf %0999d 0) | head -n 16667`

func TestSlowReader(t *testing.T) {
	testenv.SkipUnderRace(t)
	onBothSites(t, func(s *site) {
		j := s.script(hundredMegabytes, "--heartbeat-timeout", shortTimeout.String())
		reader := j.beginWithUnreadOutput()
		first, _ := reader.Read(make([]byte, 1))
		time.Sleep(pastShortTimeout)
		if peak := j.peakMemory(); peak == 0 || peak > 64<<20 {
			s.Errorf("gorun holds %d bytes", peak)
		}
		if rest, _ := io.Copy(io.Discard, reader); int(rest)+first != 6*16667*1000 {
			s.Errorf("read %d bytes", int(rest)+first)
		}
		j.wantCleanExit(0)
	})
}

func TestInterruptWithStalledReader(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.script(hundredMegabytes)
		_, _ = j.beginWithUnreadOutput(&j.Stderr).Read(make([]byte, 1))
		j.signal(syscall.SIGINT).wantCleanExit(130)
	})
}

func TestReaderThatLeaves(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.script("yes")
		reader := j.beginWithUnreadOutput(&j.Stderr)
		_, _ = reader.Read(make([]byte, 1))
		_ = reader.Close()
		j.wantCleanExit(141)
	})
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer full.Close()
	j := localSite(t).script("echo result")
	j.Stdout = full
	j.begin().wantCleanExit(1, "cannot write the job's output", "no space left")
}

func TestStdinArrivesExactly(t *testing.T) {
	onBothSites(t, func(s *site) {
		data := make([]byte, 50_000_000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		j := s.script("sleep 1; sha256sum", "-l")
		j.Stdin = bytes.NewReader(data)
		wantAll(s.T, j.begin().wantCleanExit(0).stdout.String(), fmt.Sprintf("[0] %x", sha256.Sum256(data)), fmt.Sprintf("[1] %x", sha256.Sum256(nil)))

		j = s.script("cat", "--stdin", "4")
		j.Stdin = bytes.NewReader(data[:3_000_000])
		if got := j.begin().wantCleanExit(0).stdout.String(); got != string(data[:3_000_000]) {
			s.Errorf("cat gave %d other bytes", len(got))
		}

		j = s.script("cat", "--stdin", "none")
		j.Stdin = strings.NewReader("unread")
		if got := j.begin().wantCleanExit(0).stdout.String(); got != "" {
			s.Errorf("--stdin none gave %q", got)
		}
	})
}

// onTerminal starts a command as a terminal's session, and returns the keyboard. The screen is its stdout.
func (j *job) onTerminal() *os.File {
	s := j.site
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { _ = master.Close() })
	_ = unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0)
	number, _ := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	slave, err := os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		s.Fatal(err)
	}
	defer slave.Close()
	j.Stdin, j.Stdout, j.Stderr = slave, slave, slave
	j.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	j.begin()
	go func() { _, _ = io.Copy(&j.stdout, master) }()
	return master
}

func TestPromptsShowOnATerminal(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.script(`[ $GORUN_RANK = 0 ] || exit 0; test -t 1 && printf 'name? '; read name; printf "\r50%% $name" >&2; sleep 1000`)
		keyboard := j.onTerminal()
		j.await("name? ", 1)
		_, _ = io.WriteString(keyboard, "ada\n")
		j.await("50% ada", 1) // bars are drawn again once the rank has given up the keyboard
		_, _ = io.WriteString(keyboard, "\x03")
		j.await("gorun: interrupted", 1).wantCleanExit(130)
	})
}

func TestBackgroundJobIgnoresTheTerminal(t *testing.T) {
	onBothSites(t, func(s *site) {
		launch := s.script(`echo ready; [ $GORUN_RANK != 0 ] || { sleep 1; echo awake; read line; echo "got $line"; }`)
		const shell = `set -m; "$@" & read -r first; echo "shell read $first"; until [ -e go ]; do sleep 0.05; done; fg >/dev/null`
		j := s.command(testenv.Program(s, "bash"), append([]string{"-c", shell, "bash"}, launch.Args...)...)
		keyboard := j.onTerminal()
		j.await("ready", 6)
		_, _ = io.WriteString(keyboard, "one\n")
		j.await("shell read one", 1).await("awake", 1)
		s.write("go", "", 0o644)
		_, _ = io.WriteString(keyboard, "two\n")
		j.await("got two", 1).wantCleanExit(0)
	})
}

func TestSlowStartShowsProgress(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.cluster.StopSSH(t, "node3")
	j := s.script("true", "--connect-timeout", forever)
	j.onTerminal()
	j.awaitDelayNote("gorun: 2 of 3 hosts ready; waiting for node3\r\x1b[K")
	s.cluster.StartSSH(t, "node3")
	j.wantCleanExit(0)
}
